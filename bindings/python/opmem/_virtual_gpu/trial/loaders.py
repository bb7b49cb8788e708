"""Steers torch's DataLoaders: brings the largest batch forward, and ends long epochs early."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import itertools
import math
import sys
import weakref
from collections.abc import Callable
from typing import Any

from opmem._virtual_gpu import ending, guesses, libraries, ranks, results
from opmem._virtual_gpu.request import request
from opmem._virtual_gpu.trial import handlers
from opmem._virtual_gpu.trial.data import largest_batch, streams
from opmem._virtual_gpu.trial.data.reading import Reader
from opmem._virtual_gpu.trial.evaluation import Evaluation
from opmem._virtual_gpu.trial.job import EXTRA_SHARE, STEADY_STEPS, Epoch, Job
from opmem._virtual_gpu.trial.schedules import counters
from opmem._virtual_gpu.trial.shares import signs

_MOST_ACCUMULATION = 4096

_WHOLE_SAMPLERS = (
    "SequentialSampler",
    "RandomSampler",
    "DistributedSampler",
    "_InfiniteConstantSampler",
)


@dataclasses.dataclass
class _Data:
    """What is known of a dataset and its batch size, across epochs."""

    largest: largest_batch.Largest | None = None
    share: signs.Loader | None = None  # If other ranks may get other batches.
    has_trained: bool = False
    # How many epochs have begun with no step between them, and after which step.
    epochs: int = 0
    epochs_after: int = 0
    # If it may give only some of the samples. Weakly if possible, as it may hold the dataset.
    sampler: Callable[[], Any] | None = None


def _data_for_sampler(known: list[_Data], loader: Any) -> _Data:
    """Each part of a dataset has its own largest batch. An epoch may make its sampler anew."""
    sampler = getattr(loader.batch_sampler, "sampler", loader.batch_sampler)
    sampler = loader.sampler if sampler is None else sampler
    if type(sampler).__name__ in _WHOLE_SAMPLERS:
        return known[0]
    samplers = [(data, data.sampler()) for data in known if data.sampler]
    if same := [data for data, each in samplers if each is sampler]:
        return same[0]
    data = next((data for data, each in samplers if each is None), None)
    if data is None:
        known.append(data := _Data())
    elif not (data.largest and data.largest.is_of_all_samples):
        data.largest = None
    try:
        data.sampler = weakref.ref(sampler)
    except TypeError:
        data.sampler = lambda: sampler
    return data


class _Steering:
    """Of one epoch. It does not hold the loader's iterator, whose death ends the workers."""

    def __init__(self, job: Job, data: _Data, loader: Any) -> None:
        self.epoch = Epoch(job.steps.count)
        self.indices: list[Any] = []  # Of the batches that have been asked for.
        self.is_cut = False
        self._job, self._data = job, data
        self._reader = Reader(loader, job.allow_delay)
        self._first_step, self._first_pass = job.steps.count, job.backward_passes
        self.trains = False
        self.evaluation = Evaluation(job)
        self._largest: range | None = None  # Its places among the batches, once it is queued.
        self._replacements: dict[int, Any] = {}  # A stream's largest batches, by their places.

    def begin(self, iterator: Any) -> None:
        """Before the workers fetch ahead. A later epoch may train more of the model."""
        if self._data.has_trained and self._data.largest and self._has_optimizer_state():
            self._queue_largest(iterator)

    def before_batch(self, iterator: Any) -> None:
        job = self._job
        job.activity += 1
        self.epoch.drawn_at = job.steps.count
        has_trained = job.backward_passes > self._first_pass and job.steps.optimizers_made > 0
        if not self.trains and (has_trained or job.steps.count > self._first_step):
            self.trains = self._data.has_trained = True
            job.training_epochs += 1
        if iterator._num_yielded == 0 and (left := self._left(iterator)) is not None:
            self.epoch.batches = left + len(self.indices)
        self._follow_largest(iterator._num_yielded)
        if self.is_cut:
            return
        if self.trains:
            self._steer_training(iterator)
        elif self.evaluation.ends_before_batch(iterator._num_yielded, self._left(iterator)):
            largest = self._largest_of(iterator)
            self._replacements = dict(enumerate(largest.collated, len(self.indices)))
            self._end_with(iterator, largest.batches)

    def index_for(self, iterator: Any, given: Any) -> Any:
        """An evaluation that the ranks share gets the largest batches of any rank near its end.

        They replace others, as the program may count its outputs. Until then it may yet train.
        """
        self.indices.append(given)
        if self.is_cut or self._data.has_trained or not self._is_shared_out(iterator):
            return given
        left = self._left(iterator)
        if left is None or left > largest_batch.MOST_FIELDS:
            return given
        largest = self._largest_of(iterator)
        has_spare = len(self.indices) + left > len(largest.batches)  # The last may be short.
        turn = left - has_spare
        if not (largest.is_of_all_samples and 0 <= turn < len(largest.batches)):
            return given
        batch = largest.batches[turn]
        return batch[: len(given)] if iterator._auto_collation else batch

    def _is_shared_out(self, iterator: Any) -> bool:
        if iterator._world_size == 1 or largest_batch.is_streamed(iterator):
            return False
        try:
            size = len(self.indices[0]) if iterator._auto_collation else 1
            return len(iterator._index_sampler) * size < len(iterator._dataset)
        except (TypeError, NotImplementedError):
            return False

    def batch_at(self, place: int, drawn: Any) -> Any:
        """A copy, since the program may change a batch that comes again."""
        return copy.deepcopy(self._replacements[place]) if place in self._replacements else drawn

    def note_share(self, iterator: Any, batch: Any) -> None:
        data = self._data
        if ranks.count() < 2 or self._reader.stacks:
            return
        if data.share is None:
            if streams.of_all_ranks(iterator._dataset) is not None:
                return
            is_stream = largest_batch.is_streamed(iterator)
            data.share = signs.Loader(guesses.place(), is_stream, self._is_shared_out(iterator))
            signs.loaders.append(data.share)
        data.share.add(batch, data.largest, data.has_trained)

    def _has_optimizer_state(self) -> bool:
        """A loop may make a new optimizer for each step, and then never has."""
        steps = self._job.steps
        start = max(steps.stage_start, min(steps.latest_made_after, self._first_step + 2))
        return steps.count - start >= STEADY_STEPS - 1

    def _steer_training(self, iterator: Any) -> None:
        job = self._job
        if self._largest is None and self._has_optimizer_state():
            self._queue_largest(iterator)
        taken = job.steps.count - self._first_step
        is_waiting = self.epoch.awaits_largest_batch(job.steps.count)
        has_run_largest = self._largest is not None and not is_waiting
        if request.is_probe and has_run_largest:
            job.stop()
        if (
            taken
            and has_run_largest
            and job.is_out_of_time()
            and not job.is_in_trainer
            and job.is_steady()
        ):
            left = self._left(iterator)
            if left != 0:
                # A wrapper, such as Accelerate's, has drawn a batch that has not been trained on.
                trained = min(
                    iterator._num_yielded, job.backward_passes - self._first_pass or math.inf
                )
                job.cut(left and math.ceil(left * taken / max(trained, 1)))
                self._end_with(iterator, [])

    def _largest_of(self, iterator: Any) -> largest_batch.Largest:
        if self._data.largest is None:
            job, needed = self._job, math.inf
            length = job.length or (None if job.is_in_trainer else counters.last_step(job))
            if self.trains and length and job.steps.count:
                needed = length * math.ceil(iterator._num_yielded / job.steps.count)
            self._data.largest = largest_batch.find(iterator, self.indices, self._reader, needed)
        return self._data.largest

    def _queue_largest(self, iterator: Any) -> None:
        """With accumulation it comes twice, so that it also meets the gradients of another.

        A trainer whose sampler repeats each batch, as GRPO's does, reads only one of the repeats.
        """
        largest = self._largest_of(iterator)
        times = max(2 if self._job.backward_passes > self._job.steps.count else 1, largest.repeats)
        batches = [batch for batch in largest.batches for _ in range(times)]
        batches = batches[: self._left(iterator)]
        later = itertools.islice(iterator._sampler_iter, len(batches), None)
        self._largest = range(len(self.indices), len(self.indices) + len(batches))
        collated = [batch for batch in largest.collated for _ in range(times)]
        self._replacements = dict(zip(self._largest, collated, strict=False))
        if batches:
            iterator._sampler_iter = itertools.chain(batches, later)
            self.epoch.largest_ends_after = math.inf
            self._job.largest_batches[self._job.steps.generation()] += 1

    def _follow_largest(self, drawn: int) -> None:
        """A wrapper, such as Accelerate's, may draw one batch ahead."""
        if not self._largest or drawn < self._largest.start:
            return
        if not self.epoch.has_drawn_largest and (found := self._data.largest):
            results.send(largest_batch={"measured": found.measured, "samples": found.samples})
        self.epoch.has_drawn_largest = True
        if drawn >= self._largest.stop:
            self.epoch.largest_ends_after = min(
                self.epoch.largest_ends_after, self._job.steps.count
            )

    def _left(self, iterator: Any) -> int | None:
        """How many batches are still to be asked for, if that is known."""
        try:
            if largest_batch.is_streamed(iterator):
                count = math.ceil(len(iterator._dataset) / (_batch_size(iterator) or 1))
            else:
                count = len(iterator._index_sampler)
        except (TypeError, NotImplementedError):
            return None
        # A stream may go on past the length that it gives.
        return max(count - len(self.indices), 0) if iterator._num_yielded <= count else None

    def _end_with(self, iterator: Any, batches: list[Any]) -> None:
        self.is_cut = True
        iterator._sampler_iter = iter(batches)


