"""Steers a library's trainer, such as Lightning's. That library's file carries out the orders."""

from __future__ import annotations

import dataclasses
import re
import time
from collections.abc import Sequence

from opmem._virtual_gpu import results
from opmem._virtual_gpu.request import request
from opmem._virtual_gpu.trial import source, unreached
from opmem._virtual_gpu.trial.job import EXTRA_SHARE, STEADY_STEPS, Job, allocator_figure
from opmem._virtual_gpu.trial.schedules.counters import Counter

_FEWEST_STEPS_CUT = 4
_SHARE_SAVED = 1 / 2  # Of the job's time, as no evaluation or save has to be waited for.
_MOST_UNSEEN_STEPS = 30  # The trainer's, in which no optimizer stepped.
_MOST_TRAININGS = 8  # That run to their end. A search may start them for ever.
_ROOMY_SHARE = 0.9  # Of the card. Below it, how an evaluation left the cache decides nothing.
_FOLLOWS_EPOCHS = re.compile(r".*epoch(_begin|_end)?|__iter__", re.IGNORECASE)


@dataclasses.dataclass
class Position:
    """Where a trainer is after a step. None stands for unknown."""

    steps_left_in_epoch: int | None
    epochs_left: int | None
    phases: set[str]  # Which of "evaluation" and "save" it is about to run by itself.
    may_unfreeze: bool = False  # A callback is known to, in some epoch.
    is_plain: bool = False  # It has only its library's callbacks, which treat all epochs alike.


@dataclasses.dataclass
class Orders:
    phases: set[str]  # Those to run now.
    end_epoch: bool = False
    end_training: bool = False


class Training:
    """One call of a trainer. `length` is in steps, and None if it is not known."""

    counters: Sequence[Counter] = ()  # Those of the trainer that is running.
    _completed = 0
    _phases_run: frozenset[str] = frozenset()  # By any trainer.

    def __init__(
        self, job: Job, length: int | None, phases: set[str], counters: Sequence[Counter]
    ) -> None:
        self._job, self._length = job, length
        Training.counters = counters
        # A save that the job would not make yet could rotate real checkpoints away.
        self._to_run = phases - {"save"} if request.has_real_writes else phases
        self._first_step = job.steps.count
        self._steps = self._skipped = self._wait_until = 0
        self._first_cut: float | None = None
        self._held_when_steady: int | None = None  # Bytes, before any evaluation or save.
        self._is_steered = job.is_steered and Training._completed < _MOST_TRAININGS
        job.is_in_trainer = self._is_steered
        job.set_length(job.steps.count + job.skipped_steps + length if length else 0)

    @staticmethod
    def report(phases: set[str]) -> None:
        """Also for those that a trainer runs by itself, such as at the end of an epoch."""
        if new := phases - Training._phases_run:
            results.send(phases=sorted(new))
            Training._phases_run |= new

    def has_cut(self) -> bool:
        return self._first_cut is not None

    def after_step(self, position: Position) -> Orders:
        job, phases = self._job, position.phases
        self._steps += 1
        if not self._is_steered:
            return Orders(phases)
        if job.steps.count == self._first_step and self._steps >= _MOST_UNSEEN_STEPS:
            job.stop()
        is_steady = job.is_steady() and job.steps.count - self._first_step >= STEADY_STEPS
        if is_steady and self._held_when_steady is None:
            self._held_when_steady = allocator_figure("allocated_bytes")
        left = None if self._length is None else self._length - self._steps - self._skipped
        is_worth_cutting = left is None or left >= _FEWEST_STEPS_CUT
        # Looking ahead ends by itself, and its counters may be past those that `left` is from.
        is_ending = (
            is_worth_cutting and not request.looks_ahead and job.is_out_of_time(-_SHARE_SAVED)
        )
        if is_steady and (self._to_run or is_ending):
            phases = self._to_run
        if (new := phases & self._to_run) and self._steps > 1:
            self.report(new)
            self._to_run = self._to_run - new
            self._wait()
        # A step that adds state, as for unfrozen layers, has its peak in the next one.
        has_waited = self._steps >= self._wait_until + job.is_growing
        if is_steady and is_ending and has_waited:
            return self._cut(position, left)
        return Orders(phases)

    def end(self, is_complete: bool = True) -> None:
        Training._completed += is_complete and self._steps > STEADY_STEPS
        self._job.is_in_trainer = False
        Training.counters = ()
        self._job.set_length(0)

    def _wait(self) -> None:
        """For a step after an evaluation, a save or a cut, as they may leave memory in pieces."""
        self._wait_until = self._steps + 1

    def _cut(self, position: Position, left: int | None) -> Orders:
        """While there is time, each epoch that may differ begins: it may unfreeze layers."""
        now, in_epoch = time.monotonic(), position.steps_left_in_epoch
        seconds = request.seconds * (EXTRA_SHARE if left is None else 1)
        seconds = request.patience if position.may_unfreeze else seconds
        has_time = self._first_cut is None or now < self._first_cut + seconds
        self._first_cut = self._first_cut or now
        repeats = position.is_plain and self._is_as_when_steady() and not _follows_epochs()
        has_more = in_epoch is not None and (left is None or left > in_epoch)
        ends_epoch = has_time and has_more and not repeats
        skipped = in_epoch if ends_epoch else left
        if skipped != 0:
            self._job.cut(skipped)
        if not (ends_epoch or repeats):
            results.send(skipped_epochs=position.epochs_left or 0)
        self._skipped += skipped or 0
        self._wait()
        return Orders(set(), end_epoch=ends_epoch, end_training=not ends_epoch)

    def _is_as_when_steady(self) -> bool:
        """Otherwise the next epoch's largest batch may meet what an evaluation has left."""
        gained = allocator_figure("allocated_bytes") - (self._held_when_steady or 0)
        return (
            gained < allocator_figure("allocated_bytes", "peak") / 1000
            and allocator_figure("reserved_bytes", "peak") < _ROOMY_SHARE * request.capacity
        )


def _follows_epochs() -> bool:
    """Whether the user's code names the epoch, or can count passes over its data."""
    for file in unreached.line_counts():
        for node in source.nodes_in(source.statements_of(file)):
            words = (getattr(node, field, None) for field in ("id", "attr", "name"))
            if any(isinstance(word, str) and _FOLLOWS_EPOCHS.fullmatch(word) for word in words):
                return True
    return False
