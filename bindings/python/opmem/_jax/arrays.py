"""Keeps a block live for as long as some JAX array holds its memory."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

from opmem import _core
from opmem._jax import private
from opmem._jax.errors import warn_on_error
from opmem._jax.private import Shard

Block = tuple[int, int, str]


@dataclasses.dataclass(eq=False)
class _Buffer:
    """Lives for as long as one of its holders does, and its block with it."""

    shard: Shard
    block: _core.ArrayBlock | None = None  # None if the memory is another framework's.
    profiles: int = 0  # How many profiles had started when they were last told of it.
    role: str | None = None  # What those profiles were told.
    holders: set[int] = dataclasses.field(default_factory=set)  # Their ids, and some dead ones'.


def _until_death(table: dict[Any, Any], key: Any, value: Any) -> weakref.ref[Any]:
    """A reference that removes `key` from `table` as `value` dies.

    It runs no Python code then, in which a signal handler's exception would be lost.
    """
    return weakref.ref(value, functools.partial(table.pop, key))


class Arrays:
    """Holds no array alive. Thread-safe, also against an array's death inside a method."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._profiles = 0
        self._buffers: dict[Shard, weakref.ref[_Buffer]] = {}
        # These two are by the array's id. The walk of Python's objects reads the second.
        self._older: dict[int, weakref.ref[Any]] = {}
        self._held: dict[int, tuple[weakref.ref[Any], list[_Buffer]]] = {}

    def renew_lock(self) -> None:
        self._lock = threading.RLock()

    def begin_profile(self) -> None:
        self._profiles += 1
        _core.walk_jax(self._held)
        self._mark_older(private.live_arrays())

    def use(self, arrays: Iterable[Any]) -> None:
        """A function takes these. Those older than a profile count from its start."""
        for array in arrays:
            if id(array) not in self._held and not array.is_deleted():
                self._hold(array, _old if id(array) in self._older else self._new)
            for buffer in self._of(id(array)):
                if buffer.profiles < self._profiles and buffer.block is not None:
                    buffer.profiles, buffer.role = self._profiles, None
                    buffer.block.found()

    def label(self, values: Sequence[Any], roles: dict[int, str]) -> None:
        """Gives roles to the arrays at these places."""
        for place, role in roles.items():
            for buffer in self._of(id(values[place])):
                if buffer.role != role and buffer.block is not None:
                    buffer.role = role
                    buffer.block.label(role)

    def take(self, values: Sequence[Any], function: int, names: Sequence[str]) -> None:
        """The running function has these as its parameters. It may have no number and no names."""
        for value, name in itertools.zip_longest(values, names, fillvalue=""):
            for buffer in self._of(id(value)):
                if buffer.block is not None:
                    buffer.block.take(function, name)

    def add_results(self, arrays: list[Any], blocks: list[Block]) -> None:
        """Gives a plan's blocks to a function's results, which come in the same order.

        The blocks that are given leave the list.
        """
        waiting: dict[tuple[int, str], collections.deque[Block]] = {}
        for block in blocks:
            waiting.setdefault(block[1:], collections.deque()).append(block)

        def planned(shard: Shard) -> _Buffer:
            if fitting := waiting.get(shard[1:]):
                return _Buffer(shard, _core.ArrayBlock(fitting.popleft(), True), self._profiles)
            return self._new(shard)

        try:
            for array in arrays:
                self._hold(array, planned)
        finally:
            blocks[:] = [block for rest in waiting.values() for block in rest]

    def add_copies(self, arrays: Iterable[Any], shared: Container[int]) -> None:
        """`shared` has the sources' addresses: JAX uses their own memory if it is well aligned."""
        for array in arrays:
            self._hold(
                array,
                lambda shard: _Buffer(shard) if shard.address in shared else self._new(shard),
            )

    def add_parts(self, parts: Iterable[Any], whole: Any) -> None:
        """A part is as old as the whole, whenever it is first taken."""
        if id(whole) in self._older:
            self._mark_older(parts)

    def add_view(self, view: Any, array: Any) -> None:
        """A NumPy array that was not copied keeps the memory after the JAX array has died."""
        shared = [each for each in self._of(id(array)) if each.shard.address == view.ctypes.data]
        if shared:
            self._add_holder(view, shared)

    def release_aliases(self, array: Any, *, only_deleted: bool) -> None:
        """Deleting or donating an array does the same to all JAX arrays over its memory."""
        for buffer in self._of(id(array)):
            buffer.holders = {key for key in list(buffer.holders) if buffer in self._of(key)}
            for key in list(buffer.holders):
                alias = private.arrays_in([held[0]()] if (held := self._held.get(key)) else [])
                if alias and (not only_deleted or alias[0].is_deleted()):
                    self._held.pop(key, None)

    def close(self) -> None:
        for reference in list(self._buffers.values()):
            if (buffer := reference()) is not None and buffer.block is not None:
                buffer.block.leave_live()
        for table in (self._buffers, self._older, self._held):
            table.clear()  # Each is a cycle. See PathTable.clear for why none may become garbage.

    def _mark_older(self, arrays: Iterable[Any]) -> None:
        for array in arrays:
            self._older[id(array)] = _until_death(self._older, id(array), array)

    def _of(self, key: int) -> list[_Buffer]:
        return self._held.get(key, (None, []))[1]

    def _hold(self, array: Any, make: Callable[[Shard], _Buffer]) -> None:
        if id(array) in self._held:
            return
        shards, parts = [], []
        with warn_on_error:  # An array that cannot be read must not hide those after it.
            parts = private.parts_of(array)
            shards = private.shards_of(array, parts)
        with self._lock:
            buffers = [self._buffer_of(shard, make) for shard in shards]
            self._add_holder(array, buffers)
            for part, buffer in zip(parts, buffers, strict=False):
                self._add_holder(part, [buffer])

    def _buffer_of(self, shard: Shard, make: Callable[[Shard], _Buffer]) -> _Buffer:
        known = self._buffers.get(shard)
        buffer = known() if known is not None else None
        if buffer is None:
            buffer = make(shard)
            self._buffers[shard] = _until_death(self._buffers, shard, buffer)
        return buffer

    def _add_holder(self, holder: Any, buffers: list[_Buffer]) -> None:
        key = id(holder)
        if key not in self._held:
            self._held[key] = (_until_death(self._held, key, holder), buffers)
            for buffer in buffers:
                buffer.holders.add(key)

    def _new(self, shard: Shard) -> _Buffer:
        _core.report_alloc(*shard, 0)
        return _Buffer(shard, _core.ArrayBlock(shard, False), self._profiles)


def _old(shard: Shard) -> _Buffer:
    # Apart from observed blocks: the memory may be a NumPy array's too, which is freed later.
    return _Buffer(shard, _core.ArrayBlock(shard, True))
