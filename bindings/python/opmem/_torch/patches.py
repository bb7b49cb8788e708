"""Changes to torch's Python code that `with_modules` needs beside its global hooks."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from torch.optim import Optimizer

from opmem._import_watch import ImportWatch

_EXPORT_MODULES = ("torch._dynamo.convert_frame", "torch._dynamo.functional_export")


class AfterOptimizerStep:
    """Stands in for the empty method that each step calls, and gives its callers the real one.

    Not a global hook: torch walks those with no copy, and a step raises if one comes or goes.
    """

    def __init__(self, action: Callable[[Any], None]) -> None:
        self._action = action
        self._method = Optimizer._optimizer_step_code

    def __get__(self, optimizer: Any, owner: type | None = None) -> Any:
        if optimizer is None:
            return self._method
        self._action(optimizer)
        return functools.partial(self._method, optimizer)

    def install(self) -> None:
        Optimizer._optimizer_step_code = self  # type: ignore[method-assign,assignment,unused-ignore]

    def remove(self) -> None:
        Optimizer._optimizer_step_code = self._method  # type: ignore[method-assign,unused-ignore]


def hide_from_export(hidden: Callable[[], AbstractContextManager[None]]) -> ImportWatch:
    """A strict export fails if it sees a global hook as it picks the function to trace.

    The wrappers stay, since torch copies the name as it is imported.
    """

    def wrap(name: str) -> None:
        module: Any = sys.modules.get(name)
        pick = getattr(module, "get_traced_fn", None)
        if pick is None or hasattr(pick, "opmem_hidden"):
            return

        @functools.wraps(pick)
        def pick_with_no_hooks(*args: Any, **kwargs: Any) -> Any:
            with hidden():
                return pick(*args, **kwargs)

        vars(pick_with_no_hooks)["opmem_hidden"] = True
        module.get_traced_fn = pick_with_no_hooks

    for name in _EXPORT_MODULES:
        wrap(name)
    return ImportWatch(_EXPORT_MODULES, wrap)
