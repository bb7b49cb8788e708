"""Reads a dataset's samples for their sizes, as the program's own DataLoader would read them."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import itertools
import math
import os
import re
import sys
import time
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from opmem import _sandbox
from opmem._virtual_gpu import results
from opmem._virtual_gpu.request import request
from opmem._virtual_gpu.trial import open_files

# The first look takes this long. Longer if the sizes differ.
_SECONDS, _SECONDS_IF_UNEVEN = 2, 8
_TIMES_PATIENCE = 2  # The most that reading the others may take, unless the user asks for them.
_REPORT_SECONDS = 1
_SAMPLES_FOR_WORKER = 16
_SAMPLES_TO_COMPARE = 4
_NAME = "name"  # In place of an axis.
_LONGEST_NAME = 255

Field = tuple[object, ...]  # The way to a part of a sample, and then one of that part's axes.
Sizes = dict[Field, int]


def is_count(name: object) -> bool:
    """Whether a sample's number may be one that a collator expands, such as `n_images`."""
    return bool(re.search(r"(^|_)(n|num|count|len|length|size|width|height)(_|$)", str(name)))


def is_name(text: str | bytes) -> bool:
    """Such as a file's path, an id or a label, whose length seldom reaches the card."""
    return isinstance(text, str) and len(text) <= _LONGEST_NAME and " " not in text


def _is_number(value: object) -> bool:
    return isinstance(value, (int, float))


def _add_sizes(value: Any, field: Field, sizes: Sizes) -> None:
    if _is_number(value) or len(field) > 6:
        return
    is_sequence = isinstance(value, (list, tuple))
    is_flat = is_sequence and all(map(_is_number, value[:2] + value[-1:]))
    if is_flat or isinstance(value, (str, bytes)):
        sizes[(*field, _NAME if is_name(value) else 0)] += len(value)
    elif is_sequence:
        # A tuple's items are fields. A list's, such as a chat's messages, add up.
        for place, item in enumerate(value):
            _add_sizes(item, (*field, place if isinstance(value, tuple) else "*"), sizes)
    elif isinstance(shape := getattr(value, "shape", getattr(value, "size", None)), tuple):
        for axis, length in enumerate(shape):
            sizes[(*field, axis)] += length
    else:
        members = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        for name, member in members.items():
            if type(member) is int and is_count(name):
                sizes[(*field, name)] += member
            _add_sizes(member, (*field, name), sizes)


def _sizes_of(sample: Any) -> Sizes:
    sizes: Sizes = collections.defaultdict(int)
    _add_sizes(sample, (), sizes)
    return sizes


def _sizes_of_each(samples: list[Any]) -> list[Sizes]:
    return list(map(_sizes_of, samples))


@dataclasses.dataclass
class Table:
    """The sizes of the samples that have been read."""

    command: list[str] = dataclasses.field(default_factory=lambda: sys.orig_argv)
    indices: dict[Any, None] = dataclasses.field(default_factory=dict)
    fields: dict[Field, collections.Counter[Any]] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(collections.Counter)
    )
    first: Sizes | None = None
    is_uneven: bool = False  # In more than names.

    def add(self, index: Any, sizes: Sizes) -> None:
        for field, length in sizes.items():
            self.fields[field][index] = length
        self.indices[index] = None
        first = self.first = sizes if self.first is None else self.first
        if not self.is_uneven and sizes != first:
            self.is_uneven = any(field[-1] != _NAME for field, _ in first.items() ^ sizes.items())

    def sizes_at(self, index: Any) -> Sizes:
        return {field: each[index] for field, each in self.fields.items() if index in each}


class Clock:
    """Times a reading, and tells of one that goes on after the first look."""

    def __init__(self, on_delay: Callable[[float], None]) -> None:
        self._on_delay = on_delay
        self._began = time.monotonic()
        self._reported = self._began + _SECONDS_IF_UNEVEN

    def seconds(self) -> float:
        return time.monotonic() - self._began

    def has_looked(self, is_uneven: bool) -> bool:
        return self.seconds() >= (_SECONDS_IF_UNEVEN if is_uneven else _SECONDS)

    def report(self, measured: int, samples: int, seconds_left: float) -> None:
        if (delay := time.monotonic() - self._reported) > _REPORT_SECONDS:
            self._reported += delay
            self._on_delay(delay)
            results.send(measuring=_progress(measured, samples, seconds_left))

    def stop(self) -> None:
        if self.has_looked(True):
            results.send(measuring=_progress(0, 0, 0))


