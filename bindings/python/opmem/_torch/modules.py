"""Follows nn.Module calls and optimizer steps, to give blocks their module and role."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch.nn.modules import module as torch_modules
from torch.optim.optimizer import register_optimizer_step_post_hook

from opmem import _core
from opmem._torch.roles import Roles

_is_being_compiled = torch.compiler.is_dynamo_compiling


class _Calls(threading.local):
    def __init__(self) -> None:
        self.open: list[tuple[int, str]] = []  # Each running module's id and path.


class ModuleWatch:
    """The global hooks, which all profiles with `with_modules` share."""

    _current: ClassVar[ModuleWatch | None] = None
    _lock = threading.Lock()

    @classmethod
    def join(cls) -> Callable[[], None]:
        """Returns the function that leaves."""
        with cls._lock:
            watch = cls._current = cls._current or ModuleWatch()
            watch._users += 1
            watch._roles.look_for_optimizers()
        return watch._leave

    def __init__(self) -> None:
        self._users = 0
        self._calls = _Calls()
        self._roles = Roles()
        # By id, since a module may be unhashable. The weak reference removes a dead one's entry.
        self._paths: dict[int, tuple[str, weakref.ref[Any]]] = {}
        _keep_from_compiler(self._before_forward, self._after_forward, self._after_optimizer_step)
        self._hooks = [
            torch_modules.register_module_forward_pre_hook(self._before_forward),
            torch_modules.register_module_forward_hook(
                self._after_forward, with_kwargs=True, always_call=True
            ),
            register_optimizer_step_post_hook(self._after_optimizer_step),
        ]
        # torch.compile warns that global hooks fire twice, which ours allow for.
        self._has_any_global_hook = getattr(torch_modules, "_has_any_global_hook", None)
        torch_modules._has_any_global_hook = _has_other_global_hook

    def _leave(self) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                for hook in self._hooks:
                    hook.remove()
                # torch's handle leaves this entry, which then counts as a global hook.
                torch_modules._global_forward_hooks_with_kwargs.pop(self._hooks[1].id, None)
                torch_modules._has_any_global_hook = self._has_any_global_hook
                ModuleWatch._current = None
                _core.set_module("")

    def _before_forward(self, module: Any, args: tuple[Any, ...]) -> None:
        if _is_being_compiled():
            return
        open_calls = self._calls.open
        path = self._paths.get(id(module), ("",))[0]
        # A known submodule with no caller keeps its path: a checkpoint is being recomputed.
        if not path or not (open_calls or "." in path):
            if not open_calls:
                self._roles.record_inputs(args)
            path = self._adopt(module, f"{open_calls[-1][1]}." if open_calls else "")
        open_calls.append((id(module), path))
        _core.set_module(path)

    def _after_forward(self, module: Any, args: Any, *kwargs_and_output: Any) -> None:
        if _is_being_compiled():
            return
        open_calls = self._calls.open
        # Calls above this one were left by an interrupt, for which torch runs no hook.
        for depth in reversed(range(len(open_calls))):
            key, path = open_calls[depth]
            if key == id(module):
                del open_calls[depth:]
                _core.set_module(open_calls[-1][1] if open_calls else "")
                # Only this hook gets keyword arguments, and only if the call did not raise.
                if not open_calls and "." not in path:
                    self._roles.record_inputs(kwargs_and_output[:-1])
                return

    def _after_optimizer_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if not _is_being_compiled():
            self._roles.record_optimizer(optimizer)

    def _adopt(self, root: Any, prefix: str) -> str:
        """Names a model's modules and records its tensors. Returns its own path."""
        model = _unwrapped(root)
        root_path = prefix + type(model).__name__
        modules = list(torch.nn.Module.named_modules(model, prefix=root_path))
        for path, module in [(root_path, root), *modules]:
            if self._paths.get(id(module), ("",))[0] != path:
                self._remember(module, path)
        self._roles.record_model(modules)
        return root_path

    def _remember(self, module: Any, path: str) -> None:
        key, paths = id(module), self._paths
        paths[key] = (path, weakref.ref(module, lambda _: paths.pop(key, None)))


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
