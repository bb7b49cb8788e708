"""Ends a loop that has neither steps nor a DataLoader, once its memory has stopped rising."""

from __future__ import annotations

import _thread
import functools
import time
from typing import Any

from opmem._virtual_gpu import results
from opmem._virtual_gpu.request import request
from opmem._virtual_gpu.trial import unreached
from opmem._virtual_gpu.trial.job import Job, allocator_figure

_TICKS = 40  # In the job's time.
_LEAST_GROWTH = 1 << 20
_TIMES_TO_GIVE_UP = 3  # Of the request's patience.


class Watchdog:
    def __init__(self, job: Job, torch: Any) -> None:
        self._job = job
        self._replays = 0
        real = torch.cuda.CUDAGraph.replay

        @functools.wraps(real)
        def replay(graph: Any) -> None:
            self._replays += 1
            real(graph)

        torch.cuda.CUDAGraph.replay = replay

    def start(self) -> None:
        # Not by threading, so that the program neither lists this thread nor waits for it.
        _thread.start_new_thread(self._watch, ())

    def _watch(self) -> None:
        job, tick = self._job, max(request.seconds, 1) / _TICKS
        samples: list[tuple[int, int]] = []  # Bytes now and at most, in each tick with work.
        activity, work, since = 0, 0, time.monotonic()
        started = since
        while True:
            time.sleep(tick)
            if job.has_ended:
                return
            if self._skips_every_step(started):
                job.stop()
            if not job.is_steered:
                continue
            if activity != job.activity:
                activity, samples, since = job.activity, [], time.monotonic()
            if work != (work := allocator_figure("allocation", "allocated") + self._replays):
                held = (allocator_figure("allocated_bytes", each) for each in ("current", "peak"))
                samples.append((next(held), next(held)))
                is_steady = len(samples) >= _TICKS and not _is_growing(samples[-_TICKS:])
                if is_steady and self._has_seen_enough(len(samples) * tick):
                    if not job.bring_largest_samples():
                        job.stop()
                    samples = []
            if time.monotonic() > since + _TIMES_TO_GIVE_UP * request.patience:
                results.send(is_unfinished=True)
                job.stop()

    def _skips_every_step(self, started: float) -> bool:
        """As under `if loss > limit: continue`, in the run with the high guess."""
        steps = self._job.steps
        is_late = time.monotonic() > started + request.patience
        return bool(request.guess_end and steps.optimizers_made and not steps.count and is_late)

    def _has_seen_enough(self, seconds: float) -> bool:
        """One long call, such as a diffusion pipeline's, may peak at its very end."""
        job, repeats = self._job, unreached.have_loops_repeated()
        is_before_steps = job.steps.optimizers_made > 0 and job.steps.count == 0
        if job.is_in_trainer or job.open_epochs() or is_before_steps or not all(repeats[-1:]):
            return any(repeats) and seconds > request.patience
        return any(repeats)


def _is_growing(samples: list[tuple[int, int]]) -> bool:
    (early, early_peaks), (late, late_peaks) = (
        zip(*half, strict=True) for half in (samples[: _TICKS // 2], samples[_TICKS // 2 :])
    )
    held = min(max(late) - max(early), min(late) - min(early))
    return bool(max(held, late_peaks[-1] - early_peaks[-1]) >= _LEAST_GROWTH)
