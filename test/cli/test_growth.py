"""Leaks that unchanged programs have, as `opmem run` and `opmem check --max-growth` tell them."""

import re
import sys

import opmem
import pytest
from support import OPMEM, M, run, write_script


def record(folder, source, *arguments, flags=()):
    """Returns the folder of traces, and what `opmem run` printed."""
    script = write_script(folder / "job.py", source)
    traces = folder / "-".join(["traces", *arguments, *flags])
    command = [OPMEM, "run", *flags, "-o", traces, "--", sys.executable, script, *arguments]
    return traces, run(*command, env={"OMP_NUM_THREADS": 1}).stderr


def gate(traces, limit, status):
    result = run(OPMEM, "check", traces, "--max-growth", limit, status=status)
    return result.stdout + result.stderr


def only_trace(traces):
    [path] = traces.glob("*.opmem")
    return opmem.load(path)


def megabytes(pattern, text):
    found = re.search(pattern.replace("#", r"([\d.]+) MiB"), text)
    assert found, text
    return [float(each) for each in found.groups()]


HANDLER = """
    import sys, numpy

    errors = []

    def handle(request):
        image = numpy.ones(1 << 20, "u1")
        raise ValueError(request)

    for request in range(30):
        try:
            handle(request)
        except ValueError as e:
            errors.append(e if sys.argv[1] == "leaks" else str(e))
"""


def test_a_handler_that_keeps_its_exceptions_grows_with_no_step(tmp_path):
    traces, text = record(tmp_path, HANDLER, "leaks")
    [site] = only_trace(traces).growth()
    assert (site.line, site.bytes_per_step, site.bytes) == (f"{tmp_path}/job.py:6", M, 30 * M)
    assert "errors[*].__traceback__" in site.held_by
    assert "growing block by block" in text
    assert "clear the exception" in gate(traces, "100K", 1)
    assert "no steps" in gate(traces, "2M", 2)

    traces, text = record(tmp_path, HANDLER, "mended")
    assert only_trace(traces).growth() == []
    assert "cannot tell: there are no steps" in text
    assert "opmem.step()" in gate(traces, "2M", 2)


LOOP = """
    import sys, numpy, opmem

    def main(kept, steps):
        history = []
        for step in range(steps):
            batch = numpy.ones(1 << 20, "u1")
            history.append({"array": batch, "text": batch.tobytes() * 2, "sum": 1}[kept])
            opmem.step()

    main(sys.argv[1], int(sys.argv[2]))
"""


def test_the_gate_holds_the_rate_of_a_step_and_fails_closed(tmp_path):
    traces, _ = record(tmp_path, LOOP, "array", "20")
    assert "cpu growth a step 1.00 MiB is within" in gate(traces, "1MiB", 0)
    assert "job.py:6" in gate(traces, "1023KiB", 1)
    assert "--max-growth 'fast'" in gate(traces, "fast", 2)

    traces, text = record(tmp_path, LOOP, "sum", "20")
    assert "no growth in 20 steps" in text
    gate(traces, "0", 0)

    traces, _ = record(tmp_path, LOOP, "array", "3")
    assert "it takes 4 steps, and there were 3" in gate(traces, "1G", 2)


def test_objects_that_are_no_tensors_grow_the_resident_set(tmp_path):
    traces, text = record(tmp_path, LOOP, "text", "30", flags=["--light"])
    assert only_trace(traces).growth() == []
    rate, total = megabytes("RSS grows outside tensors by # a step, # so far", text)
    assert (rate, total) == (pytest.approx(2, rel=0.05), pytest.approx(58, abs=4))
    gate(traces, "1M", 1)
    gate(traces, "3M", 0)


TOTAL = """
    import sys, torch

    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    total = 0
    for step in range(2500):
        optimizer.zero_grad()
        loss = model(torch.ones(4, 8)).square().mean()
        loss.backward()
        optimizer.step()
        total += loss if sys.argv[1] == "leaks" else loss.item()
"""


def test_a_total_with_a_graph_grows_outside_tensors(tmp_path):
    traces, text = record(tmp_path, TOTAL, "leaks")
    assert re.search(r"RSS grows outside tensors by [\d.]+ KiB a step", text), text
    nodes = re.search(r"total\.grad_fn +holds (\d+) nodes", text)
    assert int(nodes[1]) == pytest.approx(2500 * 8, abs=10)
    gate(traces, "1K", 1)

    traces, text = record(tmp_path, TOTAL, "mended")
    assert "no growth in 2500 steps" in text
    gate(traces, "0", 0)


