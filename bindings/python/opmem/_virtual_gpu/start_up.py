"""Fits torch to the virtual GPU as the program imports it."""

import functools
import sys
from pathlib import Path
from typing import Any

from opmem import _core
from opmem._import_watch import ImportWatch
from opmem._virtual_gpu import ending, failures, guesses, launchers, ranks, saves
from opmem._virtual_gpu.steps import Steps

_VALUES = Path(__file__).parent.parent / "share" / "opmem" / "virtual_gpu"


def watch() -> None:
    guesses.listen()
    saves.watch()
    if ranks.count():
        ranks.set_environment()
    steps = None
    if ending.is_trial():
        ending.watch()
        launchers.watch()
        steps = Steps()
        steps.count_marks()
    ImportWatch(["torch"], functools.partial(_prepare_torch, steps))


def _prepare_torch(steps: Steps | None, name: str) -> None:
    torch = sys.modules[name]
    _require_cuda_build(torch)
    from opmem._torch import library
    from opmem._virtual_gpu import weights

    try:
        values = library.load(_VALUES)
    except _core.Error as error:
        ending.end_process(f"the virtual GPU cannot start: {error}", status=2)
    values.opmem_virtual_gpu_compute_small_tensors()
    weights.skip_large(values)
    ranks.refuse_unsent_objects()
    if ranks.count() or steps is not None:
        ranks.meet_nobody(torch)
    if steps is not None:
        steps.count_optimizers(torch)
        failures.end_at_first(torch)


def _require_cuda_build(torch: Any) -> None:
    cuda = torch.version.cuda
    if cuda is None or int(cuda.split(".")[0]) not in (12, 13):
        built_for = "has no CUDA" if cuda is None else f"is built for CUDA {cuda}"
        ending.end_process(
            f"the virtual GPU needs a torch built for CUDA 12 or 13, and torch {torch.__version__} "
            f"{built_for}. PyPI's build for Linux is one, and installs with no card or driver: "
            "pip install --force-reinstall torch",
            status=2,
        )
