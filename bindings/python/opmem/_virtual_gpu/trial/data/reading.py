"""Reads a loader's data once more, as the loader would, and keeps findings for later trials."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import sys
import time
import weakref
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, ClassVar

from opmem import _sandbox
from opmem._virtual_gpu import results
from opmem._virtual_gpu.request import request
from opmem._virtual_gpu.trial import open_files
from opmem._virtual_gpu.trial.data.sizes import Sizes, loaded_sizes

# The first look takes this long. Longer if the sizes differ.
_SECONDS, _SECONDS_IF_UNEVEN = 2, 8
# The most that reading on may take, unless the user asks for all samples.
_TIMES_PATIENCE_IF_UNEVEN, _TIMES_PATIENCE = 2, 1 / 2
_REPORT_SECONDS = 1
_CHUNK_SECONDS = 0.05  # A worker holds that much reading at once.
_MOST_IN_CHUNK = 256
_FORK_SECONDS = 10  # For one batch. A fork that waits for a thread never gets one.


def progress(measured: int, samples: int = 0, seconds_left: float = 0) -> dict[str, float]:
    return {"measured": measured, "samples": samples, "seconds_left": seconds_left}


def most_seconds(may_grow: bool) -> float:
    """For going on after the first look. Sizes that are alike or truncated get less."""
    return (_TIMES_PATIENCE_IF_UNEVEN if may_grow else _TIMES_PATIENCE) * request.patience


class Clock:
    """Times a reading from its first result, since workers may be slow to start."""

    def __init__(self, on_delay: Callable[[float], None]) -> None:
        self._on_delay = on_delay
        self._began: float | None = None
        self._reported: float = _SECONDS_IF_UNEVEN

    def seconds(self) -> float:
        now = time.monotonic()
        self._began = self._began or now
        return now - self._began

    def has_looked(self, is_uneven: bool) -> bool:
        return self.seconds() >= (_SECONDS_IF_UNEVEN if is_uneven else _SECONDS)

    def can_finish(self, share: float, most_seconds: float) -> bool:
        """With that share done. If it is unknown, the reading may have no end."""
        if not share:
            return self.seconds() < _SECONDS_IF_UNEVEN
        return self.seconds() / share <= most_seconds

    def report(self, so_far: dict[str, float]) -> None:
        """Of a reading that goes on after the first look."""
        if (delay := self.seconds() - self._reported) > _REPORT_SECONDS:
            self._reported += delay
            self._on_delay(delay)
            results.send(measuring=so_far)

    def stop(self) -> None:
        if self.has_looked(True):
            results.send(measuring=progress(0))


def _sizes_of_each(collate: Any, samples: list[Any]) -> list[Sizes]:
    return [loaded_sizes(collate, each) for each in samples]


class Reader:
    """If the loader has workers, only workers read: a dataset may open its files at first use."""

    own_loaders: ClassVar[weakref.WeakSet[Any]] = weakref.WeakSet()
    _fail_in_forks: ClassVar[set[type]] = set()

    def __init__(self, loader: Any, on_delay: Callable[[float], None] = lambda _: None) -> None:
        """`on_delay` gets the seconds that pass beyond the first look."""
        self.on_delay = on_delay
        self.batch_size = loader.batch_size
        workers = ("num_workers", "worker_init_fn", "multiprocessing_context")
        self._workers = {name: getattr(loader, name) for name in workers}
        batches = ("batch_size", "drop_last", "collate_fn")
        self._batching = {name: getattr(loader, name) for name in batches}
        is_default = loader.collate_fn is sys.modules["torch"].utils.data.default_collate
        self._collate = None if is_default or loader.batch_sampler is None else loader.collate_fn
        self.stacks = is_default and (loader.batch_size or 1) > 1  # Uneven samples would fail.
        self._process = os.getpid()  # One that reads the stream.

    def most_seconds(self, may_grow: bool) -> float:
        return _SECONDS_IF_UNEVEN if self.stacks and not may_grow else most_seconds(may_grow)

    def share_of_file(self) -> float:
        """How far `batches` has come in the file that it is reading, or 0."""
        return open_files.share_read(self._process)

    def sizes(self, dataset: Any, indices: Iterator[Any]) -> Iterator[tuple[Any, Sizes | None]]:
        """None for a sample that could not be read."""
        if self._workers["num_workers"]:
            yield from self._sizes_from_workers(dataset, indices)
            return
        for index in indices:
            sizes = None
            with contextlib.suppress(Exception):
                sizes = loaded_sizes(self._collate, dataset[index])
            yield index, sizes

    def _sizes_from_workers(
        self, dataset: Any, indices: Iterator[Any]
    ) -> Iterator[tuple[Any, Sizes | None]]:
        size = 1
        asked, awaited = itertools.tee(iter(lambda: list(itertools.islice(indices, size)), []))
        collate = functools.partial(_sizes_of_each, self._collate)
        read = self._iterate(dataset, batch_sampler=asked, collate_fn=collate, **self._workers)
        clock, count = Clock(self.on_delay), 0
        for chunk in awaited:
            found = [None] * len(chunk)
            try:
                found = next(read)
            except Exception:
                if not all(worker.is_alive() for worker in read._workers):
                    raise
            yield from zip(chunk, found, strict=True)
            count += len(chunk)
            seconds = clock.seconds() * self._workers["num_workers"] + _CHUNK_SECONDS
            size = min(1 + int(count * _CHUNK_SECONDS / seconds), _MOST_IN_CHUNK)

    def batches(self, stream: Any) -> Generator[Any]:
        """Collated."""
        if self._workers["num_workers"]:
            options = self._batching | self._workers
            yield from self._iterate(stream, timeout=request.patience, **options)
            return
        count = 0
        if type(stream) not in Reader._fail_in_forks:
            with contextlib.suppress(Exception), contextlib.closing(self._in_fork(stream)) as read:
                for batch in read:
                    count += 1
                    yield batch
                return
            Reader._fail_in_forks.add(type(stream))  # It uses the card, or threads.
        yield from itertools.islice(self._iterate(stream, **self._batching), count, None)

    def _in_fork(self, stream: Any) -> Generator[Any]:
        """So that the program's place in the stream stays."""
        positions = open_files.reading_positions()
        options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": _FORK_SECONDS}
        batches = self._iterate(stream, **options, **self._batching)
        try:
            yield from batches
        finally:
            batches._shutdown_workers()
            open_files.return_to(positions)

    def _iterate(self, dataset: Any, **options: Any) -> Any:
        loader = sys.modules["torch"].utils.data.DataLoader(dataset, **options)
        Reader.own_loaders.add(loader)
        iterator = loader._get_iterator()  # Not by `__iter__`, which a change wraps.
        self._process = iterator._workers[0].pid if loader.num_workers else os.getpid()
        return iterator


def _path_of(name: str) -> Path:
    """Each rank may have its own data."""
    return Path(request.shared_folder, f"{request.rank}-{name}")


def recall(name: str) -> Any:
    """What an earlier trial remembered under that name, or None."""
    import pickle

    path = _path_of(name)
    return pickle.loads(path.read_bytes()) if request.shared_folder and path.exists() else None


def remember(name: str, found: object) -> None:
    import pickle

    if not request.shared_folder:
        return
    # It may hold any object of the program's.
    with contextlib.suppress(pickle.PicklingError, AttributeError, TypeError):
        _sandbox.keep(request.shared_folder)
        partial = _path_of(f"{name}.{os.getpid()}")
        partial.write_bytes(pickle.dumps(found))
        partial.replace(_path_of(name))