REPLAY = """
    import numpy, opmem

    frames = numpy.zeros((32, 4 << 20), "u1")
    for step in range(20):
        frames[step] = 1
        opmem.step()
"""


def test_a_buffer_that_is_being_filled_is_named_as_a_cause(tmp_path):
    assert re.search(r"job.py:3 +no leak if this block of 128.00 MiB", record(tmp_path, REPLAY)[1])


WORKERS = """
    import multiprocessing, sys, numpy

    names = [f"images/{index:0200}.jpg" for index in range(300_000)]
    if sys.argv[1] == "mended":
        names = numpy.array(names, "S")

    def read():
        assert sum(len(name) for name in names) == 300_000 * 211

    workers = [multiprocessing.get_context("fork").Process(target=read) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
"""


def test_forked_workers_copy_the_list_that_they_read(tmp_path):
    traces, text = record(tmp_path, WORKERS, "leaks")
    [last] = megabytes(r"private memory grows from .*? to # in the largest of 2 forked", text)
    assert last == pytest.approx(300_000 * 272 / M, rel=0.15)
    assert "copy-on-write" in gate(traces, "1M", 1)
    assert "copy-on-write" not in record(tmp_path, WORKERS, "mended")[1]


SHAPES = """
    import sys, jax, numpy

    @jax.jit
    def score(x):
        return (x * 2).sum(0)

    kept = []
    for length in range(2, 32):
        if sys.argv[1] == "leaks":
            kept.append(score(numpy.ones((length, 1024), "f4")))
        else:
            score(numpy.ones((32, 1024), "f4"))
"""


def test_a_function_that_keeps_compiling_is_named_and_its_results_are_still_held(tmp_path):
    traces, text = record(tmp_path, SHAPES, "leaks")
    assert re.search(r"jit\(score\) +30 compilations, from job.py:10", text), text
    [site] = [each for each in only_trace(traces).growth() if each.op == "reduce_sum"]
    assert (site.bytes_per_step, site.bytes, site.held_by) == (4096, 30 * 4096, "job.py: kept[*]")
    assert "compilations" in gate(traces, "100K", 1)

    traces, text = record(tmp_path, SHAPES, "mended")
    assert "no growth in 30 steps" in text
    gate(traces, "0", 0)


OLDER = """
    import sys, torch

    model = torch.nn.Linear(512, 512, bias=False)
    model.weight.data = torch.frombuffer(bytearray(1 << 20), dtype=torch.float32).view(512, 512)
    with torch.no_grad():
        model(torch.ones(1024, 512))
"""


def test_a_light_baseline_compares_fairly_with_a_run_that_explains(tmp_path):
    old, _ = record(tmp_path, OLDER, flags=["--light"])
    new, _ = record(tmp_path, OLDER)
    assert (only_trace(old).peak().bytes, only_trace(new).peak().bytes) == (4 * M, 5 * M)
    assert "older blocks 4.00 MiB" in run(OPMEM, "check", new, "--baseline", old).stdout
    assert run(OPMEM, "diff", old, new).stdout.endswith("4.00 MiB -> 4.00 MiB (no change)\n")
    assert "lacks the baseline's" in run(OPMEM, "check", old, "--baseline", new, status=2).stderr


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], "ops with_stack with_modules with_tensors with_retainers"),
        (["--shapes"], "ops with_stack with_modules with_tensors with_retainers record_shapes"),
        (["--light"], "ops"),
        (["--light", "--stack"], "ops with_stack"),
        (["--modules"], "ops with_modules"),
        (["--tensors"], "ops with_tensors"),
        (["--no-ops"], ""),
    ],
)
def test_run_explains_unless_it_is_told_what_to_record(flags, expected, tmp_path):
    result = run(OPMEM, "run", *flags, "-o", tmp_path, "--", "printenv", "OPMEM_RUN_OPTIONS")
    assert set(result.stdout.split()) == {"profile_memory", *expected.split()}


NATIVE = """
    import ctypes, sys, opmem

    for layer in range(64):
        ctypes.CDLL(None).malloc(4 << 20)
        if sys.argv[1] == "steps":
            opmem.step()
"""


def test_mallocs_blocks_grow_only_by_step(tmp_path):
    traces, text = record(tmp_path, NATIVE, "once", flags=["--heap"])
    assert only_trace(traces).peak().bytes >= 256 * M
    assert "growing" not in text
    assert "no steps" in gate(traces, "1M", 2)
    assert "growth a step 4.00 MiB" in gate(
        record(tmp_path, NATIVE, "steps", flags=["--heap"])[0], "1M", 1
    )
