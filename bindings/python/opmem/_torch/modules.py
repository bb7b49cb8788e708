"""Follows nn.Module calls and optimizer steps, to give blocks their module and role."""

from __future__ import annotations

import functools
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.modules import module as torch_modules
from torch.optim.optimizer import _global_optimizer_post_hooks
from torch.utils.hooks import RemovableHandle

from opmem import _core
from opmem._torch.roles import Roles

_is_being_compiled = torch.compiler.is_dynamo_compiling


class _Calls(threading.local):
    def __init__(self) -> None:
        self.open: list[tuple[int, bytes]] = []  # Each running module's id and path.


class ModuleWatch:
    """The global hooks, which all profiles with `with_modules` share.

    torch.compile guards on each hook and on its key. Hooks registered afresh for every profile
    would recompile the model each time, so the same ones go back in under the same key.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._forget()
        self._key = RemovableHandle(OrderedDict()).id  # One that torch gives to no other hook.
        self._entries = [
            (torch_modules._global_forward_pre_hooks, self._before_forward),
            (torch_modules._global_forward_hooks, self._after_forward),
            (torch_modules._global_forward_hooks_with_kwargs, True),
            (torch_modules._global_forward_hooks_always_called, True),
            (_global_optimizer_post_hooks, self._after_optimizer_step),
        ]
        # torch 2.7 has no such function.
        self._has_any_global_hook = getattr(torch_modules, "_has_any_global_hook", None)
        _keep_from_compiler(self._before_forward, self._after_forward, self._after_optimizer_step)

    def _forget(self) -> None:
        self._calls = _Calls()
        self._roles = Roles()
        # By id, since a module may be unhashable. The weak reference removes a dead one's entry.
        self._paths: dict[int, tuple[bytes, weakref.ref[Any]]] = {}

    def join(self) -> Callable[[], None]:
        """Returns the function that leaves."""
        with self._lock:
            self._roles.look_for_optimizers()
            self._users += 1
            for hooks, entry in self._entries:
                hooks[self._key] = entry
            # torch.compile warns that global hooks fire twice, which ours allow for.
            if self._has_any_global_hook is not None:
                torch_modules._has_any_global_hook = _has_other_global_hook
        return self._leave

    def _leave(self) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                for hooks, _ in self._entries:
                    hooks.pop(self._key, None)
                if self._has_any_global_hook is not None:
                    torch_modules._has_any_global_hook = self._has_any_global_hook
                self._forget()
                _core.set_module(b"")

    def _before_forward(self, module: Any, args: tuple[Any, ...]) -> None:
        if _is_being_compiled():
            return
        open_calls = self._calls.open
        path = self._paths.get(id(module), (b"",))[0]
        # A known submodule with no caller keeps its path: a checkpoint is being recomputed.
        if not path or not (open_calls or b"." in path):
            if not open_calls:
                self._roles.record_inputs(args)
            path = self._adopt(module, open_calls[-1][1] + b"." if open_calls else b"")
        open_calls.append((id(module), path))
        _core.set_module(path)

    def _after_forward(self, module: Any, args: Any, *kwargs_and_output: Any) -> None:
        if _is_being_compiled():
            return
        open_calls = self._calls.open
        # Calls above this one were left by an interrupt, for which torch runs no hook.
        depth, key = len(open_calls) - 1, id(module)
        while depth >= 0 and open_calls[depth][0] != key:
            depth -= 1
        if depth < 0:
            return
        path = open_calls[depth][1]
        del open_calls[depth:]
        _core.set_module(open_calls[-1][1] if open_calls else b"")
        # Only this hook gets keyword arguments, and only if the call did not raise.
        if not open_calls and b"." not in path and any(kwargs_and_output[:-1]):
            self._roles.record_inputs(kwargs_and_output[:-1])

    def _after_optimizer_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if not _is_being_compiled():
            self._roles.record_optimizer(optimizer)

    def _adopt(self, root: Any, prefix: bytes) -> bytes:
        """Names a model's modules and records its tensors. Returns its own path."""
        model = _unwrapped(root)
        root_path = prefix + _encoded(type(model).__name__)
        modules = _modules_of(model, root_path)
        for path, module in [(root_path, root), *modules]:
            if self._paths.get(id(module), (b"",))[0] != path:
                self._remember(module, path)
        self._roles.record_model(modules)
        return root_path

    def _remember(self, module: Any, path: bytes) -> None:
        key, paths = id(module), self._paths
        paths[key] = (path, weakref.ref(module, functools.partial(paths.pop, key)))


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