def _batch_size(iterator: Any) -> int | None:
    return getattr(iterator._index_sampler, "batch_size", None)


class _Loaders:
    def __init__(self, job: Job) -> None:
        self.steerings: weakref.WeakKeyDictionary[Any, _Steering] = weakref.WeakKeyDictionary()
        self._job = job
        self._data: dict[object, list[_Data]] = {}
        self._passes_at_step = (0, 0)
        self._shortened: Evaluation | None = None  # Until what follows it has been checked.
        ending.before_exit(self.check_outputs)

    def check_outputs(self) -> None:
        if self._shortened is not None:
            self._shortened.check_what_followed()
        self._shortened = None

    def _data_of(self, iterator: Any, loader: Any) -> _Data:
        """By the dataset's id, as a reference would keep its tensors alive."""
        dataset = iterator._dataset
        # A list takes no weak reference, so more than its id must tell it from a later one.
        ends = (len(dataset), *map(id, dataset[:1])) if isinstance(dataset, (list, tuple)) else ()
        key = id(dataset), ends, _batch_size(iterator)
        if key not in self._data:
            with contextlib.suppress(TypeError):
                weakref.finalize(dataset, self._data.pop, key, None)
        return _data_for_sampler(self._data.setdefault(key, [_Data()]), loader)

    def begin_epoch(self, iterator: Any, loader: Any) -> None:
        if loader in Reader.own_loaders:
            return
        job, data = self._job, self._data_of(iterator, loader)
        data.epochs = data.epochs + 1 if data.epochs_after == job.steps.count else 1
        data.epochs_after = job.steps.count
        if data.epochs > STEADY_STEPS and job.is_out_of_time(EXTRA_SHARE) and not job.is_in_trainer:
            job.stop()
        steering = self.steerings[iterator] = _Steering(job, data, loader)
        job.epochs[iterator] = steering.epoch
        steering.begin(iterator)

    def end_epoch(self, iterator: Any) -> None:
        self._job.epochs.pop(iterator, None)
        if self.steerings[iterator].trains:
            self._job.epoch_ended_in = self._job.steps.count
        callers = list(guesses.frames_from(sys._getframe(2)))
        functions = {(guesses.module_of(each), each.f_code.co_name) for each in callers}
        stays_on_host = any(functions & each for each in libraries.each("GATHERS_ON_HOST"))
        evaluation = self.steerings[iterator].evaluation
        if evaluation.end_with_outputs() and not stays_on_host:
            self._shortened = evaluation
        if self.steerings[iterator].is_cut and handlers.expects_another_item(callers):
            self._job.stop()

    def count_backward(self) -> None:
        job = self._job
        job.backward_passes += 1
        self._shortened = None  # A forward pass has come between, and hides what was made of it.
        if self._passes_at_step[0] != job.steps.count:
            self._passes_at_step = job.steps.count, job.backward_passes
        if job.steps.optimizers_made > 0:
            job.activity += 1
            is_stuck = job.backward_passes - self._passes_at_step[1] > _MOST_ACCUMULATION
            if is_stuck and job.is_out_of_time():
                job.stop()
            job.start_clock()


