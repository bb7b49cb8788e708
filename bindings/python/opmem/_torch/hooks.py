"""Gets torch to call us around each module call, and after each optimizer step."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from torch.utils.hooks import RemovableHandle

from opmem._import_watch import ImportWatch
from opmem._torch import private
from opmem._torch.patches import Replacements, SharedPatch


class _AfterOptimizerStep:
    """Stands in for the empty method that each step calls, and gives its callers the real one.

    Not a global hook: torch walks those with no copy, and a step raises if one comes or goes.
    """

    def __init__(self, action: Callable[[Any], None], method: Callable[..., None]) -> None:
        self._action = action
        self._method = method

    def __get__(self, optimizer: Any, owner: type | None = None) -> Any:
        if optimizer is None:
            return self._method
        self._action(optimizer)
        return functools.partial(self._method, optimizer)


class GlobalHooks(SharedPatch):
    """torch.compile guards on each hook and on its key. Hooks registered afresh for every profile
    would recompile the model each time, so the same ones go back in under the same key.
    """

    def __init__(
        self,
        before_forward: Callable[..., None],
        after_forward: Callable[..., None],
        after_step: Callable[[Any], None],
    ) -> None:
        super().__init__()
        self._key = RemovableHandle(OrderedDict()).id  # One that torch gives to no other hook.
        self._entries = private.forward_hook_entries(before_forward, after_forward)
        self._after_step = functools.partial(_AfterOptimizerStep, after_step)
        self._replacements = Replacements()
        self._imports: ImportWatch | None = None
        private.keep_from_compiler(
            before_forward, after_forward, after_step, _AfterOptimizerStep.__get__
        )

    def _install(self) -> None:
        self._add_hooks()
        self._hide_from_export()
        self._imports = self._imports or ImportWatch(private.EXPORT_MODULES, self._hide_from_export)

    def _remove(self) -> None:
        if self._imports is not None:
            self._imports.close()
        self._imports = None
        for attribute in private.export_function_pickers():
            self._replacements.restore(attribute)
        self._remove_hooks()

    def _add_hooks(self) -> None:
        for hooks, entry in self._entries:
            hooks[self._key] = entry
        self._replacements.replace(private.OPTIMIZER_STEP_END, self._after_step)
        # torch.compile warns that global hooks fire twice, which ours allow for.
        self._replacements.replace(
            private.GLOBAL_HOOK_CHECK, lambda _: private.has_other_global_hook
        )

    def _remove_hooks(self) -> None:
        for hooks, _ in reversed(self._entries):
            hooks.pop(self._key, None)
        self._replacements.restore(private.OPTIMIZER_STEP_END)
        self._replacements.restore(private.GLOBAL_HOOK_CHECK)

    def _hide_from_export(self, _imported: str = "") -> None:
        """A strict export fails if it sees a global hook as it picks the function to trace."""
        with self._lock:
            for attribute in private.export_function_pickers() if self._users else ():
                self._replacements.replace(attribute, self._without_hooks)

    def _without_hooks(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with self._lock:
                self._remove_hooks()
                try:
                    return function(*args, **kwargs)
                finally:
                    if self._users:
                        self._add_hooks()

        return call
