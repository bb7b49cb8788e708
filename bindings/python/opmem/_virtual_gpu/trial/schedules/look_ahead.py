"""Runs a few of a job's later steps and epochs, by setting the program's own counters forward.

A curriculum, a phase that starts at some step, or a rare evaluation is not a repeat of the first
steps. The trial that judges a job only says whether it has such a schedule. A second trial looks
ahead, so that a program which cannot bear the jump loses nothing.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import sys
import time
from collections.abc import Iterator
from types import FrameType

from opmem import _core
from opmem._virtual_gpu import ending, guesses, results
from opmem._virtual_gpu.request import request
from opmem._virtual_gpu.trial import unreached, variables
from opmem._virtual_gpu.trial.job import STEADY_STEPS, Job
from opmem._virtual_gpu.trial.schedules import branches, counters, draws, rising, timers
from opmem._virtual_gpu.trial.schedules.counters import Counter
from opmem._virtual_gpu.trial.training import Training

# `(step + 1) % 500 == 0` holds just before a value, and new state shows a step after it.
_STEPS_BEFORE, _STEPS_AFTER = 2, 2
_SHARE_OF_PATIENCE = 1 / 2
_LINES_IN_MESSAGE = 400
_EPOCHS_OF_WAIT = 3


class LookAhead:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._counters: list[Counter] | None = None
        self._readings: list[dict[str, Counter]] = []  # After each step, until those are found.
        self._timers: list[timers.Timer] = []
        self._timers_end = 0  # The step after which they are restored.
        # By counter: what to write in each of the coming steps or turns. None leaves it alone.
        self._plans: dict[int, collections.deque[int | None]] = {}
        self._written: dict[int, object] = {}
        self._step = self._left_loop_at = 0  # Steps.
        self._gives_up_at: float | None = None
        self._waits_until = (0.0, 0)  # A time, and a count of epochs.
        self._lines_in_first_step: dict[str, unreached.Counts] | None = None
        self._draws: draws.Draws | None = None
        self._branches: branches.Taker | None = None
        job.after_step.append(self._after_step)
        ending.before_exit(self._report)

    def _after_step(self) -> None:
        job = self._job
        if job.is_fork() or self._step == job.steps.count:  # A step may have two optimizers.
            return
        self._step = job.steps.count
        if self._lines_in_first_step is None:
            self._lines_in_first_step = unreached.line_counts()
            if request.looks_ahead:  # A forked trial learns that after the imports.
                self._draws, self._branches = draws.Draws(job), branches.Taker(job)
        if self._counters is None:
            with contextlib.suppress(Exception):  # The program's objects may not expect our reads.
                self._search()
        if request.looks_ahead and self._gives_up_at is None and job.is_steady():
            self._begin()
        if self._gives_up_at is None:
            return
        for index, counter in enumerate(self._counters or ()):
            if counter.turns_at is None:
                self._move(index, counter)
                _keep_within_job(counter)
            elif not counter.is_running():
                self._plans[index].clear()
        while self._timers and job.steps.count >= self._timers_end:
            self._timers.pop().restore()
        # An epoch is not cut while the steps in it have values to visit.
        has_settled = all(each.have_settled() for each in (self._draws, self._branches) if each)
        job.has_steps_to_visit = (not has_settled or bool(self._timers)) or any(
            self._plans[index] and counter.is_of_steps
            for index, counter in enumerate(self._counters or ())
        )
        is_in_sweep = any(each.is_in_sweep for each in self._counters or ())
        has_more = is_in_sweep or job.has_steps_to_visit or any(self._plans.values())
        if not (self._is_waiting() or has_more) or time.monotonic() > self._gives_up_at:
            job.stop()

    def _is_waiting(self) -> bool:
        """For a draw or a branch that may yet come."""
        if self._branches and self._branches.is_gaining():
            self._wait_anew()
        has_undrawn = self._draws and self._draws.lines - self._draws.first_steps.keys()
        has_untaken = self._branches and self._branches.has_more()
        until, epochs = self._waits_until
        is_early = bool(self._job.open_epochs()) and self._job.training_epochs < epochs
        may_come = is_early or (has_untaken and time.monotonic() < until)
        return bool(may_come and (has_undrawn or has_untaken))

    def _wait_anew(self) -> None:
        epochs = self._job.training_epochs + _EPOCHS_OF_WAIT
        self._waits_until = time.monotonic() + request.seconds, epochs

    def _search(self) -> None:
        if self._job.steps.count < STEADY_STEPS:
            self._readings.append(rising.readings())
            return
        self._counters = [*Training.counters]
        self._counters[:0] = counters.find(self._job)
        self._counters += rising.find(self._job, self._readings, self._counters)
        for counter in self._counters:
            counters.end_by_limit(counter)
        self._timers = timers.find()

    def _begin(self) -> None:
        self._job.deadline = time.monotonic()
        self._gives_up_at = self._job.deadline + _SHARE_OF_PATIENCE * request.patience
        self._wait_anew()
        self._timers_end = self._job.steps.count + _STEPS_AFTER
        for timer in self._timers:
            if timer.set_back():
                results.send(
                    visits=[{"name": f"days past {timer.name}", "value": timers.DAYS_BACK}]
                )
        for index, counter in enumerate(self._counters or ()):
            if type(now := counter.read()) is int:
                counter.value = now
            values = counters.telling_values(counter)
            self._plans[index] = collections.deque(_plan(counter, values))
            if counter.turns_at is not None:
                self._written[index] = counter.value
                _core.call_at_line(*counter.turns_at, functools.partial(self._turn, index, counter))

    def _turn(self, index: int, counter: Counter) -> None:
        """The line may also begin again within a turn, when the variable is still ours."""
        if counter.read() != self._written[index]:
            self._move(index, counter)
            self._written[index] = counter.read()
            has_settled = self._job.steps.count > self._left_loop_at + STEADY_STEPS
            if counter.exit_line and has_settled and not self._job.has_steps_to_visit:
                self._leave_loop(counter, sys._getframe(1))

    def _leave_loop(self, counter: Counter, frame: FrameType) -> None:
        """So that the loop around it turns."""
        self._left_loop_at = self._job.steps.count
        variables.jump(frame, counter.exit_line or 0)
        self._job.cut(None)
        results.send(visits=[{"name": counter.name, "value": counter.last or counter.value}])

    def _move(self, index: int, counter: Counter) -> None:
        if self._plans[index] and (value := self._plans[index].popleft()) is not None:
            counter.write(value)
            results.send(visits=[{"name": counter.name, "value": value}])

    def _report(self) -> None:
        job = self._job
        if job.is_fork():
            return
        has_skipped = bool(job.is_cut or ending.is_stopped())
        if job.steps.count and (has_skipped or guesses.has_read_unknown_value()):
            words = {each.word for each in self._counters or ()}
            with contextlib.suppress(Exception):
                branches.report(words, has_skipped, self._lines_in_first_step or {})
        if request.looks_ahead:
            for file, counts in unreached.line_counts().items():
                lines = sorted(counts)
                for at in range(0, len(lines), _LINES_IN_MESSAGE):
                    part = lines[at : at + _LINES_IN_MESSAGE]
                    results.send(lines_run=[{"file": file, "lines": part}])
        elif job.skipped_steps or ending.is_stopped():
            if ending.is_stopped() and not job.length and (last := counters.last_step(job)):
                job.set_length(last)
            found = self._counters or ()
            has_schedule = any(
                each.is_in_sweep or unreached.decide_work({each.word}) for each in found
            )
            results.send(has_schedule=has_schedule or bool(self._timers) or self._has_drawn())
        elif self._timers:  # Its steps take far longer on a real card.
            results.send(has_schedule=True)

    def _has_drawn(self) -> bool:
        """Since its first step."""
        before, now = self._lines_in_first_step or {}, unreached.line_counts()
        return any(
            now[file].get(call.lineno, 0) > before.get(file, {}).get(call.lineno, 0)
            for file, call in draws.find()
        )


def _keep_within_job(counter: Counter) -> None:
    """Other counters' visits must not carry it past its last value."""
    if counter.last is not None and type(now := counter.read()) is int and now >= counter.last:
        counter.write(counter.last - counter.stride)


def _plan(counter: Counter, values: list[int]) -> Iterator[int | None]:
    reached = counter.value
    for value in values:
        if counter.turns_at is not None:
            # A loop's variable is written in each turn. An epoch needs no second one to settle.
            before = _STEPS_BEFORE if counter.is_of_steps else int(value != counter.last)
            yield from range(max(value - before, reached + 1), value + 1)
            reached = value
        elif counter.stride == 0:
            yield from (max(value - 1, reached), value, *[None] * (_STEPS_AFTER - 1))
            reached = value
        else:
            after = _STEPS_AFTER if value != counter.last else 0
            start = value - (_STEPS_BEFORE + _STEPS_AFTER - after) * counter.stride
            yield start if start > reached else None
            yield from [None] * (_STEPS_BEFORE + _STEPS_AFTER - 1)
            reached = max(start, reached) + (_STEPS_BEFORE + _STEPS_AFTER) * counter.stride
    if values:
        yield None  # So that the last one's turn is finished.
