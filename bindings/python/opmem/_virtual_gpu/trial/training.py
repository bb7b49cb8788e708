"""Steers a library's trainer, such as Lightning's. That library's file carries out the orders."""

from __future__ import annotations

import dataclasses
import itertools

from opmem._virtual_gpu import results
from opmem._virtual_gpu.trial.job import Job

_STEPS_BETWEEN = 2  # After an evaluation, a save or a cut, as they may leave memory in pieces.
_MOST_UNSEEN_STEPS = 30  # The trainer's, in which no optimizer stepped.
_MOST_TRAININGS = 8  # A search may start them without end.
_numbers = itertools.count(1)


@dataclasses.dataclass
class Orders:
    evaluate: bool = False
    save: bool = False
    end_epoch: bool = False
    end_training: bool = False


class Training:
    """One call of a trainer. `length` is in steps, and None if it is not known."""

    def __init__(self, job: Job, length: int | None, *, evaluates: bool, saves: bool) -> None:
        self.has_cut = False
        self._job, self._length = job, length
        self._evaluates, self._saves = evaluates, saves
        self._first_step = job.steps.count
        self._steps = self._skipped = self._wait_until = 0
        self._is_steered = job.is_steered and next(_numbers) <= _MOST_TRAININGS
        job.is_in_trainer = self._is_steered
        results.send(length=job.steps.count + job.skipped_steps + length if length else 0)

    def after_step(self, left_in_epoch: int | None, *, evaluates: bool, saves: bool) -> Orders:
        """`evaluates` and `saves` say what the trainer is about to do by itself."""
        job = self._job
        self._steps += 1
        self._evaluates &= not evaluates or self._steps == 1
        self._saves &= not saves or self._steps == 1
        if not self._is_steered:
            return Orders()
        if job.steps.count == self._first_step and self._steps >= _MOST_UNSEEN_STEPS:
            job.stop()
        if not job.is_steady() or job.steps.count - self._first_step < 2:
            return Orders()
        left = None if self._length is None else self._length - self._steps - self._skipped
        if self._evaluates or self._saves:
            return self._bring_forward()
        if self._steps < self._wait_until or not job.is_out_of_time() or left in (0, 1):
            return Orders()
        if not self.has_cut and left_in_epoch and (left is None or left > left_in_epoch):
            self._cut(left_in_epoch)
            return Orders(end_epoch=True)
        self._cut(left)
        return Orders(end_training=True)

    def end(self) -> None:
        self._job.is_in_trainer = False
        results.send(length=0)

    def _bring_forward(self) -> Orders:
        orders = Orders(evaluate=self._evaluates, save=self._saves)
        results.send(brought_forward=["evaluation"] * orders.evaluate + ["save"] * orders.save)
        self._evaluates = self._saves = False
        self._wait_until = self._steps + _STEPS_BETWEEN
        return orders

    def _cut(self, steps: int | None) -> None:
        self._job.cut(steps)
        self.has_cut = True
        self._skipped += steps or 0
        self._wait_until = self._steps + _STEPS_BETWEEN
