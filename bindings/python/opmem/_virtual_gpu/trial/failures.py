"""Ends the run when an out-of-memory error reaches Python, unless the program will try again.

One that torch catches by itself, as when cuDNN tries a smaller workspace, never gets that far.
"""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

from opmem._virtual_gpu import ending, guesses, libraries, results
from opmem._virtual_gpu.trial import handlers
from opmem._virtual_gpu.trial.job import STEADY_STEPS, Job

_PHASES = {
    ("torch.serialization", "save"): "save",
    ("torch.nn.modules.module", "state_dict"): "save",
}
_MOST_RETRIES = 200


class _Failures:
    def __init__(self, job: Job, torch: Any) -> None:
        self._job, self._torch = job, torch
        self._steps: list[int] = []  # Those completed at each failure that was retried.
        self._optimizers = 0  # How many had been made by the latest.
        self._retries = 0
        self._handler = ""
        self._is_in_training = False  # Of the latest. An evaluation that retries needs no steps.
        ending.before_exit(self._judge_recovery)

    def add(self, frames: list[FrameType]) -> None:
        steps = self._job.steps
        handler = next(filter(None, map(handlers.around, frames)), None)
        phase = self._phase(frames)
        results.send(failed_in=phase)
        if phase == "evaluation":
            results.send(batches=self._job.evaluated_batches)
        if steps.optimizers_made != self._optimizers:  # The training began again.
            self._optimizers, self._steps = steps.optimizers_made, []
        has_relapsed = bool(self._steps) and steps.count - self._steps[0] >= STEADY_STEPS
        self._retries += 1
        if not (handler and handler.retries) or has_relapsed or self._retries > _MOST_RETRIES:
            ending.end_process(handler.line if handler else "", status=0, reason="memory")
        self._steps.append(steps.count)
        self._handler, self._is_in_training = handler.line, phase in ("step", "largest_batch")
        self._job.least_steps = max(self._job.least_steps, steps.count + 2 * STEADY_STEPS)
        results.send(retried_at=handler.line, retried_after=steps.count)

    def _judge_recovery(self) -> None:
        """A training that ends too soon after a retry has not shown that it recovered."""
        steps = self._job.steps
        if self._is_in_training and steps.optimizers_made > 0:
            wanted = min(max(steps.count - self._steps[0], 1), STEADY_STEPS)
            if steps.count - self._steps[-1] < wanted:
                ending.set_stop(self._handler, "memory")

    def _phase(self, frames: list[FrameType]) -> str:
        phases = _PHASES.copy()
        for more in libraries.each("PHASES"):
            phases.update(more)
        for frame in reversed(frames):
            if phase := phases.get((guesses.module_of(frame), frame.f_code.co_name)):
                return phase
        epochs, torch = self._job.open_epochs(), self._torch
        is_updating = any(guesses.module_of(each).startswith("torch.optim") for each in frames)
        # An autograd.Function's forward turns gradients off too, in both modes.
        is_in_function = (
            not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
        )
        if self._job.steps.count and not (torch.is_grad_enabled() or is_updating or is_in_function):
            return "no_grad"
        is_largest = any(
            each.has_drawn_largest and each.awaits_largest_batch(self._job.steps.count)
            for each in epochs
        )
        return "largest_batch" if is_largest or self._job.has_largest_samples else "step"


def watch(job: Job, torch: Any) -> None:
    failures = _Failures(job, torch)

    # Python makes the exception's object before it runs any handler.
    def made(error: BaseException, *arguments: Any) -> None:
        # Inductor raises this for a kernel that needs too much shared memory, and tries another.
        if not (arguments and str(arguments[0]).startswith("out of resource")):
            failures.add(list(guesses.frames_from(sys._getframe().f_back)))

    torch.cuda.OutOfMemoryError.__init__ = made
