"""What `opmem fit` adds to a process on the virtual GPU: how far it runs, and what is skipped."""

import functools
import sys

from opmem._import_watch import ImportWatch
from opmem._virtual_gpu import ending, libraries
from opmem._virtual_gpu.request import request
from opmem._virtual_gpu.trial import (
    buffers,
    communicators,
    failures,
    forking,
    launchers,
    loaders,
    shares,
    unreached,
    watchdog,
)
from opmem._virtual_gpu.trial.data import lists
from opmem._virtual_gpu.trial.job import Job
from opmem._virtual_gpu.trial.schedules import look_ahead


def start() -> None:
    job = Job()
    ending.watch()
    others = shares.Watch(job)
    ending.before_exit(functools.partial(unreached.report, job))
    ending.before_exit(functools.partial(buffers.report, job))
    if job.is_steered:
        look_ahead.LookAhead(job)
        job.bring_largest_samples = functools.partial(lists.bring_largest_samples, job)
    launchers.watch()
    communicators.watch()
    for join_trial in libraries.each("join_trial"):
        join_trial(job)
    ImportWatch(["torch"], functools.partial(_join_torch, job, others))
    if request.orders:
        forking.watch(job, functools.partial(_restart_watchdog, job))


def _restart_watchdog(job: Job) -> None:
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        watchdog.Watchdog(job, torch).start()


def _join_torch(job: Job, others: shares.Watch, name: str) -> None:
    from opmem._torch import private

    torch = sys.modules[name]
    job.steps.count_optimizers(torch)
    failures.watch(job, torch)
    others.join_torch(torch)
    private.call_once_cuda_has_started(job.begin)
    if job.is_steered:
        loaders.watch(job, torch)
    if job.is_steered or request.guess_end:
        private.call_once_cuda_has_started(watchdog.Watchdog(job, torch).start)
