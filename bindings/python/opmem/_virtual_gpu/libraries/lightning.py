"""PyTorch Lightning, under both of its names."""

from __future__ import annotations

import functools
import math
import sys
from typing import Any

from opmem._import_watch import ImportWatch
from opmem._virtual_gpu.trial.job import Job
from opmem._virtual_gpu.trial.training import Orders, Training

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
PHASES = {
    (f"{package}.{module}", function): phase
    for package in _PACKAGES
    for module, function, phase in (
        ("loops.evaluation_loop", "run", "evaluation"),
        ("loops.prediction_loop", "run", "evaluation"),
        ("trainer.connectors.checkpoint_connector", "dump_checkpoint", "save"),
    )
}


def join_trial(job: Job) -> None:
    ImportWatch([f"{name}.loops.fit_loop" for name in _PACKAGES], functools.partial(_follow, job))


def _follow(job: Job, name: str) -> None:
    fit_loop: Any = sys.modules[name]._FitLoop
    real = fit_loop.run

    @functools.wraps(real)
    def run(loop: Any) -> None:
        follower = _Follower(job, loop)
        try:
            real(loop)
        finally:
            follower.leave()

    fit_loop.run = run


class _Follower:
    """Stands in for two methods of one epoch loop, while its trainer fits."""

    def __init__(self, job: Job, fit_loop: Any) -> None:
        self._job, self._trainer, self._loop = job, fit_loop.trainer, fit_loop.epoch_loop
        self._training: Training | None = None
        self._orders = Orders()
        self._real_end = self._loop.on_advance_end
        self._real_check = self._loop._should_check_val_fx
        self._loop.on_advance_end = self._end_batch
        self._loop._should_check_val_fx = self._should_validate

    def leave(self) -> None:
        del self._loop.on_advance_end, self._loop._should_check_val_fx
        if self._training is not None:
            self._training.end()

    def _should_validate(self, *arguments: Any) -> bool:
        """Also where an epoch is cut, as checkpoints and schedulers need its metrics."""
        orders = self._orders
        is_ordered = orders.evaluate or orders.end_epoch or orders.end_training
        return bool(
            self._real_check(*arguments) or (is_ordered and self._trainer.enable_validation)
        )

    def _begin(self) -> Training:
        trainer = self._trainer
        total = trainer.estimated_stepping_batches
        length = int(total) - trainer.global_step + 1 if 0 < total < math.inf else None
        saves = trainer.checkpoint_callback is not None
        return Training(self._job, length, evaluates=trainer.enable_validation, saves=saves)

    def _end_batch(self, *arguments: Any) -> None:
        trainer, loop = self._trainer, self._loop
        if not loop._should_accumulate():
            self._training = self._training or self._begin()
            batches = trainer.num_training_batches - loop.batch_progress.current.ready
            left = None if math.isinf(batches) else -(-batches // trainer.accumulate_grad_batches)
            evaluates = self._real_check(*arguments)
            self._orders = self._training.after_step(left, evaluates=evaluates, saves=False)
        orders = self._orders
        loop.batch_progress.is_last_batch |= orders.end_epoch or orders.end_training
        if orders.end_training:
            trainer.should_stop, trainer.fit_loop.min_epochs, loop.min_steps = True, 0, None
        self._real_end(*arguments)
        self._orders = Orders()
        if orders.save:  # Gathering the state is the part of a save that takes memory.
            trainer._checkpoint_connector.dump_checkpoint()
