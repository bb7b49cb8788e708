"""Decides how far the program runs: until memory is steady and its time is spent."""

from __future__ import annotations

import collections
import dataclasses
import math
import os
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from types import FrameType

from opmem import _core
from opmem._library_code import declare_folders
from opmem._virtual_gpu import allocator_settings, ending, guesses, libraries, results
from opmem._virtual_gpu.request import request
from opmem._virtual_gpu.trial.steps import Steps

STEADY_STEPS = 3  # The first makes the optimizer's state, and the next let the allocator settle.
_STEPS_TO_SEE_GROWTH = 6
_LEAST_GROWTH = 64 << 10  # Bytes a step. Less is ignored, such as logged losses.
# The share of its time that a later stage gets, and the epochs that follow a cut.
EXTRA_SHARE = 1 / 5
_AWAITED_LARGEST_BATCHES = 4
_EPOCHS_AFTER_CUT = 3
_MOST_SECONDS_AFTER_CUT = 60
_MOST_PROBE_STEPS = 16
_STEPS_WITH_LARGEST = 12  # A batch that is drawn at random may miss the largest samples.
_REPORT_SECONDS = 0.05


def allocator_figure(name: str, which: str = "current") -> int:
    """One of torch's memory statistics, summed over the cards."""
    return sum(_figure_by_card(name, which))


def _figure_by_card(name: str, which: str = "current") -> list[int]:
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return []
    if torch.cuda.get_allocator_backend() != "native":
        return []  # Another allocator may have no statistics.
    cards = map(torch.cuda.memory_stats_as_nested_dict, range(torch.cuda.device_count()))
    return [card[name]["all"][which] for card in cards]


def main_frames() -> Iterator[FrameType]:
    """But for our own. A function that held its own frame would keep all that it has read alive."""
    import threading

    frames = guesses.frames_from(sys._current_frames().get(threading.main_thread().ident or 0))
    return (each for each in frames if not guesses.module_of(each).startswith("opmem."))


@dataclasses.dataclass
class Epoch:
    """A DataLoader's pass over its data, as loaders.py sees it."""

    drawn_at: int  # The step in which its latest batch was drawn.
    batches: int | None = None
    has_drawn_largest: bool = False
    largest_ends_after: float = -1  # A step. Infinite from when the largest batch is queued.

    def awaits_largest_batch(self, step: int) -> bool:
        return step <= self.largest_ends_after


