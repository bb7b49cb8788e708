"""The adapter beside the rest of PyTorch."""

import fcntl
import gzip
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import opmem
import pytest
import torch
from opmem._torch import library
from support import (
    EVERYTHING,
    REPOSITORY,
    M,
    kinds_of,
    rows_of,
    run,
    run_python,
    until,
    write_script,
)
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.profiler import ProfilerActivity, schedule, tensorboard_trace_handler


def test_code_written_for_torch_profiler_runs_with_a_schedule(tmp_path):
    cycles = []

    def on_trace_ready(prof):
        rows = rows_of(prof)
        cycles.append(
            (prof.step_num, rows["ProfilerStep*"].count, rows["aten::empty"].cpu_memory_usage)
        )
        prof.key_averages().table(sort_by="self_cuda_time_total", row_limit=-1)
        tensorboard_trace_handler(str(tmp_path), use_gzip=True)(prof)

    with opmem.profile(
        activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA],
        schedule=schedule(skip_first=1, wait=1, warmup=1, active=2, repeat=2),
        on_trace_ready=on_trace_ready,
        trace=tmp_path / "run.opmem",
    ) as prof:
        for step in range(12):
            torch.empty(step, dtype=torch.uint8)
            prof.step()

    assert cycles == [(5, 2, 3 + 4), (9, 2, 7 + 8)]
    assert opmem.load(tmp_path / "run.2.opmem").totals().allocated == prof.totals().allocated == 15
    traces = [json.loads(gzip.decompress(path.read_bytes())) for path in tmp_path.glob("*.gz")]
    assert [len(trace["traceEvents"]) > 4 for trace in traces] == [True, True]


def test_without_ops_torchs_own_scopes_remain():
    with opmem.profile(ops=False) as prof, torch.profiler.record_function("mine"):
        _kept = torch.ones(100, dtype=torch.uint8)
    assert {key: row.self_cpu_memory_usage for key, row in rows_of(prof).items()} == {"mine": 100}


def test_nested_profiles_each_keep_their_own_options():
    with opmem.profile(ops=False) as outer:
        with opmem.profile(record_shapes=True) as inner:
            torch.ones(3, 4).neg()
        torch.ones(5)
    assert list(rows_of(outer)) == ["[memory]"]
    assert (outer.totals().allocated, inner.totals().allocated) == (116, 96)
    assert rows_of(inner, group_by_input_shape=True)["aten::neg"].input_shapes == [[3, 4]]


def test_backward_on_another_thread_is_seen():
    x = torch.ones(1000, 1000, requires_grad=True)
    with opmem.profile() as prof:
        thread = threading.Thread(target=(x * x).sum().backward)
        thread.start()
        thread.join()
    assert rows_of(prof)["MulBackward0"].cpu_memory_usage == 2 * x.nbytes
    assert prof.live().bytes == x.grad.nbytes
    assert prof.warnings == []


def test_shared_memory_and_resize_of_an_older_tensor_count():
    older = torch.empty(0, dtype=torch.uint8)
    with opmem.profile() as prof:
        older.resize_(M)
        shared = torch.empty(2 * M, dtype=torch.uint8).share_memory_()
        assert prof.live().bytes == M + shared.untyped_storage().nbytes()
        del older, shared
    assert (prof.live().bytes, prof.warnings) == (0, [])


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*")
def test_dataloader_workers_run_and_stay_out_of_the_profile(method, tmp_path):
    data = torch.utils.data.TensorDataset(torch.arange(64_000.0).reshape(64, 1000))
    loader = torch.utils.data.DataLoader(data, 8, num_workers=2, multiprocessing_context=method)
    with opmem.profile(trace=tmp_path / "run.opmem", with_stack=True) as prof:
        batches = [batch for (batch,) in loader]
    assert torch.equal(torch.cat(batches), data.tensors[0])
    assert "aten::stack" not in rows_of(prof)
    assert sum(block.size == 32_000 for block in prof.live().blocks) == 8
    assert opmem.load(tmp_path / "run.opmem").totals().allocated == prof.totals().allocated


@pytest.mark.parametrize("order", ["ours, theirs", "theirs, ours"])
def test_torch_profiler_works_inside_and_outside_a_profile(order):
    run_python(f"""
        import torch, opmem
        ours, theirs = opmem.profile(), torch.profiler.profile(profile_memory=True)
        with {order}:
            tensor = torch.empty(1000, dtype=torch.uint8)
            with torch.profiler.record_function("free"):
                del tensor
        for prof in (ours, theirs):
            rows = {{row.key: row.cpu_memory_usage for row in prof.key_averages()}}
            assert (rows["aten::empty"], rows["free"]) == (1000, -1000), rows
        assert [warning.kind for warning in ours.warnings] == ["torch_profiler_active"]
    """)