def watch(job: Job, torch: Any) -> None:
    from opmem._torch.private import keep_from_compiler

    loaders = _Loaders(job)
    base = torch.utils.data.dataloader._BaseDataLoaderIter
    real_init, real_reset = base.__init__, base._reset
    real_next, real_index = base.__next__, base._next_index
    real_backward = torch.autograd._engine_run_backward

    def begin(iterator: Any, loader: Any) -> None:
        real_init(iterator, loader)
        if not iterator._num_workers:  # Otherwise a reset follows.
            loaders.begin_epoch(iterator, loader)

    def reset(iterator: Any, loader: Any, *arguments: Any, **named: Any) -> None:
        real_reset(iterator, loader, *arguments, **named)
        loaders.begin_epoch(iterator, loader)

    def next_batch(iterator: Any) -> Any:
        if iterator not in loaders.steerings:
            return real_next(iterator)
        loaders.check_outputs()
        steering = loaders.steerings[iterator]
        steering.before_batch(iterator)
        try:
            batch = steering.batch_at(iterator._num_yielded, real_next(iterator))
        except StopIteration:
            loaders.end_epoch(iterator)
            raise
        steering.note_share(iterator, batch)
        return batch

    def next_index(iterator: Any) -> Any:
        index, steering = real_index(iterator), loaders.steerings.get(iterator)
        return steering.index_for(iterator, index) if steering else index

    def backward(*arguments: Any, **named: Any) -> Any:
        loaders.count_backward()
        return real_backward(*arguments, **named)

    keep_from_compiler(begin, reset, next_batch, next_index, backward)
    base.__init__, base._reset = begin, reset
    base.__next__, base._next_index = next_batch, next_index
    torch.autograd._engine_run_backward = functools.wraps(real_backward)(backward)
