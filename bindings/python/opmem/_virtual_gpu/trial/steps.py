"""Counts the training loop's steps, and tells when a new stage of training begins."""

from __future__ import annotations

import dataclasses
import functools
import weakref
from collections.abc import Callable
from typing import Any

from opmem import _core
from opmem._virtual_gpu import guesses, results

# How many times its steps one optimizer may take while another lags, as a GAN's critic does.
_PATIENCE = 10
_MOST_KINDS = 32


@dataclasses.dataclass
class _Optimizer:
    made_at: str
    steps_before: int
    steps: int = 0
    # Whether none before it came from the same line with as many weights. None until a step ends.
    is_new_kind: bool | None = None


class Steps:
    """A step ends when an optimizer steps for the second time, so a GAN's two updates are one."""

    def __init__(self, on_step: Callable[[], None]) -> None:
        self.count = 0
        self.stage = 0  # Rises with each new kind of optimizer, as for a second model.
        self.stage_start = 0
        self.optimizers_made = 0
        self.latest_made_after = 0  # This many steps.
        self._on_step = on_step
        self._optimizers: weakref.WeakKeyDictionary[Any, _Optimizer] = weakref.WeakKeyDictionary()
        self._kinds: set[tuple[str, int]] = set()
        self._stepping: list[Any] = []  # A step may call its base class's, or another optimizer's.
        self._stepped: set[int] = set()  # The ids of those that have had their turn in this step.
        self._count_marks()

    def fewest(self) -> int:
        """Of the optimizers that have stepped. This is what `--steps` counts."""
        counts = [each.steps for each in self._optimizers.values() if each.steps]
        return min(counts, default=self.count)

    def have_all_taken(self, wanted: int) -> bool:
        counts = [each.steps for each in self._optimizers.values()] or [self.count]
        return min(counts) >= wanted or max(counts) >= _PATIENCE * wanted

    def has_stage_taken(self, wanted: int) -> bool:
        return self.count - self.stage_start >= wanted and all(
            each.steps >= wanted or self.count - each.steps_before >= _PATIENCE * wanted
            for each in self._optimizers.values()
            if each.is_new_kind
        )

    def generation(self) -> int:
        """Rises with each of the first optimizers."""
        return min(self.optimizers_made, _MOST_KINDS)

    def idle_optimizer(self) -> str:
        return next((each.made_at for each in self._optimizers.values() if not each.steps), "")

    def _count_marks(self) -> None:
        """opmem.step() counts in a program with no optimizer."""
        real = _core.step

        def step() -> None:
            real()
            if not self._optimizers:
                self.count += 1
                self._on_step()

        _core.step = step

    def counted(self, real: Callable[..., Any]) -> Callable[..., Any]:
        """A method whose call is one step of its object, whatever optimizers step inside it."""
        import torch

        enter, leave = map(torch._disable_dynamo, (Steps._enter, Steps._leave))

        @functools.wraps(real)
        def step(*arguments: Any, **named: Any) -> Any:
            enter(self, arguments[0])
            is_done = False
            try:
                result = real(*arguments, **named)
                is_done = True
                return result
            finally:
                leave(self, arguments[0], is_done)

        return step

    def count_optimizers(self, torch: Any) -> None:
        """Not by a hook of torch's: those run before the profile has seen the step end."""
        optimizer = torch.optim.Optimizer
        add_hooks, announce = optimizer.profile_hook_step, optimizer._patch_step_function
        add = torch._disable_dynamo(Steps._add)

        @functools.wraps(announce)
        def made(instance: Any) -> None:
            announce(instance)
            add(self, instance)

        optimizer.profile_hook_step = staticmethod(lambda step: self.counted(add_hooks(step)))
        optimizer._patch_step_function = made

    def _add(self, optimizer: Any) -> None:
        if optimizer in self._optimizers:
            return
        self._optimizers[optimizer] = _Optimizer(guesses.place(), self.count)
        self._stepped.clear()
        self.optimizers_made += 1
        self.latest_made_after = self.count
        if self.optimizers_made == 1:
            results.send(has_optimizer=True)

    def _enter(self, optimizer: Any) -> None:
        self._add(optimizer)
        self._stepping.append(optimizer)

    def _leave(self, optimizer: Any, is_done: bool) -> None:
        self._stepping.remove(optimizer)
        if not is_done or optimizer in self._stepping:
            return
        self._optimizers[optimizer].steps += 1
        if self._stepping:
            return
        self._find_new_stage()
        if not self._stepped or id(optimizer) in self._stepped:
            self._stepped.clear()
            self.count += 1
        self._stepped.add(id(optimizer))
        self._on_step()

    def _find_new_stage(self) -> None:
        known = len(self._kinds)
        for optimizer, each in list(self._optimizers.items()):
            if each.is_new_kind is None:
                groups = vars(optimizer).get("param_groups", ())
                kind = each.made_at, sum(p.numel() for group in groups for p in group["params"])
                each.is_new_kind = kind not in self._kinds and len(self._kinds) < _MOST_KINDS
                if each.is_new_kind:
                    self._kinds.add(kind)
        if len(self._kinds) > known:
            self.stage += 1
            self.stage_start = self.count
