"""Follows nn.Module calls and optimizer steps, to give blocks their module and role."""

from __future__ import annotations

import dataclasses
import sys
import threading
import weakref
from types import FrameType
from typing import Any

import torch
from torch.nn import Module
from torch.optim import Optimizer

from opmem import _core
from opmem._torch import library, private
from opmem._torch.facts import Facts, host_random_state
from opmem._torch.hooks import GlobalHooks
from opmem._torch.paths import Models, PathTable, modules_of
from opmem._torch.roles import Roles

_is_being_compiled = torch.compiler.is_dynamo_compiling


@dataclasses.dataclass(slots=True)
class _Call:
    module: weakref.ref[Any]
    path: bytes
    joins: int  # A profile that has joined since did not see this call begin.
    outermost: bool
    first: bool
    random_state: object = None  # Of an outermost call that is recorded.


class _Calls(threading.local):
    def __init__(self) -> None:
        self.open: list[_Call] = []
        self.are_recorded = False  # Some profile wants each call, and its facts.
        self.lack_batch = False  # No module in the outermost call has had a tensor by position.


class ModuleWatch(GlobalHooks):
    """Shared by all profiles with `with_modules`."""

    def __init__(self) -> None:
        super().__init__(self._before_forward, self._after_forward, self._after_optimizer_step)
        self._joins = 0
        self._tell_of_model_call = library.load().opmem_torch_model_call
        self._facts = Facts()
        self._models = Models()
        self._paths = PathTable()  # Empty for a module that its caller's model does not hold.
        self._forget()

    def _forget(self) -> None:
        self._calls = _Calls()
        self._roles = Roles()
        self._models.forget()
        self._models = Models()  # The next profile has searches of its own.
        self._paths.clear()

    def _install(self) -> None:
        found = _core.instances_of((Optimizer, Module))  # One look at every object serves both.
        self._roles.expect_optimizers([each for each in found if issubclass(type(each), Optimizer)])
        self._models.learn([each for each in found if issubclass(type(each), Module)])
        self._joins += 1
        super()._install()

    def _remove(self) -> None:
        super()._remove()
        self._forget()
        _core.forget_modules()

    def _before_forward(self, module: Any, args: tuple[Any, ...]) -> None:
        if _is_being_compiled() or not self._users:
            return
        calls, joins = self._calls, self._joins
        open_calls = calls.open
        known = self._paths.get(module)
        is_submodule = known is not None and b"." in known
        if open_calls and not is_submodule and not _is_called_by_module(sys._getframe(1)):
            open_calls.clear()  # An interrupt left them, for which torch runs no hook.
        if open_calls:
            outermost = open_calls[-1].joins != joins
            path = known or self._path_inside(open_calls[-1], module, is_new=known is None)
        else:  # In backward, a known submodule is a checkpoint that is being recomputed.
            outermost = not is_submodule or not private.is_in_backward()
            path = known or self._models.path_of(module)
        if outermost:
            self._tell_of_model_call(path if _has_weights(module) else None)
            self._roles.record_inputs(args)
        if outermost or known is None:
            self._adopt(module, path, is_own=not open_calls or bool(self._paths.get(module)))
        open_calls.append(_Call(weakref.ref(module), path, joins, outermost, known is None))
        calls.are_recorded = is_recorded = _core.enter_module(module, path, len(open_calls) - 1)
        if is_recorded and outermost:
            open_calls[-1].random_state = host_random_state()
        # This hook gets no keyword arguments, so the batch may show only further in.
        if is_recorded and (outermost or calls.lack_batch):
            calls.lack_batch = not self._facts.record_batch(args)

    def _path_inside(self, caller: _Call, module: Any, is_new: bool) -> bytes:
        """For a module with no path. One that its caller does not hold has the caller's."""
        holder = caller.module()
        if is_new and self._paths.get(holder):  # It may have been added during this call.
            for path, each in modules_of(holder, caller.path):
                if each is module:
                    self._paths.set(module, path)
                    return path
        return caller.path

    def _after_forward(self, module: Any, args: Any, *kwargs_and_output: Any) -> None:
        if _is_being_compiled():
            return
        open_calls = self._calls.open
        # Calls above this one were left by an interrupt.
        depth = len(open_calls) - 1
        while depth >= 0 and open_calls[depth].module() is not module:
            depth -= 1
        if depth < 0:
            return
        call = open_calls[depth]
        del open_calls[depth:]
        _core.set_module(open_calls[-1].path if open_calls else b"")
        if self._calls.are_recorded:
            if tensors := _core.attributes_with_type(module, torch.Tensor):
                self._facts.record_attributes(tensors)
            if call.outermost:
                self._facts.record_returned(kwargs_and_output[-1:])
                if call.random_state not in (None, host_random_state()):
                    _core.record_host_random()
            _core.leave_module(depth, len(kwargs_and_output) < 2)
        if not call.outermost:
            return
        # Only this hook gets keyword arguments, and only if the call did not raise.
        if any(kwargs_and_output[:-1]):
            self._roles.record_inputs(kwargs_and_output[:-1])
        if call.first:  # A lazy module has made its parameters by now.
            self._adopt(module, call.path, is_own=bool(self._paths.get(module)))

    def _after_optimizer_step(self, optimizer: Any) -> None:
        if not _is_being_compiled():
            self._roles.record_optimizer(optimizer)

    def _adopt(self, root: Any, root_path: bytes, is_own: bool) -> None:
        """Names a model's modules and records its tensors. `is_own`: the path is not a caller's."""
        modules = modules_of(root, root_path)
        if is_own:
            for path, module in [(root_path, root), *modules]:
                self._paths.set(module, path)
        else:  # Such as a slice of a Sequential, whose layers keep their paths.
            for module in [root, *(module for _, module in modules)]:
                self._paths.set(module, self._paths.get(module) or b"")
            modules = [(self._paths.get(module) or root_path, module) for _, module in modules]
        self._roles.record_model(modules)


def _has_weights(model: Any) -> bool:
    """A loss, a metric or a transform has none, and its calls are no steps."""
    waiting, seen = [model], {id(model)}
    while waiting:
        module = waiting.pop()
        if any(each is not None for each in private.parameters_of(module)):
            return True
        for _, child in private.children_of(module):
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                waiting.append(child)
    return False


def _is_called_by_module(call: FrameType) -> bool:
    """Whether the code that is calling a module's hooks is also further up the stack."""
    frame = call.f_back
    while frame is not None and frame.f_code is not call.f_code:
        frame = frame.f_back
    return frame is not None
