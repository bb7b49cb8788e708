"""Objects in collectives. NCCL delivers nothing from another rank, and zeros are no pickle."""

from __future__ import annotations

import functools
import itertools
import pickle
import sys
from typing import Any

from opmem._virtual_gpu import ending, guesses
from opmem._virtual_gpu.ranks import peers
from opmem._virtual_gpu.request import is_trial, request

_GATHERS = ("all_gather_object", "gather_object")
_scatters = itertools.count()


def _scatter(call: dict[str, Any]) -> list[object]:
    """The source leaves its list for the ranks that are played later, and they take their part."""
    if not (is_trial() and request.ranks > 1):
        return []
    path = peers.folder() / f"scatter-{next(_scatters)}"
    if "tensor_list" in call:
        path.write_bytes(pickle.dumps(call["scatter_object_input_list"]))
    place = sys.modules["torch"].distributed.get_rank(call["group"])
    return pickle.loads(path.read_bytes())[place : place + 1] if path.exists() else []


def watch() -> None:
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    real = getattr(c10d, "_tensor_to_object", None)
    if real is None:
        return

    @functools.wraps(real)
    def to_object(tensor: Any, *arguments: Any, **named: Any) -> object:
        caller = sys._getframe(1)
        # The other ranks are taken to hold what this one holds, however long it is.
        if tensor.is_cuda and caller.f_code.co_name in _GATHERS:
            return pickle.loads(pickle.dumps(caller.f_locals["obj"]))
        if caller.f_code.co_name == "scatter_object_list" and (part := _scatter(caller.f_locals)):
            return part[0]
        try:
            return real(tensor, *arguments, **named)
        except (EOFError, pickle.UnpicklingError):
            if not tensor.is_cuda:
                raise
            limit = (
                ". opmem carries those of up to 64 KiB, from rank 0 and from the stages of a "
                "pipeline: make it on each rank"
                if is_trial()
                else ", which only `opmem fit` carries"
            )
            message = f"{guesses.place()} takes an object from another rank{limit}"
            ending.end_process(message, status=2)

    c10d._tensor_to_object = to_object  # type: ignore[union-attr]
