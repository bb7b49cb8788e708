"""PyTorch Lightning, under both of its names."""

from __future__ import annotations

import dataclasses
import functools
import math
import os
import sys
from typing import Any

from opmem._import_watch import ImportWatch
from opmem._virtual_gpu.libraries.lightning import trainer_changes
from opmem._virtual_gpu.trial import launchers
from opmem._virtual_gpu.trial.job import Job
from opmem._virtual_gpu.trial.schedules import counters
from opmem._virtual_gpu.trial.training import Orders, Position, Training

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_FABRICS = ("lightning.fabric", "lightning_fabric")
PHASES = {
    (f"{package}.{module}", function): phase
    for package in _PACKAGES
    for module, function, phase in (
        ("loops.evaluation_loop", "run", "evaluation"),
        ("loops.prediction_loop", "run", "evaluation"),
        ("trainer.connectors.checkpoint_connector", "dump_checkpoint", "save"),
    )
}
RETRYING_FUNCTIONS = {
    (f"{package}.tuner.batch_size_scaling", f"_run_{search}_scaling")
    for package in _PACKAGES
    for search in ("power", "binsearch", "binary")
}
TRAINER_MODULES = {f"{package}.trainer.trainer" for package in _PACKAGES}
SETTINGS_CLASSES = {(module, "Trainer") for module in TRAINER_MODULES}


def join_process() -> None:
    ImportWatch([f"{name}.plugins.io.torch_io" for name in _FABRICS], _save_with_no_buffer)


def _save_with_no_buffer(name: str) -> None:
    """Lightning first saves into memory, where a checkpoint's untouched pages would be real."""
    module: Any = sys.modules[name]
    real = module._atomic_save

    @functools.wraps(real)
    def save(checkpoint: Any, path: Any, *rest: Any, **named: Any) -> Any:
        if "://" in str(path):
            return real(checkpoint, path, *rest, **named)
        torch = sys.modules["torch"]
        torch.save(checkpoint, path)
        torch.empty(os.path.getsize(path), dtype=torch.uint8, device="cpu")  # That buffer.
        return None

    module._atomic_save = save


def join_changes() -> None:
    ImportWatch(TRAINER_MODULES, trainer_changes.watch)


def join_trial(job: Job) -> None:
    ImportWatch([f"{name}.loops.fit_loop" for name in _PACKAGES], functools.partial(_follow, job))
    ImportWatch([f"{name}.callbacks.early_stopping" for name in _PACKAGES], _never_stop_early)
    modules = [f"{name}.strategies.launchers.subprocess_script" for name in _PACKAGES + _FABRICS]
    ImportWatch(modules, _replace_launcher)


def _replace_launcher(name: str) -> None:
    """It would run the script again for each further rank."""
    launcher: Any = sys.modules[name]._SubprocessScriptLauncher
    real = launcher._call_children_scripts

    def become_first_rank(self: Any) -> None:
        if (ranks := self.num_processes * self.num_nodes) > 1:
            launchers.play_one_of(ranks, self.num_processes)
        else:
            real(self)

    launcher._call_children_scripts = become_first_rank


def _never_stop_early(name: str) -> None:
    """Made-up scores never improve, and a real job may run all of its epochs."""
    sys.modules[name].EarlyStopping._evaluate_stopping_criteria = lambda *arguments: (False, None)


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
        self._orders: Orders | None = None
        self._real_end = self._loop.on_advance_end
        self._real_check = self._loop._should_check_val_fx
        self._loop.on_advance_end = self._end_batch
        self._loop._should_check_val_fx = self._should_validate

    def leave(self) -> None:
        del self._loop.on_advance_end, self._loop._should_check_val_fx
        if self._training is not None:
            self._training.end(is_complete=sys.exc_info()[0] is None)

    def _should_validate(self, *arguments: Any) -> bool:
        if self._orders is None:  # In the midst of a step.
            return bool(self._real_check(*arguments))
        return "evaluation" in self._orders.phases

    def _begin(self) -> Training:
        trainer = self._trainer
        total = trainer.estimated_stepping_batches
        length = int(total) - trainer.global_step + 1 if 0 < total < math.inf else None
        does = {"evaluation": trainer.enable_validation, "save": trainer.checkpoint_callback}
        phases = {phase for phase in does if does[phase]}
        return Training(self._job, length, phases, self._counters(int(total) if length else None))

    def _counters(self, steps: int | None) -> list[counters.Counter]:
        trainer, loop = self._trainer, self._loop
        progress = loop.manual_optimization.optim_step_progress
        if trainer.lightning_module.automatic_optimization:
            progress = loop.automatic_optimization.optim_progress.optimizer.step
        last_epoch = trainer.max_epochs - 1 if trainer.max_epochs > 0 else None
        epochs = trainer.fit_loop.epoch_progress.current
        epoch = counters.of_attribute("current_epoch", epochs, "completed", last_epoch)
        return [
            counters.of_attribute("global_step", progress.total, "completed", steps and steps - 1),
            dataclasses.replace(epoch, stride=0),
        ]

    def _position(self, *arguments: Any) -> Position:
        trainer = self._trainer
        batches = trainer.num_training_batches - self._loop.batch_progress.current.ready
        steps = None if math.isinf(batches) else -(-batches // trainer.accumulate_grad_batches)
        epochs = trainer.max_epochs - trainer.current_epoch - 1 if trainer.max_epochs > 0 else None
        phases = {"evaluation"} if self._real_check(*arguments) else set()
        may_unfreeze = any(hasattr(each, "finetune_function") for each in trainer.callbacks)
        return Position(steps, epochs, phases, may_unfreeze)

    def _end_batch(self, *arguments: Any) -> None:
        trainer, loop = self._trainer, self._loop
        if not loop._should_accumulate():
            self._training = self._training or self._begin()
            self._orders = self._training.after_step(self._position(*arguments))
        orders = self._orders or Orders(set())
        loop.batch_progress.is_last_batch |= orders.end_epoch or orders.end_training
        if orders.end_training:
            trainer.should_stop, trainer.fit_loop.min_epochs, loop.min_steps = True, 0, None
        self._real_end(*arguments)
        self._orders = None
        if "save" in orders.phases:  # Gathering the state is the part of a save that takes memory.
            trainer._checkpoint_connector.dump_checkpoint()
