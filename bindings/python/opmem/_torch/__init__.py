"""The PyTorch adapter's Python side. Imported only once torch is."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch

from opmem import _core
from opmem._torch import coexistence, library
from opmem._torch.modules import ModuleWatch

_module_watch = functools.cache(ModuleWatch)


@functools.cache
def prepare() -> None:
    adapter = library.load()
    coexistence.make_way_for_torch_profiler(adapter)
    adapter.opmem_torch_attach()
    if torch.version.cuda is not None:
        torch.cuda._lazy_call(adapter.opmem_torch_attach_cuda)  # Now, or when CUDA starts.


def _warn_of_pinned_memory() -> None:
    if not torch.cuda.is_initialized():
        return
    if torch.cuda.host_memory_stats().get("allocated_bytes.current", 0):
        _core.warn("pinned_memory_unseen", "PyTorch's pinned host memory is left out")


def attach(options: _core.Options) -> Callable[[], None]:
    leave_modules = _module_watch().join() if options.with_modules else None

    def leave() -> None:
        if leave_modules is not None:
            leave_modules()
        if options.profile_memory:
            _warn_of_pinned_memory()

    return leave
