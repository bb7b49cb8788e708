"""Finds the largest batches of an IterableDataset.

A stream may have no end. It is read as far as the job would read it. If that would take long, it
is enough that its sizes pile up at the largest, as they do where samples are truncated.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import heapq
import itertools
import math
import sys
import zlib
from collections.abc import Mapping
from typing import Any

from opmem._virtual_gpu import libraries, results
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


def size_of(batch: Any) -> int:
    return _pairs(_shapes_in(batch))


def has_limit(counts: collections.Counter[int]) -> bool:
    """Whether the sizes are all one, or pile up at the largest."""
    highest = [counts[size] for size in heapq.nlargest(_PILE, counts)]
    return len(highest) < 2 or highest[0] >= _PILE * max(highest[1:])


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


@dataclasses.dataclass
class Found:
    batches: list[Any]  # Collated. There are none if all are alike.
    count: int  # Of those that were read.
    is_all: bool  # That this rank's job would read.
    has_limit: bool


def of_all_ranks(stream: Any) -> Any:
    """The stream that a library shares out as this one, or None."""
    wholes = (each(stream) for each in libraries.each("stream_of_all_ranks"))
    return next((each for each in wholes if each is not None), None)


def largest_batches(stream: Any, reader: reading.Reader, needed: float, ranks: int) -> Found:
    """The job reads no more than `needed` batches on each rank."""
    if (whole := of_all_ranks(stream)) is not None:
        stream, needed = whole, needed * ranks
    name = f"stream-{next(_serials)}-{_checksum(sys.orig_argv, type(stream).__name__)}"
    found: Found = reading.recall(_with_settings(name, reader)) or _read(
        stream, reader, needed, name
    )
    if not found.has_limit and not found.is_all:
        results.send(unmeasured=reading.progress(found.count))
    elif not (found.is_all or found.batches or reader.stacks):
        results.send(taken_as_alike=reading.progress(found.count))
    return found


def _checksum(*settings: object) -> int:
    return zlib.crc32(ascii(settings).encode())


def _with_settings(name: str, reader: reading.Reader) -> str:
    return f"{name}-{_checksum(request.changes, reader.batch_size)}"


def _read(stream: Any, reader: reading.Reader, needed: float, name: str) -> Found:
    records, clock = (_Record(), _Record()), reading.Clock(reader.on_delay)
    count, is_all, checked, share = 0, True, 0.0, 0.0
    had_limit = reading.recall(name)  # When an earlier trial had read on, with other batches.
    expected = needed
    with contextlib.suppress(TypeError, NotImplementedError):
        expected = min(needed, len(stream) / (reader.batch_size or 1) or needed)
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
        if all(has_limit(each.counts) for each in records):
            # A file is closed, or read to its end, before its last batches come.
            share = min(max(share, count / expected, reader.share_of_file()), 1)
            is_enough = had_limit or not clock.can_finish(share, reader.most_seconds(False))
        else:
            is_enough = checked > reader.most_seconds(True)
        if is_enough and not request.measures_all:
            is_all = False
            break
        clock.report(reading.progress(count))
    batches.close()
    clock.stop()
    largest = {id(each.batch): each.batch for each in records if len(each.counts) > 1}
    is_limited = all(has_limit(each.counts) for each in records)
    found = Found(list(largest.values()), count, is_all, is_limited)
    if clock.has_looked(True):
        reading.remember(_with_settings(name, reader), found)
        reading.remember(name, is_limited)
    return found
