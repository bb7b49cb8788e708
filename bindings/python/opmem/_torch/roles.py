"""Finds the tensors that models and optimizers hold, and tells the profiles their roles."""

from __future__ import annotations

import ctypes
import gc
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from opmem import _core
from opmem._signals import came_from_handler
from opmem._torch import library

_PARAMETER, _BUFFER, _GRADIENT, _STATE, _INPUT = map(
    _core.role_code, ("parameter", "buffer", "gradient", "optimizer_state", "input")
)
_PLAIN = (torch.Tensor, torch.nn.Parameter)


class _Findings:
    """Tensors with their roles and modules, which reach the profiles together."""

    def __init__(self) -> None:
        self.entries: list[tuple[int, int, bytes]] = []
        self.tensors: list[Any] = []  # Kept until then: the entries hold only their addresses.

    def add(self, value: Any, role: int, path: bytes, depth: int = 4) -> None:
        """Adds the tensors in a value, which may be a container of them."""
        if type(value) not in _PLAIN:
            if isinstance(value, (list, tuple, dict)) and depth > 0:
                for element in value.values() if isinstance(value, dict) else value:
                    self.add(element, role, path, depth - 1)
            if not isinstance(value, torch.Tensor):
                return
            if hasattr(value, "__tensor_flatten__"):
                self._add_wrapper(value, role, path)
                return
        # With a grad_fn, an argument is another model's activation.
        if role != _INPUT or value.grad_fn is None:
            self.tensors.append(value)
            self.entries.append((value._cdata, role, path))

    def _add_wrapper(self, wrapper: Any, role: int, path: bytes) -> None:
        """For a DTensor, say. The adapter finds a plain parameter's gradient by itself."""
        if role == _INPUT and wrapper.grad_fn is not None:
            return
        for name in wrapper.__tensor_flatten__()[0]:
            self.add(getattr(wrapper, name), role, path)
        if role == _PARAMETER and wrapper.is_leaf:
            self.add(wrapper.grad, _GRADIENT, path)


class Roles:
    """Holds no tensor, model or optimizer alive."""

    def __init__(self) -> None:
        self._found = ctypes.cast(library.load().opmem_torch_found, ctypes.c_void_p).value or 0
        self._owners: dict[int, bytes] = {}  # A parameter's id to its module's path.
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
        self._record(lambda findings: findings.add(arguments, _INPUT, b""))

    def record_model(self, modules: list[tuple[bytes, Any]]) -> None:
        self._record(lambda findings: self._find_in_model(findings, modules))

    def record_optimizer(self, optimizer: Any) -> None:
        self._record(lambda findings: self._find_in_optimizer(findings, optimizer))

    def _record(self, find: Callable[[_Findings], None]) -> None:
        findings = _Findings()
        try:
            with torch._C.DisableTorchFunction():
                find(findings)
        except Exception as error:
            if came_from_handler(error):
                raise
            _core.warn("roles_incomplete", f"some tensors have no role: {error!r}")
        _core.find_tensors(self._found, findings.entries)

    def _find_in_model(self, findings: _Findings, modules: list[tuple[bytes, Any]]) -> None:
        owners: dict[int, bytes] = {}
        for path, module in modules:
            for buffer in module._buffers.values():
                findings.add(buffer, _BUFFER, path)
            for parameter in module._parameters.values():
                if id(parameter) not in owners:  # A tied weight belongs to its first owner.
                    owners[id(parameter)] = path
                    findings.add(parameter, _PARAMETER, path)
        if len(self._owners) > 1_000_000:  # Of models long dead.
            self._owners = {}
        self._owners.update(owners)
        # Only this model's: the process may hold others that the profiled code never touches.
        for reference in list(self._older_optimizers):
            optimizer = reference()
            if optimizer is None or any(id(each) in owners for each in _parameters_of(optimizer)):
                self._older_optimizers = [r for r in self._older_optimizers if r is not reference]
                self._find_in_optimizer(findings, optimizer)

    def _find_in_optimizer(self, findings: _Findings, optimizer: Any) -> None:
        path_of = self._owners.get
        for parameter in _parameters_of(optimizer):
            findings.add(parameter, _PARAMETER, path_of(id(parameter), b""))
        for parameter, state in getattr(optimizer, "state", {}).items():
            findings.add(state, _STATE, path_of(id(parameter), b""))


def _parameters_of(optimizer: Any) -> Iterator[Any]:
    for group in getattr(optimizer, "param_groups", ()):
        yield from group["params"]
