"""DeepSpeed."""

import functools
import sys
from typing import Any

from opmem._import_watch import ImportWatch
from opmem._virtual_gpu.trial.job import Job

_ENGINE = "deepspeed.runtime.engine"
PHASES = {(_ENGINE, name): "save" for name in ("save_checkpoint", "save_16bit_model")}
FAULT_CHECKS = {("deepspeed.runtime.utils", "is_invalid_grad_norm")}


def join_trial(job: Job) -> None:
    ImportWatch([_ENGINE], functools.partial(_count_steps, job))


def _count_steps(job: Job, name: str) -> None:
    """In one step, ZeRO-3 steps its inner optimizer once for each group of weights."""
    engine: Any = sys.modules[name].DeepSpeedEngine
    engine._take_model_step = job.steps.counted(engine._take_model_step)
