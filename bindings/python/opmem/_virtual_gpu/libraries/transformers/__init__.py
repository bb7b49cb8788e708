"""Hugging Face Transformers. TRL's trainers derive from its Trainer."""

from __future__ import annotations

import functools
import math
import sys
from typing import Any

from opmem._import_watch import ImportWatch
from opmem._virtual_gpu import results
from opmem._virtual_gpu.libraries.transformers import (
    accumulation,
    generation,
    loading,
    missing_weights,
    trainer_changes,
    training_arguments,
)
from opmem._virtual_gpu.trial.job import Job
from opmem._virtual_gpu.trial.schedules import counters
from opmem._virtual_gpu.trial.training import Position, Training

WEIGHT_MODULES = {"transformers.core_model_loading", "transformers.initialization"}
WEIGHT_FUNCTIONS = {"_init_weights", "_load_pretrained_model"}
PHASES = {
    **{("transformers.trainer", name): "evaluation" for name in ("evaluate", "predict")},
    **{("transformers.trainer", name): "save" for name in ("_save_checkpoint", "save_model")},
}
GATHERS_ON_HOST = {("transformers.trainer", "evaluation_loop")}
CHECKPOINTS_NONE = ["activation_checkpointing_disable", "gradient_checkpointing_disable"]
IMPORTS_TORCH_LATER = {"transformers"}
TRAINER_MODULES = {"transformers.trainer"}
SETTINGS_CLASSES = {("transformers.training_args", "TrainingArguments")}


def join_changes() -> None:
    ImportWatch(["transformers.training_args"], training_arguments.watch)
    ImportWatch(["transformers.modeling_utils"], loading.watch)
    ImportWatch(["transformers.trainer"], trainer_changes.watch)


def join_process() -> None:
    ImportWatch(["transformers.trainer_pt_utils"], _join_logits_without_copying)
    ImportWatch(["transformers.modeling_utils"], _notice_streamed_weights)
    ImportWatch(["transformers.modeling_utils"], missing_weights.supply)


def _notice_streamed_weights(name: str) -> None:
    """from_pretrained warms the allocator up only if it has a device_map."""
    module: Any = sys.modules[name]
    real = getattr(module, "caching_allocator_warmup", None)
    if real is None:
        return

    @functools.wraps(real)
    def warm_up(*arguments: Any, **named: Any) -> Any:
        results.send(streams_weights=True)
        return real(*arguments, **named)

    module.caching_allocator_warmup = warm_up


def _join_logits_without_copying(name: str) -> None:
    """With eval_accumulation_steps, NumPy joins the batches, and would touch every page."""
    from opmem._virtual_gpu import weights  # It imports torch.

    module: Any = sys.modules[name]
    real = module.numpy_pad_and_concatenate

    @functools.wraps(real)
    def concatenate(first: Any, second: Any, *rest: Any, **named: Any) -> Any:
        if not (weights.is_skipped(first) and weights.is_skipped(second)):
            return real(first, second, *rest, **named)
        widths = map(max, first.shape[1:], second.shape[1:])
        return weights.skipped_array((len(first) + len(second), *widths), first.dtype)

    module.numpy_pad_and_concatenate = concatenate


def join_trial(job: Job) -> None:
    ImportWatch(["transformers.trainer_callback"], functools.partial(_follow_callbacks, job))
    if job.is_steered:
        ImportWatch(["transformers.generation.utils"], generation.skip_repeated_steps)
        skip_passes = functools.partial(accumulation.skip_repeated_passes, job)
        ImportWatch(["transformers.trainer"], skip_passes)


def _follow_callbacks(job: Job, name: str) -> None:
    """Not by a callback of our own, which the program could see and a checkpoint would record."""
    handler: Any = sys.modules[name].CallbackHandler
    real, follower = handler.call_event, _Follower(job)

    @functools.wraps(real)
    def call_event(self: Any, event: str, args: Any, state: Any, *rest: Any, **named: Any) -> Any:
        control = real(self, event, args, state, *rest, **named)
        if action := getattr(follower, event, None):
            follower.callbacks = {type(each).__module__ for each in self.callbacks}
            action(args, state, control)
        return control

    handler.call_event = call_event
    # Made-up scores never improve, and a real job may run all of its epochs.
    sys.modules[name].EarlyStoppingCallback.check_metric_value = lambda *arguments, **named: None


def _phases(evaluates: bool, saves: bool) -> set[str]:
    return {name for name, is_due in (("evaluation", evaluates), ("save", saves)) if is_due}


def _has_only_known_subclasses(trainer: type) -> bool:
    """Another library's may change its work by the epoch, with no callback."""
    return trainer.__module__.startswith(("transformers.", "trl.")) and all(
        map(_has_only_known_subclasses, trainer.__subclasses__())
    )


class _Follower:
    def __init__(self, job: Job) -> None:
        self.callbacks: set[str] = set()  # Their modules.
        self._job = job
        self._training: Training | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any) -> None:
        phases = _phases(args.eval_strategy != "no", args.save_strategy != "no")
        step = counters.of_attribute("global_step", state, "global_step", state.max_steps - 1)
        self._training = Training(self._job, state.max_steps - state.global_step, phases, [step])
        self._epoch_start = state.global_step

    def on_epoch_begin(self, args: Any, state: Any, control: Any) -> None:
        self._epoch_start = state.global_step

    def on_step_end(self, args: Any, state: Any, control: Any) -> None:
        if self._training is None:
            return
        # Data with no length has one epoch that never ends.
        position = Position(None, None, _phases(control.should_evaluate, control.should_save))
        if state.num_train_epochs < sys.maxsize:
            taken, part = state.global_step - self._epoch_start, state.epoch % 1
            position.steps_left_in_epoch = max(round(taken / part) - taken, 0) if part else 0
            position.epochs_left = state.num_train_epochs - math.ceil(state.epoch)
        position.is_plain = all(each.startswith("transformers.") for each in self.callbacks)
        position.is_plain &= _has_only_known_subclasses(sys.modules["transformers.trainer"].Trainer)
        orders = self._training.after_step(position)
        control.should_evaluate = "evaluation" in orders.phases
        control.should_save = "save" in orders.phases
        control.should_epoch_stop |= orders.end_epoch
        control.should_training_stop |= orders.end_training

    def on_epoch_end(self, args: Any, state: Any, control: Any) -> None:
        if self._training is not None and self._training.has_cut():  # Both have run by now.
            control.should_evaluate = control.should_save = False

    def on_evaluate(self, args: Any, state: Any, control: Any) -> None:
        Training.report({"evaluation"})

    def on_save(self, args: Any, state: Any, control: Any) -> None:
        Training.report({"save"})

    def on_train_end(self, args: Any, state: Any, control: Any) -> None:
        if self._training is not None:
            self._training.end()
        self._training = None
