"""Every use of PyTorch's private Python API. Written against PyTorch 2.7 and 2.16."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

import torch
import torch.autograd.profiler
import torch.autograd.profiler_legacy
from torch.nn.modules import module as torch_modules
from torch.optim import Optimizer

Attribute = tuple[Any, str]  # A module or a class, and a name in it.

EXPORT_MODULES = ("torch._dynamo.convert_frame", "torch._dynamo.functional_export")
COMPILER_MODULE = "torch._dynamo.convert_frame"
# An empty method that each optimizer step calls at its end.
OPTIMIZER_STEP_END: Attribute = (Optimizer, "_optimizer_step_code")
# What torch.compile asks before it warns that global hooks fire twice. torch 2.7 has none.
GLOBAL_HOOK_CHECK: Attribute = (torch_modules, "_has_any_global_hook")
# The classes that have the methods written in C, and the descriptors that give the address of an
# instance's TensorImpl or StorageImpl.
TENSOR_CLASS, STORAGE_CLASS = torch._C.TensorBase, torch._C.StorageBase
TENSOR_ADDRESS, STORAGE_ADDRESS = TENSOR_CLASS._cdata, STORAGE_CLASS._cdata
# The classes of autograd's nodes, by name; and those that `_core.walk_torch` takes.
NODE_CLASSES = vars(torch._C._functions)
WALKED_CLASSES = (
    TENSOR_CLASS,
    STORAGE_CLASS,
    torch._C._FunctionBase,
    torch.nn.Module,
    NODE_CLASSES["AddBackward0"],
)
STORAGE_READERS = ("data_ptr", "_write_file")


def _profiler_functions(*names: str) -> list[Attribute]:
    modules = (torch.autograd, torch.autograd.profiler, torch.autograd.profiler_legacy)
    return [(module, name) for module in modules for name in names]


PROFILER_STARTS = _profiler_functions("_enable_profiler", "_enable_profiler_legacy")
PROFILER_STOPS = _profiler_functions("_disable_profiler", "_disable_profiler_legacy")


def export_function_pickers() -> list[Attribute]:
    """Where a strict export picks the function to trace, in the modules imported so far."""
    return [(sys.modules[name], "get_traced_fn") for name in EXPORT_MODULES if name in sys.modules]


def call_once_cuda_has_started(action: Callable[[], None]) -> None:
    torch.cuda._lazy_call(action)


def forward_hook_entries(
    before: Callable[..., None], after: Callable[..., None]
) -> list[tuple[dict[int, Any], Any]]:
    """Tables, and the entry in each that makes the hooks global. `after` runs even on an error."""
    return [
        (torch_modules._global_forward_hooks_with_kwargs, True),
        (torch_modules._global_forward_hooks_always_called, True),
        (torch_modules._global_forward_hooks, after),
        (torch_modules._global_forward_pre_hooks, before),
    ]


def has_other_global_hook() -> bool:
    """Whether there is a global module hook beside our pair."""
    return bool(
        len(torch_modules._global_forward_pre_hooks) > 1
        or len(torch_modules._global_forward_hooks) > 1
        or torch_modules._global_backward_pre_hooks
        or torch_modules._global_backward_hooks
    )


def keep_from_compiler(*functions: Any) -> None:
    """torch.compile would compile these whenever eager code calls them inside a compiled call."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    for function in functions:
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def call_after_each_compilation(hook: Callable[[Any, Any], None]) -> bool:
    """It gets a function's code and the compiled code. False until COMPILER_MODULE is imported."""
    register = getattr(sys.modules.get(COMPILER_MODULE), "register_bytecode_hook", None)
    return register is not None and register(hook) is not None


def is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() >= 0)


# Inside it, tensor subclasses and modes do not see what we ask of a tensor.
without_overrides: Callable[[], AbstractContextManager[None]] = torch._C.DisableTorchFunction


def children_of(module: Any) -> list[tuple[Any, Any]]:
    """Names and submodules, some of them None. The module may be only half made."""
    children = object.__getattribute__(module, "__dict__").get("_modules")
    return list(children.items()) if children else []


def parameters_of(module: Any) -> Iterable[Any]:
    return module._parameters.values()  # type: ignore[no-any-return]


def buffers_of(module: Any) -> Iterable[Any]:
    return module._buffers.values()  # type: ignore[no-any-return]


def unwrapped(module: Any) -> Any:
    """The user's model inside torch.compile's and DDP's wrappers."""
    while type(module).__name__ in ("OptimizedModule", "DistributedDataParallel"):
        children = dict(children_of(module))
        inner = children.get("_orig_mod", children.get("module"))
        if inner is None:
            break
        module = inner
    return module


def parts_of(tensor: Any) -> list[Any] | None:
    """The tensors inside a wrapper such as a DTensor. None for any other tensor."""
    if not hasattr(tensor, "__tensor_flatten__"):
        return None
    return [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
