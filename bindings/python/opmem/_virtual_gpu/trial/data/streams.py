"""Finds the largest batches of an IterableDataset.

A stream may have no end. It is read as far as the job would read it, unless its sizes pile up at
the largest, as they do where samples are truncated.
"""

from __future__ import annotations

import collections
import dataclasses
import itertools
import math
import sys
import zlib
from collections.abc import Mapping
from typing import Any

from opmem._virtual_gpu import results
from opmem._virtual_gpu.request import request
from opmem._virtual_gpu.trial.data import reading
from opmem._virtual_gpu.trial.data.sizes import is_name

_PILE = 4  # The largest size is a limit if it has come this many times as often as the next ones.
_CHECK_SECONDS = 0.2
_MOST_DEPTH = 6
_serials = itertools.count()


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
    """The largest batch by one measure."""

    batch: Any = None
    highest: int = -1
    counts: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)

    def add(self, batch: Any, size: int) -> None:
        if size > self.highest:
            self.batch, self.highest = batch, size
        self.counts[size] += 1

    def has_limit(self) -> bool:
        top, *below = (self.counts[size] for size in sorted(self.counts, reverse=True)[:_PILE])
        return not below or top >= _PILE * max(below)


@dataclasses.dataclass
class Found:
    batches: list[Any]  # Collated. There are none if all are alike.
    count: int  # Of those that were read.
    is_all: bool  # That this rank's job would read.
    has_limit: bool


def largest_batches(stream: Any, reader: reading.Reader, needed: float, ranks: int) -> Found:
    """The job reads no more than `needed` batches."""
    settings = sys.orig_argv, request.changes, reader.batch_size, type(stream).__name__
    name = f"stream-{next(_serials)}-{zlib.crc32(ascii(settings).encode())}"
    found: Found = reading.recall(name) or _read(stream, reader, needed, name)
    if not found.has_limit and not found.is_all:
        results.send(unmeasured=reading.progress(found.count))
    elif not found.has_limit and ranks > 1:
        results.send(unmeasured=reading.progress(found.count, found.count))
    return found


def _read(stream: Any, reader: reading.Reader, needed: float, name: str) -> Found:
    records, clock = (_Record(), _Record()), reading.Clock(reader.on_delay)
    count, is_all, checked = 0, True, 0.0
    batches = reader.batches(stream)
    for count, batch in enumerate(batches, 1):
        shapes = _shapes_in(batch)
        for record, measure in zip(records, (_elements, _pairs), strict=True):
            record.add(batch, measure(shapes))
        if count >= needed:
            break
        has_looked = clock.has_looked(len(records[1].counts) > 1) and count >= _PILE
        if not has_looked or clock.seconds() < checked + _CHECK_SECONDS:
            continue
        checked = clock.seconds()
        is_enough = checked > reading.most_seconds() or all(each.has_limit() for each in records)
        if is_enough and not request.measures_all:
            is_all = False
            break
        clock.report(reading.progress(count))
    batches.close()
    clock.stop()
    largest = {id(each.batch): each.batch for each in records if len(each.counts) > 1}
    has_limit = count == 0 or all(each.has_limit() for each in records)
    found = Found(list(largest.values()), count, is_all, has_limit)
    if clock.has_looked(True):
        reading.remember(name, found)
    return found
