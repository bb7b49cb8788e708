"""Steers torch's DataLoaders: brings the largest batch forward, and ends long epochs early."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import time
import weakref
from typing import Any

from opmem import _core
from opmem._virtual_gpu import guesses, results
from opmem._virtual_gpu.request import request
from opmem._virtual_gpu.trial import largest_batch
from opmem._virtual_gpu.trial.job import STEADY_STEPS, Epoch, Job, allocator_figure

_FEWEST_BATCHES = 8  # Of an evaluation, to see whether it grows.
_LEAST_GROWTH = 16 << 20  # Over the batches that an evaluation has left.
_UNKNOWN_LENGTH = 100_000
_MOST_ACCUMULATION = 4096
_CHECK_SECONDS = 0.1


@dataclasses.dataclass
class _Data:
    """What is known of a dataset across its epochs."""

    largest_in_stage: int = -1
    # How many epochs have begun with no step between them, and after which step.
    epochs: int = 0
    epochs_after: int = 0


class _Steering:
    """Of one epoch. It does not hold the loader's iterator, whose death ends the workers."""

    def __init__(self, job: Job, data: _Data) -> None:
        self.epoch = Epoch(job.steps.count)
        self.indices: list[Any] = []  # Of the batches that have been asked for.
        self._job, self._data = job, data
        self._first_step, self._first_pass = job.steps.count, job.backward_passes
        self._started = self._checked = math.inf
        self._held: list[int] = []  # At each batch of an evaluation.
        self._allocations = 0
        self._is_cut = False
        self._largest = range(0)  # Its places among the batches.
        self._largest_ends_after = math.inf  # A step.

    def before_batch(self, iterator: Any) -> None:
        job, epoch = self._job, self.epoch
        job.activity += 1
        epoch.drawn_at = job.steps.count
        if job.backward_passes > self._first_pass or job.steps.count > self._first_step:
            job.training_epochs += not epoch.trains
            epoch.trains = True
        self._follow_largest(iterator._num_yielded)
        if self._is_cut:
            return
        if epoch.trains and (job.steps.optimizers_made > 0 or job.steps.count):
            self._steer_training(iterator)
        else:
            self._steer_evaluation(iterator)

    def _follow_largest(self, drawn: int) -> None:
        """A wrapper, such as Accelerate's, may draw one batch ahead."""
        if not self.epoch.largest_batch or drawn < self._largest.start:
            return
        self.epoch.largest_batch = "running"
        if drawn >= self._largest.stop:
            self._largest_ends_after = min(self._largest_ends_after, self._job.steps.count)
        if self._job.steps.count > self._largest_ends_after:
            self.epoch.largest_batch = ""

    def _steer_training(self, iterator: Any) -> None:
        job, steps = self._job, self._job.steps
        in_stage = steps.count - steps.stage_start
        if self._data.largest_in_stage != steps.stage and in_stage >= STEADY_STEPS - 1:
            self._data.largest_in_stage = steps.stage
            self._bring_largest_forward(iterator, 2 if job.backward_passes > steps.count else 1)
        taken = steps.count - self._first_step
        if taken and job.is_out_of_time() and not job.is_in_trainer and job.is_steady():
            left = self._batches_left(iterator)
            if left != 0:
                job.cut(left and math.ceil(left * taken / max(iterator._num_yielded, 1)))
                self._end_with(iterator, [])

    def _bring_largest_forward(self, iterator: Any, times: int) -> None:
        """With accumulation it comes twice, so that it also meets the gradients of another."""
        batches, coming = largest_batch.find(iterator, self.indices)
        batches = [batch for batch in batches for _ in range(times)]
        later = itertools.islice(coming, len(batches), None)
        if self._batches_left(iterator) in range(len(batches)):
            self._data.largest_in_stage = -1  # The next epoch has room for it.
            batches = batches[: self._batches_left(iterator)]
        iterator._sampler_iter = itertools.chain(batches, later)
        if batches:
            self._largest = range(len(self.indices), len(self.indices) + len(batches))
            self._largest_ends_after = math.inf
            self.epoch.largest_batch = "queued"

    def _steer_evaluation(self, iterator: Any) -> None:
        """Or any other pass with no steps. It is cut only if it would outlast the time."""
        job, now, drawn = self._job, time.monotonic(), iterator._num_yielded
        if drawn == 0:
            self._allocations = allocator_figure("allocation", "allocated")
        if not self._held and allocator_figure("allocation", "allocated") == self._allocations:
            return  # A pass that leaves the card alone prepares data, which must be whole.
        job.start_clock()
        if not self._held:
            self._started = self._checked = now
        self._held.append(_core.bytes_to_explain())
        if len(self._held) < _FEWEST_BATCHES or now < self._checked + _CHECK_SECONDS:
            return
        self._checked = now
        results.send(batches=drawn)
        left = self._batches_left(iterator)
        left = _UNKNOWN_LENGTH if left is None else left
        taken = now - self._started
        to_come = taken / len(self._held) * left
        is_long = now + to_come > job.deadline and to_come > request.seconds / 10
        has_had_its_share = job.is_out_of_time() or taken > request.seconds / 5
        if is_long and has_had_its_share and not self._is_growing(left):
            job.is_cut = True
            results.send(shortened=[guesses.place()])
            self._end_with(iterator, largest_batch.find(iterator, self.indices)[0])

    def _is_growing(self, batches_left: int) -> bool:
        """Both the highs and the lows must rise: batches of uneven sizes raise only one."""
        half = len(self._held) // 2
        early, late = self._held[half // 2 : half], self._held[half:]
        gain = min(max(late) - max(early), min(late) - min(early))
        return gain / len(early) * batches_left > _LEAST_GROWTH

    def _batches_left(self, iterator: Any) -> int | None:
        try:
            count = self._count_batches(iterator)
        except (TypeError, NotImplementedError):
            return None
        # A stream may go on past the length that it gives.
        return max(count - len(self.indices), 0) if iterator._num_yielded <= count else None

    def _count_batches(self, iterator: Any) -> int:
        if not largest_batch.is_streamed(iterator):
            return len(iterator._index_sampler)
        size = getattr(iterator._index_sampler, "batch_size", 1)
        return math.ceil(len(iterator._dataset) / int(size))

    def _end_with(self, iterator: Any, batches: list[Any]) -> None:
        self._is_cut = True
        iterator._sampler_iter = iter(batches)


class _Loaders:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._steerings: weakref.WeakKeyDictionary[Any, _Steering] = weakref.WeakKeyDictionary()
        self._data: dict[int, _Data] = {}  # By the dataset's id.
        self._passes_at_step = (0, 0)

    def steering_of(self, iterator: Any) -> _Steering:
        if iterator not in self._steerings:
            self.begin_epoch(iterator)
        return self._steerings[iterator]

    def begin_epoch(self, iterator: Any) -> None:
        job, data = self._job, self._data.setdefault(id(iterator._dataset), _Data())
        data.epochs = data.epochs + 1 if data.epochs_after == job.steps.count else 1
        data.epochs_after = job.steps.count
        if data.epochs > STEADY_STEPS and job.is_out_of_time(share_more=1 / 5):
            job.stop()
        self._steerings[iterator] = _Steering(job, data)
        job.epochs[iterator] = self._steerings[iterator].epoch

    def count_backward(self) -> None:
        job = self._job
        job.backward_passes += 1
        if self._passes_at_step[0] != job.steps.count:
            self._passes_at_step = job.steps.count, job.backward_passes
        is_accumulating = job.backward_passes - self._passes_at_step[1] < _MOST_ACCUMULATION
        job.activity += job.steps.optimizers_made > 0 and is_accumulating


def watch(job: Job, torch: Any) -> None:
    from opmem._torch.private import keep_from_compiler

    loaders = _Loaders(job)
    base = torch.utils.data.dataloader._BaseDataLoaderIter
    real_next, real_index, real_reset = base.__next__, base._next_index, base._reset
    real_backward = torch.autograd._engine_run_backward

    def next_batch(iterator: Any) -> Any:
        loaders.steering_of(iterator).before_batch(iterator)
        try:
            return real_next(iterator)
        except StopIteration:
            job.epochs.pop(iterator, None)
            raise

    def next_index(iterator: Any) -> Any:
        index = real_index(iterator)
        loaders.steering_of(iterator).indices.append(index)
        return index

    def reset(iterator: Any, *arguments: Any, **named: Any) -> None:
        real_reset(iterator, *arguments, **named)
        loaders.begin_epoch(iterator)

    def backward(*arguments: Any, **named: Any) -> Any:
        loaders.count_backward()
        return real_backward(*arguments, **named)

    keep_from_compiler(next_batch, next_index, reset, backward)
    base.__next__, base._next_index, base._reset = next_batch, next_index, reset
    torch.autograd._engine_run_backward = functools.wraps(real_backward)(backward)
