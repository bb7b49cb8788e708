"""Under `opmem fit`: ends the run once every optimizer has taken its steps."""

from __future__ import annotations

import dataclasses
import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

from opmem import _core
from opmem._virtual_gpu import ending, guesses, results
from opmem._virtual_gpu.request import request

# How many times its steps one optimizer may take while another lags, as a GAN's critic does.
_PATIENCE = 10
_LEAST_GROWTH = 64 << 10  # Bytes a step, as in fit_text.cpp.


@dataclasses.dataclass
class _Progress:
    made_at: str
    steps: int = 0


def _allocated() -> int:
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return 0
    if torch.cuda.get_allocator_backend() != "native":
        return 0  # Another allocator may have no statistics.
    return sum(map(torch.cuda.memory_allocated, range(torch.cuda.device_count())))


class Steps:
    def __init__(self) -> None:
        self._wanted = request.steps
        self._most = request.most_steps
        self._held: dict[int, int] = {}  # Bytes at the end of each step.
        self._optimizers: weakref.WeakKeyDictionary[Any, _Progress] = weakref.WeakKeyDictionary()
        self._stepping: list[Any] = []  # A step may call its base class's, or another optimizer's.
        self._marks = 0

    def count_marks(self) -> None:
        """opmem.step() counts in a program with no optimizer."""
        real = _core.step

        def step() -> None:
            real()
            if not self._optimizers:
                self._marks += 1
                self._reach(self._marks, self._marks >= self._wanted)

        _core.step = step

    def count_optimizers(self, torch: Any) -> None:
        """Not by a hook of torch's: those run before the profile has seen the step end."""
        optimizer = torch.optim.Optimizer
        add_hooks, announce = optimizer.profile_hook_step, optimizer._patch_step_function
        add, enter, leave = map(torch._disable_dynamo, (Steps._add, Steps._enter, Steps._leave))

        def counted(unhooked: Callable[..., Any]) -> Callable[..., Any]:
            real = add_hooks(unhooked)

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

        @functools.wraps(announce)
        def made(instance: Any) -> None:
            announce(instance)
            add(self, instance)

        optimizer.profile_hook_step = staticmethod(counted)
        optimizer._patch_step_function = made

    def _add(self, optimizer: Any) -> None:
        if optimizer not in self._optimizers:
            self._optimizers[optimizer] = _Progress(guesses.place())
            results.send(optimizers=len(self._optimizers))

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
        everyone = list(self._optimizers.values())
        counts = [each.steps for each in everyone]
        has_waited = max(counts) >= _PATIENCE * self._wanted
        results.send(idle_optimizer=next((each.made_at for each in everyone if not each.steps), ""))
        self._reach(min(filter(None, counts)), min(counts) >= self._wanted or has_waited)

    def _reach(self, steps: int, is_enough: bool) -> None:
        results.send(steps=steps)
        if steps not in self._held and self._wanted < self._most:
            self._held[steps] = _allocated()
        if is_enough and not self._is_growing(steps):
            ending.end_process(guesses.place(), status=0, reason="steps")

    def _is_growing(self, steps: int) -> bool:
        """Further steps tell a leak from a longer batch."""
        if not self._wanted <= steps < self._most or steps - 1 not in self._held:
            return False
        return self._held[steps] - self._held[steps - 1] >= _LEAST_GROWTH
