"""Fits torch to the virtual GPU as the program imports it."""

import atexit
import os
import sys
from pathlib import Path
from typing import Any

from opmem import _core, _sandbox
from opmem._cache import cache_folder
from opmem._import_watch import ImportWatch
from opmem._virtual_gpu import (
    backward_threads,
    connections,
    ending,
    guesses,
    libraries,
    missing,
    ranks,
    results,
)
from opmem._virtual_gpu.ranks import checkpoints, objects, peers, splits
from opmem._virtual_gpu.request import amend, is_trial, request

_VALUES = Path(__file__).parent.parent / "share" / "opmem" / "virtual_gpu"


def watch() -> None:
    atexit.register(backward_threads.wait_until_idle)  # First, so that it runs last.
    peers.note_origin()
    guesses.listen()
    missing.listen()
    _use_own_kernel_caches()
    for join_process in libraries.each("join_process"):
        join_process()
    if _sandbox.is_around():
        _core.read_unchanged_files_directly()
        connections.watch()
        for go_offline in libraries.each("go_offline"):
            go_offline()
    if ranks.count():
        ranks.set_environment()
    if is_trial():
        from opmem._virtual_gpu import changes, trial

        trial.start()
        changes.start()
    ImportWatch(["torch"], _prepare_torch)


def _use_own_kernel_caches() -> None:
    """Autotuning on made-up times must not enter the caches that a real run reads."""
    if request.kernel_cache:  # A parent has, and may have chosen others since.
        return
    folder = cache_folder() / "virtual-gpu-kernels"
    if os.access(next(filter(os.path.exists, (folder, *folder.parents))), os.W_OK):
        _sandbox.keep(folder)
    else:
        folder = Path(os.environ.get("TMPDIR", "/tmp"), f"opmem-kernels-{os.getuid()}")
    amend(kernel_cache=str(folder))
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor")
    os.environ["TRITON_CACHE_DIR"] = str(folder / "triton")
    os.environ["PYTORCH_KERNEL_CACHE_PATH"] = str(folder / "torch")


def _prepare_torch(name: str) -> None:
    torch = sys.modules[name]
    _require_cuda_build(torch)
    results.send(torch_version=str(torch.__version__))
    from opmem._torch import library
    from opmem._virtual_gpu import uses, weights
    from opmem._virtual_gpu.placeholders import loading

    try:
        values = library.load(_VALUES)
    except _core.Error as error:
        ending.end_process(f"the virtual GPU cannot start: {error}", status=2)
    values.opmem_virtual_gpu_compute_small_tensors()
    uses.watch(values)
    weights.skip_large(values)
    loading.watch(values)
    weights.count_mapped_files()
    if is_trial() and not request.has_real_writes:
        weights.skip_checksums()
    objects.watch()
    checkpoints.watch()
    splits.watch(torch)
    if ranks.count() or is_trial():
        ranks.meet_nobody(torch, values)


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
