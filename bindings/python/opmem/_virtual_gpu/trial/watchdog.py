"""Ends a loop that has neither steps nor a DataLoader, once its memory has stopped rising."""

from __future__ import annotations

import _thread
import time

from opmem._virtual_gpu import results
from opmem._virtual_gpu.request import request
from opmem._virtual_gpu.trial.job import Job, allocator_figure

_TICKS = 40  # In the job's time.
_LEAST_GROWTH = 1 << 20
# How many times the job's time it waits inside a batch or a trainer, and while memory grows.
_PATIENCE, _PATIENCE_WITH_GROWTH = 10, 30


def start(job: Job) -> None:
    # Not by threading, so that the program neither lists this thread nor waits for it.
    _thread.start_new_thread(_watch, (job,))


def _is_growing(samples: list[tuple[int, int]]) -> bool:
    (early, early_peaks), (late, late_peaks) = (
        zip(*half, strict=True) for half in (samples[: _TICKS // 2], samples[_TICKS // 2 :])
    )
    held = min(max(late) - max(early), min(late) - min(early))
    return max(held, late_peaks[-1] - early_peaks[-1]) >= _LEAST_GROWTH


def _watch(job: Job) -> None:
    samples: list[tuple[int, int]] = []  # Bytes now and at most, in each tick with allocations.
    activity = allocations = 0
    while not job.has_ended:
        time.sleep(max(request.seconds, 1) / _TICKS)
        if job.has_ended:
            return
        if activity != job.activity:
            activity, samples = job.activity, []
        if allocations == (allocations := allocator_figure("allocation", "allocated")):
            continue
        samples.append(
            (allocator_figure("allocated_bytes"), allocator_figure("allocated_bytes", "peak"))
        )
        is_busy = job.is_in_trainer or job.open_epochs()
        if len(samples) < _TICKS * (_PATIENCE if is_busy else 1):
            continue
        if not _is_growing(samples[-_TICKS:]):
            job.stop()
        if len(samples) >= _TICKS * _PATIENCE_WITH_GROWTH:
            results.send(was_growing=True)
            job.stop()