class Job:
    def __init__(self) -> None:
        self.steps = Steps(self._end_step)
        self.is_steered = not request.steps  # With `--steps`, nothing is moved or skipped.
        self.deadline = math.inf  # By time.monotonic().
        self.activity = 0  # Rises with each step, batch and backward pass.
        self.backward_passes = 0
        self.training_epochs = 0
        self.epoch_ended_in = -math.inf  # The step in which a loader last ran out of batches.
        self.largest_batches: collections.Counter[int] = collections.Counter()  # By generation.
        self.length = 0  # The last step of the training that is running, if that is known.
        self.skipped_steps = 0
        self.skipped_seconds = 0.0  # A real card's time for the passes that were skipped.
        self.evaluated_batches = 0  # Those drawn by the latest evaluation.
        self.is_growing = False  # In the latest step.
        self.is_cut = False
        self.has_ended = False
        self.is_in_trainer = False  # A library's trainer is running, and is cut in its own way.
        self.least_steps = request.least_steps
        self.after_step: list[Callable[[], None]] = []
        self.has_steps_to_visit = False  # While it looks ahead.
        self.bring_largest_samples: Callable[[], bool] = lambda: False  # Into the coming steps.
        self.has_largest_samples = False
        self.epochs: weakref.WeakKeyDictionary[object, Epoch] = weakref.WeakKeyDictionary()
        self._process = os.getpid()
        self._has_begun = False
        self._stage = -1
        self._due_since: tuple[float, int] | None = None  # A time, and the epochs begun by then.
        self._sampled = (0, -math.inf)  # The latest sample's step and time.
        self._held = collections.deque([0], STEADY_STEPS)  # Bytes, at the latest samples.
        self._steps_at_fork = self._stops_at = 0
        os.register_at_fork(after_in_child=self._note_fork)
        ending.before_exit(self._finish)

    def begin(self) -> None:
        """Called once the program uses the card. Imports are over, which tracing would slow."""
        if not self._has_begun and not self.is_fork():
            self._has_begun = True
            declare_folders()
            _core.start_counting_lines()
            command = repr((sys.orig_argv, os.getcwd(), sorted(os.environ.items())))
            is_expandable = not allocator_settings.without_expandable()
            results.send(command=_checksum(command), is_expandable=is_expandable)

    def is_fork(self) -> bool:
        return os.getpid() != self._process

    def take_over(self) -> None:
        """In a fork that runs the job in place of its parent."""
        self._process, self.has_ended = os.getpid(), False
        self.least_steps = request.least_steps

    def set_length(self, steps: int) -> None:
        self.length = steps
        results.send(length=steps)

    def allow_delay(self, seconds: float) -> None:
        """For work of opmem's own, which is neither the job's time nor a sign that it hangs."""
        self.activity += 1
        self.deadline += seconds

    def start_clock(self) -> None:
        self.deadline = min(self.deadline, time.monotonic() + request.seconds)

    def open_epochs(self) -> list[Epoch]:
        """Those that the latest steps drew from."""
        return [each for each in self.epochs.values() if each.drawn_at >= self.steps.count - 2]

    def is_steady(self) -> bool:
        is_short = self.steps.count - self.steps.stage_start < _STEPS_TO_SEE_GROWTH
        return (
            self.steps.has_stage_taken(STEADY_STEPS)
            and (self.steps.count >= self.least_steps or request.looks_ahead)
            and not (self.is_growing and is_short)
            and not self._awaits_largest_batch()
            and not self.has_steps_to_visit
        )

    def _awaits_largest_batch(self) -> bool:
        """Only for an optimizer's first few: in very short epochs, one is always on its way."""
        is_early = self.largest_batches[self.steps.generation()] <= _AWAITED_LARGEST_BATCHES
        return is_early and any(
            epoch.awaits_largest_batch(self.steps.count) for epoch in self.open_epochs()
        )

    def is_out_of_time(self, share_more: float = 0) -> bool:
        return time.monotonic() > self.deadline + share_more * request.seconds

    def note_skip(self) -> None:
        """So that advice does not take what the skipped part reads for unused."""
        self.is_cut = True
        _core.record_cut_short()

    def cut(self, steps: int | None) -> None:
        """Records that the program is made to skip that many steps, or an unknown number."""
        self._sample()
        self.note_skip()
        results.send(cuts=[{"step": self.steps.count + self.skipped_steps, "skipped": steps or 0}])
        self.skipped_steps += steps or 0

    def stop(self) -> None:
        """Ends this process. The command goes on, unless a parent awaits its answer."""
        is_worker = self.is_fork() or "--multiprocessing-fork" in sys.orig_argv
        is_worker |= any(names & sys.modules.keys() for names in libraries.each("WORKER_MODULES"))
        place = guesses.place(main_frames())
        ending.end_process(place, status=0, reason="steps" if is_worker else "time")

    def _end_step(self) -> None:
        self.begin()
        self.activity += 1
        if self._stage != self.steps.stage:
            self._begin_stage()
        is_early = self.steps.count - self.steps.stage_start <= 64
        if is_early or time.monotonic() > self._sampled[1] + _REPORT_SECONDS:
            self._sample()
        can_be_cut = self._stage == 0 and (self.is_in_trainer or self.open_epochs())
        if can_be_cut and 0 < request.last_new_step < self.steps.count:
            self.deadline = min(self.deadline, time.monotonic())
        for action in self.after_step:
            action()
        if request.looks_ahead:
            return  # look_ahead.py ends it.
        if not self.is_steered:
            if self.steps.have_all_taken(request.steps):
                ending.end_process(guesses.place(), status=0, reason="steps")
        elif request.is_probe:  # loaders.py ends one that may have a largest batch.
            if self.steps.count >= (_MOST_PROBE_STEPS if self.open_epochs() else STEADY_STEPS - 1):
                self._stop_after_largest()
        elif self.is_out_of_time() and not self.is_in_trainer and self._has_run_enough():
            self._stop_after_largest()

    def _stop_after_largest(self) -> None:
        if self.bring_largest_samples():
            self._stops_at = self.steps.count + _STEPS_WITH_LARGEST
        if self.steps.count >= self._stops_at:
            self.stop()

    def _begin_stage(self) -> None:
        self._held = collections.deque([self._held[-1]], STEADY_STEPS)
        share = 1 if self._stage < 0 else EXTRA_SHARE
        end = time.monotonic() + share * request.seconds
        self.deadline = end if self._stage < 0 else max(self.deadline, end)
        self._stage, self._due_since = self.steps.stage, None

    def _has_run_enough(self) -> bool:
        if not self.is_steady():
            return False
        # A wrapper, such as Accelerate's, finds the loader's end before the epoch's last steps.
        is_in_epoch = bool(self.open_epochs()) or self.epoch_ended_in >= self.steps.count - 2
        if self._due_since is None and not is_in_epoch:
            return True
        when, epochs = self._due_since = self._due_since or (time.monotonic(), self.training_epochs)
        waited = time.monotonic() - when
        if is_in_epoch and self.training_epochs < epochs + _EPOCHS_AFTER_CUT:
            return waited > _MOST_SECONDS_AFTER_CUT
        return waited > EXTRA_SHARE * request.seconds

    def _steps_taken(self) -> int:
        return self.steps.count if self.is_steered else self.steps.fewest()

    def _sample(self) -> None:
        if self._sampled[0] == self.steps.count:
            return
        by_card = _figure_by_card("allocated_bytes")
        held = sum(by_card)
        self.is_growing = held - max(self._held) >= _LEAST_GROWTH  # Uneven batches go up and down.
        self._held.append(held)
        self._sampled = self.steps.count, time.monotonic()
        sample = {
            "step": self.steps.count + self.skipped_steps,
            "bytes": by_card,
            "stage": self._stage,
            "seconds": _read_clock("opmem_virtual_gpu_end_step") + self.skipped_seconds,
            "requested": allocator_figure("requested_bytes", "allocated"),
            "backward_passes": self.backward_passes,
        }
        results.send(steps=self._steps_taken(), samples=[sample])

    def _note_fork(self) -> None:
        self._steps_at_fork = self.steps.count

    def _finish(self) -> None:
        self.has_ended = True
        if not self.is_fork() or self.steps.count > self._steps_at_fork:
            idle = self.steps.idle_optimizer()
            results.send(steps=self._steps_taken(), idle_optimizer=idle, has_ended=True)


def estimated_seconds() -> float:
    """A real card's time so far."""
    return _read_clock("opmem_virtual_gpu_seconds")


def _read_clock(function: str) -> float:
    import ctypes

    read = getattr(ctypes.CDLL(None), function)
    read.restype = ctypes.c_double
    return float(read())


def _checksum(text: str) -> int:
    import zlib

    return zlib.crc32(text.encode(errors="replace")) + 1
