"""On a GPU, a plan comes from a dump. XLA's compiler needs no card, but running its code does."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import jax
import opmem
from jax_programs import matrices, scan
from opmem._jax import dumps
from support import REPOSITORY, run


def test_plans_from_the_real_cuda_compiler():
    nvcc = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc")
    toolkit = os.environ.get("CUDAToolkit_ROOT") or nvcc.resolve().parent.parent  # noqa: SIM112
    environment = {
        "PYTHONPATH": REPOSITORY / "build/jax-cuda",
        "JAX_PLATFORMS": "cpu",
        "XLA_FLAGS": f"--xla_gpu_autotune_level=0 --xla_gpu_cuda_data_dir={toolkit}",
    }
    tests = Path(__file__).with_name("for_a_gpu.py")
    run(sys.executable, "-m", "pytest", "-pno:cacheprovider", tests, env=environment)


def test_a_run_with_a_dumped_plan_has_the_same_peak_and_leaves_no_file(monkeypatch, tmp_path):
    def peak_of_new_function():
        function, arguments = jax.jit(lambda w, x: scan(w, x)), matrices()
        with opmem.profile() as prof:
            function(*arguments)
        assert prof.warnings == []
        return function, prof.peak().planned_bytes

    _, plain = peak_of_new_function()
    monkeypatch.setattr(dumps, "is_needed", lambda _: True)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    _function, dumped = peak_of_new_function()
    assert (dumped, len(dumps._dumps), list(tmp_path.iterdir())) == (plain, 1, [])
