"""Follows nn.Module calls and optimizer steps, to give blocks their module and role."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.nn.modules import module as torch_modules
from torch.utils.hooks import RemovableHandle

from opmem import _core
from opmem._torch.patches import AfterOptimizerStep, hide_from_export
from opmem._torch.roles import Roles

_is_being_compiled = torch.compiler.is_dynamo_compiling


class _Call(NamedTuple):
    module: int  # Its id.
    path: bytes
    joins: int  # A profile that has joined since did not see this call begin.
    outermost: bool
    first: bool


class _Calls(threading.local):
    def __init__(self) -> None:
        self.open: list[_Call] = []


class ModuleWatch:
    """The global hooks, which all profiles with `with_modules` share.

    torch.compile guards on each hook and on its key. Hooks registered afresh for every profile
    would recompile the model each time, so the same ones go back in under the same key.
    """

    def __init__(self) -> None:
        self._renew_lock()
        os.register_at_fork(after_in_child=self._renew_lock)  # The thread that held it is gone.
        self._users = 0
        self._joins = 0
        self._forget()
        self._key = RemovableHandle(OrderedDict()).id  # One that torch gives to no other hook.
        self._entries = [
            (torch_modules._global_forward_hooks_with_kwargs, True),
            (torch_modules._global_forward_hooks_always_called, True),
            (torch_modules._global_forward_hooks, self._after_forward),
            (torch_modules._global_forward_pre_hooks, self._before_forward),
        ]
        self._after_step = AfterOptimizerStep(self._after_optimizer_step)
        # torch 2.7 has no such function.
        self._has_any_global_hook = getattr(torch_modules, "_has_any_global_hook", None)
        _keep_from_compiler(
            self._before_forward,
            self._after_forward,
            self._after_optimizer_step,
            AfterOptimizerStep.__get__,
        )

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()  # A collection may close a generator that is in a profile.

    def _forget(self) -> None:
        self._calls = _Calls()
        self._roles = Roles()
        # By id, since a module may be unhashable. The weak reference removes a dead one's entry.
        self._paths: dict[int, tuple[bytes, weakref.ref[Any]]] = {}

    def join(self) -> Callable[[], None]:
        """Returns the function that leaves."""
        with self._lock:
            self._users += 1
            self._roles.look_for_optimizers()
            self._joins += 1
            self._install()
        imports = hide_from_export(self._hidden)

        def leave() -> None:
            imports.close()
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._remove()
                    self._forget()
                    _core.forget_modules()

        return leave

    def _install(self) -> None:
        for hooks, entry in self._entries:
            hooks[self._key] = entry
        self._after_step.install()
        # torch.compile warns that global hooks fire twice, which ours allow for.
        if self._has_any_global_hook is not None:
            torch_modules._has_any_global_hook = _has_other_global_hook

    def _remove(self) -> None:
        for hooks, _ in reversed(self._entries):
            hooks.pop(self._key, None)
        self._after_step.remove()
        if self._has_any_global_hook is not None:
            torch_modules._has_any_global_hook = self._has_any_global_hook

    @contextlib.contextmanager
    def _hidden(self) -> Iterator[None]:
        with self._lock:
            if self._users > 0:
                self._remove()
            try:
                yield
            finally:
                if self._users > 0:
                    self._install()

    def _before_forward(self, module: Any, args: tuple[Any, ...]) -> None:
        if _is_being_compiled() or self._users == 0:
            return
        open_calls, joins = self._calls.open, self._joins
        known = path = self._paths.get(id(module), (b"",))[0]
        if open_calls and b"." not in path and not _is_called_by_module(sys._getframe(1)):
            open_calls.clear()  # An interrupt left them, for which torch runs no hook.
        if open_calls:
            outermost = open_calls[-1].joins != joins
        else:  # In backward, a known submodule is a checkpoint that is being recomputed.
            outermost = b"." not in path or torch._C._current_graph_task_id() < 0
        if not path or not (open_calls or b"." in path):
            prefix = open_calls[-1].path + b"." if open_calls else b""
            path = prefix + _encoded(type(_unwrapped(module)).__name__)
        if outermost:
            self._roles.record_inputs(args)
        if outermost or not known:
            self._adopt(module, path)
        open_calls.append(_Call(id(module), path, joins, outermost, not known))
        _core.set_module(path)

    def _after_forward(self, module: Any, args: Any, *kwargs_and_output: Any) -> None:
        if _is_being_compiled():
            return
        open_calls = self._calls.open
        # Calls above this one were left by an interrupt.
        depth, key = len(open_calls) - 1, id(module)
        while depth >= 0 and open_calls[depth].module != key:
            depth -= 1
        if depth < 0:
            return
        call = open_calls[depth]
        del open_calls[depth:]
        _core.set_module(open_calls[-1].path if open_calls else b"")
        if not call.outermost:
            return
        # Only this hook gets keyword arguments, and only if the call did not raise.
        if any(kwargs_and_output[:-1]):
            self._roles.record_inputs(kwargs_and_output[:-1])
        if call.first:  # A lazy module has made its parameters by now.
            self._adopt(module, call.path)

    def _after_optimizer_step(self, optimizer: Any) -> None:
        if not _is_being_compiled():
            self._roles.record_optimizer(optimizer)

    def _adopt(self, root: Any, root_path: bytes) -> None:
        """Names a model's modules and records its tensors."""
        modules = _modules_of(_unwrapped(root), root_path)
        for path, module in [(root_path, root), *modules]:
            if self._paths.get(id(module), (b"",))[0] != path:
                self._remember(module, path)
        self._roles.record_model(modules)

    def _remember(self, module: Any, path: bytes) -> None:
        key, paths = id(module), self._paths
        paths[key] = (path, weakref.ref(module, functools.partial(paths.pop, key)))


def _is_called_by_module(call: FrameType) -> bool:
    """Whether the code that is calling a module's hooks is also further up the stack."""
    frame = call.f_back
    while frame is not None and frame.f_code is not call.f_code:
        frame = frame.f_back
    return frame is not None


def _encoded(name: str) -> bytes:
    return name.encode(errors="backslashreplace")


def _modules_of(model: Any, root_path: bytes) -> list[tuple[bytes, Any]]:
    """As `named_modules`, which would hash each module and run the program's overrides."""
    found: dict[int, tuple[bytes, Any]] = {}
    pending = [(root_path, model)]
    while pending:
        path, module = entry = pending.pop()
        if module is None or id(module) in found:
            continue
        found[id(module)] = entry
        if children := getattr(module, "_modules", None):
            for name, child in list(children.items())[::-1]:
                pending.append((path + b"." + _encoded(str(name)), child))
    return list(found.values())


def _unwrapped(module: Any) -> Any:
    """The user's model inside torch.compile's and DDP's wrappers."""
    while type(module).__name__ in ("OptimizedModule", "DistributedDataParallel"):
        inner = module._modules.get("_orig_mod", module._modules.get("module"))
        if inner is None:
            break
        module = inner
    return module


def _keep_from_compiler(*functions: Any) -> None:
    """torch.compile would compile these whenever eager code calls them inside a compiled call."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    for function in functions:
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def _has_other_global_hook() -> bool:
    return bool(
        len(torch_modules._global_forward_pre_hooks) > 1
        or len(torch_modules._global_forward_hooks) > 1
        or torch_modules._global_backward_pre_hooks
        or torch_modules._global_backward_hooks
    )
