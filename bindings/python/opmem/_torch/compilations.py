"""Counts torch.compile's compilations, each of which keeps memory outside tensors."""

from __future__ import annotations

from types import CodeType

from opmem import _core
from opmem._import_watch import ImportWatch
from opmem._torch import private
from opmem._torch.patches import SharedPatch


class CompilationWatch(SharedPatch):
    """Its hook is never removed, as torch iterates over the hooks without copying them."""

    def __init__(self) -> None:
        super().__init__()
        self._imports: ImportWatch | None = None
        self._is_hooked = False

    def _install(self) -> None:
        self._hook()
        if not self._is_hooked and self._imports is None:
            self._imports = ImportWatch([private.COMPILER_MODULE], self._hook)

    def _remove(self) -> None:
        if self._imports is not None:
            self._imports.close()
        self._imports = None

    def _hook(self, _imported: str = "") -> None:
        with self._lock:
            if not self._is_hooked:
                self._is_hooked = private.call_after_each_compilation(_count)


def _count(code: CodeType, _compiled: CodeType) -> None:
    # With its class where Python knows it: many functions are called `forward`.
    _core.count_compilation(getattr(code, "co_qualname", code.co_name))
