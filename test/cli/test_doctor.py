"""`opmem doctor`."""

import re

from opmem._torch import library
from support import OPMEM, run, run_python, write_script


def states_in(output):
    return {part: state for state, part in re.findall(r"(?m)^(ok|absent|BROKEN) +(.+?)  ", output)}


def test_it_builds_ahead_so_that_an_image_needs_no_compiler(tmp_path):
    # A compiler with a cache: the suite compiles each library once, and that takes a minute.
    built = [library.load()._name]
    values = library._SOURCES.with_name("virtual_gpu")
    with library._built(f"virtual_gpu-{library._fingerprint(values)}.so", values) as path:
        built.append(path)
    compiler = write_script(
        tmp_path / "c++", f'#!/bin/sh\ncat >/dev/null\ncp "{path.parent}/${{4##*/}}" "$4"\n'
    )
    compiler.chmod(0o755)
    cache = tmp_path / "cache"
    result = run(OPMEM, "doctor", env={"CXX": compiler, "OPMEM_CACHE_DIR": cache}, cwd=tmp_path)

    states = states_in(result.stdout)
    assert states.pop("CUDA") != "BROKEN"
    parts = "Python, opmem run, --heap, NumPy, JAX, PyTorch, adapter cache, virtual GPU, pytest"
    assert states == dict.fromkeys([*parts.split(", "), "notebooks"], "ok")
    assert {each.name for each in cache.glob("*.so")} == {
        str(each).split("/")[-1] for each in built
    }
    assert {each.name for each in tmp_path.iterdir()} == {"c++", "cache"}
    source = "import torch, opmem\nwith opmem.testing.assert_memory(allocated=4): torch.empty(1)"
    run_python(source, env={"CXX": "/absent", "OPMEM_CACHE_DIR": cache})


def test_it_says_how_to_mend_each_part_and_outlives_a_crash(tmp_path):
    write_script(tmp_path / "jax.py", "import os; os.abort()")
    env = {"CXX": "/absent", "OPMEM_CACHE_DIR": tmp_path, "PYTHONPATH": tmp_path}
    output = run(OPMEM, "doctor", status=1, env=env, cwd=tmp_path).stdout
    assert [part for part, state in states_in(output).items() if state != "ok"] == [
        "JAX",
        "PyTorch",
    ]
    assert "died of Aborted" in output
    assert "apt install g++" in output
    assert output.endswith("To fix: JAX, PyTorch.\n")
