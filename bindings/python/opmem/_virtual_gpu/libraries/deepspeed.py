"""DeepSpeed."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from opmem._import_watch import ImportWatch
from opmem._virtual_gpu import ending
from opmem._virtual_gpu.changes import loop, record
from opmem._virtual_gpu.request import card_count, is_trial
from opmem._virtual_gpu.trial import launchers
from opmem._virtual_gpu.trial.job import Job

_ENGINE = "deepspeed.runtime.engine"
PHASES = {(_ENGINE, name): "save" for name in ("save_checkpoint", "save_16bit_model")}
FAULT_CHECKS = {("deepspeed.runtime.utils", "is_invalid_grad_norm")}
WEIGHT_MODULES = {
    f"deepspeed.runtime.zero.{name}" for name in ("partition_parameters", "stage3", "stage_1_and_2")
}
_OPTIMIZER_KERNELS = {"cpu_adam", "cpu_adagrad", "cpu_lion", "fused_adam", "fused_lion"}


def join_process() -> None:
    ImportWatch(["deepspeed.ops.op_builder.builder"], _replace_optimizer_kernels)
    ImportWatch([_ENGINE], _load_own_shard_alone)


def _load_own_shard_alone(name: str) -> None:
    """A load looks for every rank's file, and a save on the virtual GPU leaves only one."""
    engine: Any = sys.modules[name].DeepSpeedEngine
    real = getattr(engine, "_get_mp_rank_zero_checkpoint_names", None)
    if real is None:
        return

    @functools.wraps(real)
    def names_of_shards(*arguments: Any, **named: Any) -> list[str]:
        names: list[str] = real(*arguments, **named)
        saved = [each for each in names if os.path.exists(each)]
        return saved * len(names) if len(saved) == 1 else names

    engine._get_mp_rank_zero_checkpoint_names = names_of_shards


def _replace_optimizer_kernels(name: str) -> None:
    builder: Any = sys.modules[name].OpBuilder
    real = builder.load

    @functools.wraps(real)
    def load(self: Any, *arguments: Any, **named: Any) -> Any:
        if self.name in _OPTIMIZER_KERNELS:
            return _Kernels()
        try:
            return real(self, *arguments, **named)
        except Exception as error:
            error.opmem_unbuilt_op = self.name  # type: ignore[attr-defined]
            raise

    builder.load = load
    if is_trial():
        ending.before_exit(_blame_unbuilt_op)


def _blame_unbuilt_op() -> None:
    """The real job's machine may have the tools that this one lacks."""
    if op := getattr(getattr(sys, "last_value", None), "opmem_unbuilt_op", None):
        ending.set_stop(
            f"DeepSpeed cannot build its op {op} on this machine: install what `ds_report` lists "
            "for it, such as the CUDA Toolkit or libaio, or turn off the feature that uses it",
            "refusal",
        )


class _Kernels:
    """They update their arguments in place, and allocate nothing. The real ones take minutes and
    nvcc to compile, and those for the CPU would touch every page of the offloaded state."""

    def __getattr__(self, name: str) -> Callable[..., object]:
        from opmem._virtual_gpu import weights  # It imports torch.

        if name.startswith("__"):
            raise AttributeError(name)
        if name.endswith("_supported"):  # As on a CPU with AVX-512.
            return lambda: True
        if name.endswith("_block_numel"):
            return lambda: 128
        return lambda *arguments: weights.make_unknown(arguments)


def join_trial(job: Job) -> None:
    ImportWatch([_ENGINE], functools.partial(_count_steps, job))
    ImportWatch(["deepspeed.launcher.runner"], _replace_launcher)


def _count_steps(job: Job, name: str) -> None:
    """In one step, ZeRO-3 steps its inner optimizer once for each group of weights."""
    engine: Any = sys.modules[name].DeepSpeedEngine
    engine._take_model_step = job.steps.counted(engine._take_model_step)


def _replace_launcher(name: str) -> None:
    runner: Any = sys.modules[name]
    runner.main = functools.partial(_become_first_rank, runner)


def _become_first_rank(runner: Any, words: list[str] | None = None) -> NoReturn:
    """The launcher's own parsers give the size of the job, and no other host is contacted."""
    given = runner.parse_args(words)
    sizes = _host_sizes(runner, given)
    launchers.play_one_of(sum(sizes), sizes[0])
    os.environ.update(CROSS_RANK="0", CROSS_SIZE=str(len(sizes)), LOCAL_SIZE=str(sizes[0]))
    for folder in runner.DEEPSPEED_ENVIRONMENT_PATHS if len(sizes) > 1 else ():
        if (file := Path(folder, runner.DEEPSPEED_ENVIRONMENT_NAME)).is_file():
            lines = (line.strip().partition("=") for line in file.read_text().splitlines())
            os.environ.update({key: value for key, _, value in lines if value})
    python = [] if given.no_python else [sys.executable, "-u", *["-m"] * given.module]
    rank = [] if given.no_local_rank else [f"--local_rank={os.environ['LOCAL_RANK']}"]
    command = [*python, given.user_script, *rank, *given.user_args]
    sys.stdout.flush()
    os.execvp(command[0], command)


def _host_sizes(runner: Any, given: Any) -> list[int]:
    """The ranks on each host. Where the command names cards, the virtual machine has them."""
    visible = os.environ.pop("CUDA_VISIBLE_DEVICES", "")
    hosts = runner.fetch_hostfile(given.hostfile)
    if not hosts:
        cards = len(visible.split(",")) if visible else card_count()
        hosts = {"localhost": launchers.MAX_CARDS if ":" in given.include else cards}
    chosen = runner.parse_inclusion_exclusion(hosts, given.include, given.exclude)
    sizes = [given.num_gpus if given.num_gpus > 0 else len(each) for each in chosen.values()]
    return (sizes * given.num_nodes)[: given.num_nodes] if given.num_nodes > 0 else sizes


def join_changes() -> None:
    ImportWatch([_ENGINE], _leave_to_configuration)


def _leave_to_configuration(name: str) -> None:
    engine: Any = sys.modules[name].DeepSpeedEngine
    real = engine.__init__

    @functools.wraps(real)
    def init(self: Any, *arguments: Any, **named: Any) -> None:
        if not loop.is_trainers():
            kinds = ("micro_batch", "shard", "offload", "bf16", *record.OPTIMIZER_KINDS)
            record.rule_out(kinds, "DeepSpeed's configuration decides that")
            for kind in kinds:
                record.wants(kind)
        real(self, *arguments, **named)

    engine.__init__ = init
