"""Attaches profiles to the frameworks that are imported, or that get imported while they run."""

from __future__ import annotations

import contextlib
import importlib
import sys
import threading
from collections.abc import Callable
from typing import Protocol

from opmem import _cells, _core, _import_costs, _stacks, _virtual_gpu, _walks
from opmem._import_watch import ImportWatch
from opmem._signals import came_from_handler

_ADAPTERS = {"jax": "opmem._jax", "numpy": "opmem._numpy", "torch": "opmem._torch"}


class _Adapter(Protocol):
    def prepare(self) -> None:
        """Does what is slow or may fail, before a profile's clock starts. May be called again."""

    def attach(self, options: _core.Options) -> Callable[[], None]:
        """Joins a profile that has started, and returns the function that leaves it.

        No signal handler runs inside either, so they must be quick. If this one fails, it must
        have changed nothing.
        """


def _adapter(framework: str) -> _Adapter:
    return importlib.import_module(_ADAPTERS[framework])  # type: ignore[return-value,unused-ignore]


def _imported() -> list[str]:
    """The frameworks whose import has finished."""
    return [
        name
        for name in _ADAPTERS
        if (module := sys.modules.get(name)) is not None
        and not getattr(module.__spec__, "_initializing", False)
    ]


def prepare(options: _core.Options) -> None:
    """Raises opmem.Error if an adapter cannot be built."""
    _cells.watch()
    if options.with_stack:
        _stacks.enable()
    for framework in _imported():
        _adapter(framework).prepare()


def _warn_of_failure(what: str, error: Exception) -> None:
    _core.warn("adapter_failed", f"{what}: {error}")
    print(f"opmem: {what}: {error}", file=sys.stderr)


class Attachment:
    """One running profile's hold on the adapters. If making it raises, it holds none."""

    def __init__(self, options: _core.Options) -> None:
        self._options = options
        self._lock = threading.RLock()
        self._leave: dict[str, Callable[[], None]] = {}
        self._watch: ImportWatch | None = None
        try:
            _virtual_gpu.tell_profiles()
            _core.uninterrupted(self._watch_imports)
            if options.with_stack and not _stacks.enable():
                _core.warn("no_stacks", "Python stacks need CPython 3.10 to 3.15, with the GIL")
            for framework in _imported():
                self._attach(framework)
        except BaseException:
            self.close()
            raise

    def _watch_imports(self) -> None:
        with self._lock:
            self._watch = ImportWatch(_ADAPTERS, self._attach)
            _import_costs.join(self)
            if self._options.with_retainers:
                _walks.join(self)

    def _attach(self, framework: str) -> None:
        # This may run inside the program's own import, which must not fail because of us.
        try:
            _adapter(framework).prepare()
            _core.uninterrupted(self._join, framework)
        except Exception as error:
            if came_from_handler(error):
                raise
            _warn_of_failure(f"{framework} is not profiled", error)

    def _join(self, framework: str) -> None:
        with self._lock:
            if self._watch is not None and framework not in self._leave:
                self._leave[framework] = _adapter(framework).attach(self._options)

    def close(self) -> None:
        """Leaves every adapter, whatever one of them raises."""
        _core.uninterrupted(self._leave_all)

    def _leave_all(self) -> None:
        with self._lock, contextlib.ExitStack() as leaving:
            for framework in self._leave:
                leaving.callback(self._leave_one, framework)
            if self._watch is not None:
                self._watch.close()
            self._watch = None
            _import_costs.leave(self)
            _walks.leave(self)

    def _leave_one(self, framework: str) -> None:
        try:
            self._leave.pop(framework)()
        except Exception as error:
            _warn_of_failure(f"the adapter for {framework} failed as the profile stopped", error)