class Reader:
    """Reads with the workers and settings of the program's loader."""

    own_loaders: ClassVar[weakref.WeakSet[Any]] = weakref.WeakSet()

    def __init__(self, loader: Any, on_delay: Callable[[float], None] = lambda _: None) -> None:
        """`on_delay` gets the seconds that pass beyond the first look."""
        self.on_delay = on_delay
        workers = ("num_workers", "worker_init_fn", "multiprocessing_context")
        self._options = {name: getattr(loader, name) for name in workers}
        batches = ("batch_size", "drop_last", "collate_fn")
        self._batching = {name: getattr(loader, name) for name in batches}

    def measure(self, dataset: Any, indices: Sequence[Any]) -> Table:
        """All of them if their sizes differ, since a few may be far longer than the others."""
        table = self._recall(dataset) or Table()
        count = known = sum(index in table.indices for index in indices) if table.indices else 0
        unread = (index for index in _spread(indices) if index not in table.indices)
        clock, seconds_left = Clock(self.on_delay), 0.0
        for index, sizes in self._read(dataset, unread):
            table.add(index, sizes)
            count += 1
            if not clock.has_looked(table.is_uneven):
                continue
            seconds_left = clock.seconds() / (count - known) * (len(indices) - count)
            can_wait = table.is_uneven and seconds_left <= _TIMES_PATIENCE * request.patience
            if not (can_wait or request.measures_all):
                break
            clock.report(count, len(indices), seconds_left)
        clock.stop()
        if table.is_uneven and count < len(indices):
            results.send(unmeasured=_progress(count, len(indices), seconds_left))
        if clock.has_looked(True):
            _remember(dataset, table)
        return table

    def stream(self, dataset: Any) -> Generator[Any]:
        """Its collated batches. A worker reads them, so the program's place in it stays."""
        options = {"timeout": request.patience, **self._batching}
        if self._options["num_workers"]:
            yield from self._iterate(dataset, **options, **self._options)
            return
        positions = open_files.reading_positions()
        batches = self._iterate(dataset, num_workers=1, multiprocessing_context="fork", **options)
        try:
            yield from batches
        finally:
            batches._shutdown_workers()
            open_files.return_to(positions)

    def _iterate(self, dataset: Any, **options: Any) -> Any:
        loader = sys.modules["torch"].utils.data.DataLoader(dataset, **options)
        Reader.own_loaders.add(loader)
        return loader._get_iterator()  # Not by `__iter__`, which a change wraps.

    def _read(self, dataset: Any, indices: Iterator[Any]) -> Iterator[tuple[Any, Sizes]]:
        """In this process at first, which is often enough."""
        has_workers = self._options["num_workers"] > 0
        end = time.monotonic() + (_SECONDS if has_workers else math.inf)
        for index in indices:
            sizes = None
            # A dataset may work only in a worker, where `worker_init_fn` has opened its files.
            with contextlib.suppress(*[Exception] * has_workers):
                sizes = _sizes_of(dataset[index])
            if sizes is None:
                indices = itertools.chain([index], indices)
                break
            yield index, sizes
            if time.monotonic() > end:
                break
        else:
            return
        yield from self._read_in_workers(dataset, indices)

    def _read_in_workers(self, dataset: Any, indices: Iterator[Any]) -> Iterator[tuple[Any, Sizes]]:
        chunks = iter(lambda: list(itertools.islice(indices, _SAMPLES_FOR_WORKER)), [])
        asked, awaited = itertools.tee(chunks)
        read = self._iterate(
            dataset, batch_sampler=asked, collate_fn=_sizes_of_each, **self._options
        )
        for chunk, sizes in zip(awaited, read, strict=True):
            yield from zip(chunk, sizes, strict=True)

    def _recall(self, dataset: Any) -> Table | None:
        """An earlier trial's, if its longest samples are as they were."""
        import pickle

        if not (request.shared_folder and _path_for(dataset).exists()):
            return None
        table: Table = pickle.loads(_path_for(dataset).read_bytes())
        longest = (each.most_common(_SAMPLES_TO_COMPARE) for each in table.fields.values())
        indices = list(dict.fromkeys(index for each in longest for index, _ in each))
        read = dict(self._read(dataset, iter(indices)))
        if all(table.sizes_at(index) == sizes for index, sizes in read.items()):
            return table
        is_random = read != dict(self._read(dataset, iter(indices)))  # As by a random crop.
        return table if is_random and table.command == sys.orig_argv else None


def _progress(measured: int, samples: int, seconds_left: float) -> dict[str, float]:
    return {"measured": measured, "samples": samples, "seconds_left": seconds_left}


def _spread(items: Sequence[Any]) -> Iterator[Any]:
    """Each once, with any beginning spread evenly from the last: they may be sorted by length."""
    count = len(items)
    stride = next(each for each in itertools.count(count * 8 // 21) if math.gcd(each, count) == 1)
    return (items[(turn * stride - 1) % count] for turn in range(count))


def _path_for(dataset: Any) -> Path:
    return Path(request.shared_folder, f"{type(dataset).__name__}-{len(dataset)}.sizes")


def _remember(dataset: Any, table: Table) -> None:
    import pickle

    # An index may be any object of the program's.
    with contextlib.suppress(pickle.PicklingError, AttributeError, TypeError):
        _sandbox.keep(request.shared_folder)
        partial = _path_for(dataset).with_suffix(f".{os.getpid()}")
        partial.write_bytes(pickle.dumps(table))
        partial.replace(_path_for(dataset))
