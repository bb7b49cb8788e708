"""Gives torch's own profilers the thread-local slot that they need, and that we occupy."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.autograd.profiler
import torch.autograd.profiler_legacy

_STARTS = ("_enable_profiler", "_enable_profiler_legacy")
_STOPS = ("_disable_profiler", "_disable_profiler_legacy")


def _wrap(function: Callable[..., Any], adapter: ctypes.PyDLL) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if function.__name__ in _STARTS:
            adapter.opmem_torch_step_aside()
        try:
            return function(*args, **kwargs)
        finally:
            adapter.opmem_torch_step_back()  # Does nothing while the slot is theirs.

    return call


def make_way_for_torch_profiler(adapter: ctypes.PyDLL) -> None:
    """The wrappers stay: a profile stopped from another thread leaves us in the slot."""
    for module in (torch.autograd, torch.autograd.profiler, torch.autograd.profiler_legacy):
        for name in _STARTS + _STOPS:
            if hasattr(module, name):
                setattr(module, name, _wrap(getattr(module, name), adapter))
