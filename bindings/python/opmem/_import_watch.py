"""Calls back when a module has been imported."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Loader:
    """Stands in for a loader until its module runs."""

    def __init__(self, spec: ModuleSpec, callback: Callable[[str], None]) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._callback = callback

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._callback(self._spec.name)


class ImportWatch:
    """Until it is closed, calls `callback(name)` after one of `names` is imported."""

    def __init__(self, names: Collection[str], callback: Callable[[str], None]) -> None:
        self._names = names
        self._callback = callback
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._names or self not in sys.meta_path:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec, self._callback)  # type: ignore[assignment]
                return spec
        return None

    def close(self) -> None:
        # A new list: another thread may be going through the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
