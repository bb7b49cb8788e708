"""Finds the largest batches of an IterableDataset, by reading it once more in other processes.

A stream may have no end. It is read until it ends, or until its largest size has come again, as
it does where samples are truncated.
"""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Mapping
from typing import Any

from opmem._virtual_gpu import results
from opmem._virtual_gpu.request import request
from opmem._virtual_gpu.trial.sample_sizes import Clock, Reader, is_name

_REPEATS = 3
_CLOSE = 0.98  # Of the largest size, for another batch to count as a repeat.
_SHARE_OF_PATIENCE = 1 / 2
_MOST_DEPTH = 6


def _shapes_in(value: Any, depth: int = 0) -> list[tuple[int, ...]]:
    if isinstance(shape := getattr(value, "shape", None), tuple):
        return [tuple(shape)]
    if isinstance(value, (str, bytes)):
        return [] if is_name(value) else [(len(value),)]
    if isinstance(value, (list, tuple)) and value and isinstance(value[0], (int, float)):
        return [(len(value),)]
    parts = value if isinstance(value, (list, tuple, Mapping)) else getattr(value, "__dict__", ())
    parts = parts.values() if isinstance(parts, Mapping) else parts
    return [each for part in parts if depth < _MOST_DEPTH for each in _shapes_in(part, depth + 1)]


def _elements(shapes: list[tuple[int, ...]]) -> int:
    return sum(map(math.prod, shapes))


def _pairs(shapes: list[tuple[int, ...]]) -> int:
    """What attention grows with: of two batches with as many tokens, the longer has more."""
    return sum(math.prod(each) * max(each[1:2] or each, default=1) for each in shapes)


@dataclasses.dataclass
class _Record:
    """The largest batch by one measure, and the few highest sizes."""

    batch: Any = None
    highest: list[int] = dataclasses.field(default_factory=list)
    lowest: float = math.inf

    def add(self, batch: Any, size: int) -> None:
        if not self.highest or size > self.highest[0]:
            self.batch = batch
        self.highest = sorted([*self.highest, size], reverse=True)[:_REPEATS]
        self.lowest = min(self.lowest, size)

    def has_repeated(self) -> bool:
        return len(self.highest) == _REPEATS and self.highest[-1] >= _CLOSE * self.highest[0]


def largest_batches(dataset: Any, reader: Reader) -> tuple[list[Any], int, bool]:
    """Collated, and none if all are alike. Also how many were read, and whether that is all."""
    records, clock = (_Record(), _Record()), Clock(reader.on_delay)
    count, is_uneven, has_ended = 0, False, False
    gives_up_at = time.monotonic() + _SHARE_OF_PATIENCE * request.patience
    batches = reader.stream(dataset)
    for count, batch in enumerate(batches, 1):
        shapes = _shapes_in(batch)
        for record, measure in zip(records, (_elements, _pairs), strict=True):
            record.add(batch, measure(shapes))
        is_uneven = any(each.lowest < each.highest[0] for each in records)
        if count < _REPEATS or not clock.has_looked(is_uneven):
            continue
        if not request.measures_all:
            if all(each.has_repeated() for each in records):
                break
            if time.monotonic() > gives_up_at:
                results.send(unmeasured={"measured": count, "samples": 0, "seconds_left": 0})
                break
        clock.report(count, 0, 0)
    else:
        has_ended = True
    batches.close()
    clock.stop()
    largest = {id(each.batch): each.batch for each in records if is_uneven}
    return list(largest.values()), count, has_ended
