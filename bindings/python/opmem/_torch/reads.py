"""Follows what reads a tensor with no op, such as `torch.save`, so that it is not called idle."""

from __future__ import annotations

from opmem import _core
from opmem._torch import library, private
from opmem._torch.patches import SharedPatch

_TENSOR = (private.TENSOR_CLASS, private.TENSOR_ADDRESS)
_STORAGE = (private.STORAGE_CLASS, private.STORAGE_ADDRESS)
# Saving, pickling and copying go through the storage. An array or a pointer may be read later.
_METHODS = (
    (_TENSOR, ("tolist", "untyped_storage"), "opmem_torch_tensor_read"),
    (_TENSOR, ("numpy", "data_ptr", "const_data_ptr"), "opmem_torch_tensor_exposed"),
    (_STORAGE, private.STORAGE_READERS, "opmem_torch_storage_read"),
)


class ReadWatch(SharedPatch):
    """Shared by all profiles with `with_tensors`."""

    def _install(self) -> None:
        for (owner, address_getter), names, on_read in _METHODS:
            for method in filter(None, map(vars(owner).get, names)):
                if not _core.watch_method(method, address_getter, library.address_of(on_read)):
                    _core.warn("reads_unseen", f"a block that {method!r} reads may be called idle")

    def _remove(self) -> None:
        _core.unwatch_methods()