def test_the_thread_reporter_comes_back_after_torch_profiler_and_looks_idle_to_torch():
    older = torch.empty(0, dtype=torch.uint8)
    with opmem.profile() as prof:
        assert not torch.autograd._profiler_enabled()
        with torch.profiler.profile():
            pass
        older.resize_(100)
    assert prof.totals().allocated == 100


def test_a_profile_stopped_from_another_thread_leaves_torch_profiler_working():
    run_python("""
        import threading, torch, opmem
        prof = opmem.profile()
        prof.start()
        thread = threading.Thread(target=prof.stop)
        thread.start(), thread.join()
        with torch.profiler.profile(profile_memory=True) as theirs:
            torch.ones(2)
        assert theirs.key_averages()
    """)


def test_profiles_start_and_stop_while_other_threads_train():
    done = threading.Event()

    def train():
        model = nn.Linear(8, 8)
        while not done.is_set():
            with torch.profiler.record_function("step"):
                model(torch.ones(2, 8)).sum().backward()

    threads = [threading.Thread(target=train) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        for i in range(200):
            with opmem.profile(record_shapes=i % 2, with_stack=i % 3, with_tensors=i % 5) as prof:
                torch.ones(12345, dtype=torch.uint8)
            assert 12345 <= prof.peak().bytes < 20_000
    finally:
        done.set()
        for thread in threads:
            thread.join()


def test_unusual_tensors_pass_through_with_every_option():

    with opmem.profile(**EVERYTHING) as prof:
        nn.Linear(4, 4, device="meta")(torch.ones(2, 4, device="meta"))
        nn.LazyLinear(3)(torch.ones(2, 4))
        nn.Embedding(9, 4, sparse=True)(torch.tensor([1])).sum().backward()
        torch.vmap(torch.func.grad(lambda x: nn.ReLU()(x).sum()))(torch.ones(3, 2))
        nn.ReLU()(torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], layout=torch.jagged))
        with FakeTensorMode():
            nn.Linear(4, 4)(torch.ones(2, 4)).sum().backward()
        with torch.inference_mode():
            nn.Linear(4, 4)(torch.ones(2, 4))
    assert set(kinds_of(prof)) <= {"unknown_free"}
    assert prof.peak().bytes == sum(prof.peak().by("role").values()) > 0


def test_the_resnet18_example_prints_its_table():
    output = run(sys.executable, REPOSITORY / "docs/examples/resnet18_table.py").stdout
    assert "[[5, 3, 224, 224], [64, 3, 7, 7]" in output


FIRST_USE = """
import torch, opmem
with opmem.profile() as prof:
    torch.ones(3)
assert prof.totals().allocated == 12
"""


def test_with_no_compiler_the_error_says_what_to_install(tmp_path):
    environment = {"OPMEM_CACHE_DIR": tmp_path, "PATH": tmp_path, "CXX": ""}
    assert "apt install g++" in run_python(FIRST_USE, env=environment, status=1).stderr


def test_ranks_that_start_together_compile_once_even_after_a_kill_mid_build(tmp_path):
    # The suite has compiled the adapter already. This hands that over when the test allows it.
    cache, go = tmp_path / "cache", tmp_path / "go"
    script = f"""
        #!/bin/sh
        cat >/dev/null
        echo partial >"$4"
        flock {go} cp {library.load()._name} "$4"
    """
    (compiler := write_script(tmp_path / "c++", script)).chmod(0o755)

    def start():
        return subprocess.Popen(
            [sys.executable, "-c", FIRST_USE],
            env={**os.environ, "OPMEM_CACHE_DIR": str(cache), "CXX": str(compiler)},
            stderr=subprocess.PIPE,
            text=True,
        )

    def waiting_for(path):
        locks = Path("/proc/locks").read_text().splitlines()
        return sum("->" in line and f":{path.stat().st_ino} " in line for line in locks)

    with open(go, "w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        with start() as killed:
            until(lambda: waiting_for(go) == 1)
            killed.kill()  # Its compiler goes on.
        ranks, [lock] = [start() for _ in range(3)], cache.glob("*.lock")
        until(lambda: (waiting_for(go), waiting_for(lock)) == (2, 2))
    messages = "".join(rank.communicate()[1] for rank in ranks)
    assert [rank.returncode for rank in ranks] == [0, 0, 0], messages
    assert messages.count("compiling the adapter") == 1
