"""Finds the tensors that models and optimizers hold, and tells the profiles their roles."""

from __future__ import annotations

import contextlib
import gc
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from opmem import _core
from opmem._torch import library

_PARAMETER, _BUFFER, _GRADIENT, _STATE, _INPUT = map(
    _core.role_code, ("parameter", "buffer", "gradient", "optimizer_state", "input")
)
_PLAIN = (torch.Tensor, torch.nn.Parameter)


def _tensors_in(value: Any, depth: int = 4) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif depth > 0 and isinstance(value, (list, tuple, dict)):
        for element in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(element, depth - 1)


def _record(tensor: Any, role: int, path: str) -> None:
    if type(tensor) in _PLAIN or not hasattr(tensor, "__tensor_flatten__"):
        library.load().opmem_torch_found(
            tensor._cdata, role, path.encode(errors="backslashreplace")
        )
        return
    for name in tensor.__tensor_flatten__()[0]:  # A wrapper, such as a DTensor.
        for inner in _tensors_in(getattr(tensor, name)):
            _record(inner, role, path)


@contextlib.contextmanager
def _unobtrusively() -> Iterator[None]:
    try:
        with torch._C.DisableTorchFunction():
            yield
    except Exception as error:
        _core.warn("roles_incomplete", f"some tensors have no role: {error!r}")


class Roles:
    """Holds no tensor, model or optimizer alive."""

    def __init__(self) -> None:
        self._owners: dict[int, str] = {}  # A parameter's id to its module's path.
        self._older_optimizers: list[weakref.ref[Any]] = []

    def look_for_optimizers(self) -> None:
        """Their state is live from the start, whether or not the profile sees them step."""
        objects = gc.get_objects()
        kinds = {
            kind for kind in set(map(type, objects)) if issubclass(kind, torch.optim.Optimizer)
        }
        self._older_optimizers = [weakref.ref(each) for each in objects if type(each) in kinds]
        self._owners = {}

    def record_inputs(self, arguments: Any) -> None:
        with _unobtrusively():
            for tensor in _tensors_in(arguments):
                if tensor.grad_fn is None:  # Otherwise it is another model's activation.
                    _record(tensor, _INPUT, "")

    def record_model(self, modules: Iterable[tuple[str, Any]]) -> None:
        with _unobtrusively():
            owners: dict[int, str] = {}
            for path, module in modules:
                for buffer in module._buffers.values():
                    if buffer is not None:
                        _record(buffer, _BUFFER, path)
                for parameter in module._parameters.values():
                    # A tied weight belongs to its first owner.
                    if parameter is not None and id(parameter) not in owners:
                        owners[id(parameter)] = path
                        self._record_parameter(parameter, path)
            if len(self._owners) > 1_000_000:  # Of models long dead.
                self._owners = {}
            self._owners.update(owners)
            self._record_older_optimizers(owners)

    def record_optimizer(self, optimizer: Any) -> None:
        with _unobtrusively():
            for parameter in _parameters_of(optimizer):
                path = self._owners.get(id(parameter), "")
                self._record_parameter(parameter, path)
                for tensor in _tensors_in(optimizer.state.get(parameter)):
                    _record(tensor, _STATE, path)

    def _record_parameter(self, parameter: Any, path: str) -> None:
        _record(parameter, _PARAMETER, path)
        if parameter.is_leaf and (gradient := parameter.grad) is not None:
            _record(gradient, _GRADIENT, path)

    def _record_older_optimizers(self, owners: dict[int, str]) -> None:
        # Only this model's: the process may hold others that the profiled code never touches.
        for reference in list(self._older_optimizers):
            optimizer = reference()
            if optimizer is None or any(id(each) in owners for each in _parameters_of(optimizer)):
                self._older_optimizers = [r for r in self._older_optimizers if r is not reference]
                self.record_optimizer(optimizer)


def _parameters_of(optimizer: Any) -> Iterator[Any]:
    for group in getattr(optimizer, "param_groups", ()):
        yield from group["params"]
