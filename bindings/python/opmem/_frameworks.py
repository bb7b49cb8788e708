"""Attaches profiles to the frameworks that are imported, or that get imported while they run."""

from __future__ import annotations

import importlib
import sys
import threading
from collections.abc import Callable
from typing import Protocol

from opmem import _core, _stacks
from opmem._import_watch import ImportWatch
from opmem._signals import came_from_handler

_ADAPTERS = {"jax": "opmem._jax", "numpy": "opmem._numpy", "torch": "opmem._torch"}


class _Adapter(Protocol):
    def prepare(self) -> None:
        """Does what is slow or may fail, before a profile's clock starts. May be called again."""

    def attach(self, options: _core.Options) -> Callable[[], None]:
        """Joins a profile that has started, and returns the function that leaves it."""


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
    if options.with_stack:
        _stacks.provide()
    for framework in _imported():
        _adapter(framework).prepare()


class Attachment:
    """One running profile's hold on the adapters."""

    def __init__(self, options: _core.Options) -> None:
        self._options = options
        self._lock = threading.RLock()
        self._leave: dict[str, Callable[[], None]] = {}
        self._watch: ImportWatch | None = ImportWatch(_ADAPTERS, self._attach)
        if options.with_stack and not _stacks.provide():
            _core.warn("no_stacks", "Python stacks need CPython 3.10 to 3.14, with the GIL")
        for framework in _imported():
            self._attach(framework)

    def _attach(self, framework: str) -> None:
        # This may run inside the program's own import, which must not fail because of us.
        try:
            adapter = _adapter(framework)
            adapter.prepare()
            with self._lock:
                if self._watch is not None and framework not in self._leave:
                    self._leave[framework] = adapter.attach(self._options)
        except Exception as error:
            if came_from_handler(error):
                raise
            print(f"opmem: {framework} is not profiled: {error}", file=sys.stderr)
            _core.warn("adapter_failed", f"{framework} is not profiled: {error}")

    def close(self) -> None:
        with self._lock:
            if self._watch is not None:
                self._watch.close()
            self._watch = None
            while self._leave:
                self._leave.popitem()[1]()
