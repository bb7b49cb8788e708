"""Measures the samples of a dataset that has indices."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from opmem._virtual_gpu import results
from opmem._virtual_gpu.request import request
from opmem._virtual_gpu.trial.data import reading
from opmem._virtual_gpu.trial.data.sizes import Field, Sizes, differ

_SAMPLES_TO_COMPARE = 4


@dataclasses.dataclass
class Table:
    """The sizes of the samples that have been read."""

    command: list[str] = dataclasses.field(default_factory=lambda: sys.orig_argv)
    indices: dict[Any, None] = dataclasses.field(default_factory=dict)
    fields: dict[Field, collections.Counter[Any]] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(collections.Counter)
    )
    first: Sizes | None = None
    is_uneven: bool = False

    def add(self, index: Any, sizes: Sizes) -> None:
        for field, length in sizes.items():
            self.fields[field][index] = length
        self.indices[index] = None
        first = self.first = sizes if self.first is None else self.first
        self.is_uneven = self.is_uneven or differ(first, sizes)

    def sizes_at(self, index: Any) -> Sizes:
        return {field: each[index] for field, each in self.fields.items() if index in each}


def measure(dataset: Any, indices: Sequence[Any], reader: reading.Reader) -> Table:
    """All of them if their sizes differ, since a few may be far longer than the others."""
    table = _recall(dataset, reader) or Table()
    count = known = sum(index in table.indices for index in indices) if table.indices else 0
    if known == len(indices):
        return table
    unread = (index for index in spread(indices) if index not in table.indices)
    clock, seconds_left = reading.Clock(reader.on_delay), 0.0
    for index, sizes in reader.sizes(dataset, unread):
        count += 1
        if sizes is not None:
            table.add(index, sizes)
        if not clock.has_looked(table.is_uneven):
            continue
        seconds_left = clock.seconds() / (count - known) * (len(indices) - count)
        can_wait = bool(table.fields) and seconds_left <= reader.most_seconds(table.is_uneven)
        if not (can_wait or request.measures_all):
            break
        clock.report(reading.progress(count, len(indices), seconds_left))
    clock.stop()
    if count < len(indices) and table.is_uneven:
        results.send(unmeasured=reading.progress(count, len(indices), seconds_left))
    elif count < len(indices) and table.fields and not reader.stacks:
        results.send(taken_as_alike=reading.progress(count, len(indices), seconds_left))
    if clock.has_looked(True):
        reading.remember(_name_of(dataset), table)
    return table


def spread(items: Sequence[Any]) -> Iterator[Any]:
    """Each once, with any beginning spread evenly from the last: they may be sorted by length."""
    count = len(items)
    stride = next(each for each in itertools.count(count * 8 // 21) if math.gcd(each, count) == 1)
    return (items[(turn * stride - 1) % count] for turn in range(count))


def _name_of(dataset: Any) -> str:
    return f"{type(dataset).__name__}-{len(dataset)}"


def _recall(dataset: Any, reader: reading.Reader) -> Table | None:
    """An earlier trial's, if its longest samples are as they were."""
    table: Table | None = reading.recall(_name_of(dataset))
    if table is None:
        return None
    longest = (each.most_common(_SAMPLES_TO_COMPARE) for each in table.fields.values())
    indices = list(dict.fromkeys(index for each in longest for index, _ in each))
    twice = list(reader.sizes(dataset, iter(indices * 2)))
    if all(table.sizes_at(index) == sizes for index, sizes in twice):
        return table
    is_random = twice[: len(indices)] != twice[len(indices) :]  # As by a random crop.
    return table if is_random and table.command == sys.orig_argv else None
