"""Tests one part of opmem on an allocation of known size, and writes the results to a file.

Each part runs in its own process, because a broken framework may crash.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import opmem
from opmem import _core
from opmem._cache import cache_folder

_SIZE = 4 << 20
Finding = tuple[str, str, str]  # "ok", "absent" or "BROKEN"; the part's name; the message.


def _try(part: str, works: str, allocate: Callable[[], Any], device: str = "cpu") -> Finding:
    with opmem.profile(with_stack=True) as results:
        kept = allocate()
    del kept
    if doubts := _core.doubts(results._report(), device):
        return "BROKEN", part, "\n".join(doubts) + "\nSee opmem's docs/coverage.md."
    if _SIZE not in (block.size for block in results.peak(device).blocks):
        return "BROKEN", part, f"a profile did not see an array of 4 MiB on {device}"
    return "ok", part, works


def _imported(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise opmem.Error(
            f"`import {name}` fails, even without opmem: {error}\nReinstall {name}."
        ) from error


def python() -> Iterator[Finding]:
    with opmem.profile(with_stack=True) as results:
        pass
    version = sys.version.split()[0]
    if missing := [each for each in results.warnings if each.kind == "no_stacks"]:
        yield "BROKEN", "Python", f"{version} cannot record source lines: {missing[0]}"
    else:
        yield "ok", "Python", f"{version}, with lines and stacks"


def numpy() -> Iterator[Finding]:
    numpy = _imported("numpy")
    yield _try("NumPy", numpy.__version__, lambda: numpy.empty(_SIZE, "u1"))


def jax() -> Iterator[Finding]:
    jax = _imported("jax")
    fill = jax.jit(lambda: jax.numpy.ones(_SIZE, "uint8"))
    device = "cuda:0" if jax.default_backend() == "gpu" else "cpu"
    found = _try(
        "JAX", f"{jax.__version__}, on {device}", lambda: fill().block_until_ready(), device
    )
    hint = "\nopmem is tested with JAX 0.10: pip install 'jax==0.10.*'"
    yield found if found[0] == "ok" else (*found[:2], found[2] + hint)


def _try_torch(part: str, works: str, device: str) -> Finding:
    torch = sys.modules["torch"]
    return _try(part, works, lambda: torch.empty(_SIZE, dtype=torch.uint8, device=device), device)


def _adapter_cache() -> Finding:
    from opmem._torch import library

    folder = cache_folder()
    if not os.path.exists(library.load()._name):
        return (
            "BROKEN",
            "adapter cache",
            f"{folder} cannot be written, so each process compiles the adapter again.\n"
            "Set OPMEM_CACHE_DIR to a writable folder.",
        )
    note = "\nOther users, as in a container, must set OPMEM_CACHE_DIR to this folder."
    return "ok", "adapter cache", f"{folder}{'' if os.environ.get('OPMEM_CACHE_DIR') else note}"


def torch() -> Iterator[Finding]:
    torch = _imported("torch")
    from opmem._torch import library

    yield _try_torch("PyTorch", f"{torch.__version__}, and its adapter is built", "cpu")
    yield _adapter_cache()
    cuda = torch.version.cuda
    if cuda is not None and not library._cuda_flags():
        yield (
            "BROKEN",
            "CUDA",
            "CUDA's headers were not found, so requested sizes and segments are missing.\n"
            f"Set CUDA_HOME to a CUDA {cuda} toolkit, and run opmem doctor again.",
        )
    elif torch.cuda.is_available():
        yield _try_torch("CUDA", torch.cuda.get_device_name(), "cuda:0")
    else:
        yield (
            "absent",
            "CUDA",
            "torch is built without CUDA" if cuda is None else "torch finds no GPU",
        )
    if cuda is None or int(cuda.split(".")[0]) not in (12, 13):
        yield (
            "absent",
            "virtual GPU",
            "needs a torch built for CUDA 12 or 13, though no GPU.\n"
            "To get PyPI's CUDA build: pip install --force-reinstall torch",
        )


def virtual_gpu() -> Iterator[Finding]:
    torch = _imported("torch")
    if torch.arange(4, device="cuda").sum().item() != 6:
        raise opmem.Error("a test sum on the virtual GPU is wrong. Reinstall opmem.")
    yield _try_torch("virtual GPU", "built, for opmem fit and --virtual-gpu", "cuda:0")


if __name__ == "__main__":
    name, part, path = sys.argv[1:]
    with open(path, "w", buffering=1) as findings:
        try:
            for finding in globals()[name]():
                print(json.dumps(finding), file=findings)
        except Exception as error:
            text = (
                str(error)
                if isinstance(error, opmem.Error)
                else f"the test program failed: {error!r}"
            )
            print(json.dumps(("BROKEN", part, text)), file=findings)
