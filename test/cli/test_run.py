"""`opmem run`, on programs that know nothing of opmem."""

import json
import signal
import subprocess
import sys

import opmem
import pytest
from support import OPMEM, M, run, until, write_script

PYTHON = sys.executable


def traces_in(folder):
    return [opmem.load(path) for path in sorted(folder.glob("*.opmem"))]


def test_streams_arguments_and_the_exit_status_pass_through(tmp_path):
    source = (
        "import sys, numpy; a = numpy.ones(1 << 20, 'u1'); print(input(), sys.argv[1:]); exit(7)"
    )
    arguments = ["--stack", "[a,b]", "", "--", "two words"]
    result = run(
        OPMEM, "run", "-o", tmp_path, "--", PYTHON, "-c", source, *arguments, input="in", status=7
    )
    assert result.stdout == f"in {arguments}\n"
    assert "cpu peak 1.0" in result.stderr
    (trace,) = traces_in(tmp_path)
    assert (trace.live().blocks[0].size, trace.warnings) == (M, [])


def test_the_exit_function_still_pickles(tmp_path):
    source = "import os, pickle, numpy; a = numpy.ones(9); pickle.loads(pickle.dumps(os._exit))(3)"
    run(OPMEM, "run", "-o", tmp_path, "--", PYTHON, "-c", source, status=3)
    assert [trace.warnings for trace in traces_in(tmp_path)] == [[]]


def test_a_module_and_pytest_are_profiled_with_assertions_inside(tmp_path):
    write_script(
        tmp_path / "test_it.py",
        """
        import numpy, opmem
        def test_it():
            with opmem.testing.assert_memory(allocated=5 << 20):
                numpy.empty(5 << 20, "u1")
        """,
    )
    run(OPMEM, "run", "--stack", "--", PYTHON, "-m", "pytest", "-q", cwd=tmp_path)
    (folder,) = tmp_path.glob("opmem-*")
    (trace,) = traces_in(folder)
    assert trace.peak().by("line")[f"{tmp_path}/test_it.py:4"] == 5 * M


def test_the_programs_own_sitecustomize_still_runs(tmp_path):
    write_script(tmp_path / "sitecustomize.py", "MARK = 'mine'")
    source = (
        "import sitecustomize as s, sys; print(s.MARK, [p for p in sys.path if 'opmem/site' in p])"
    )
    result = run(
        OPMEM, "run", "--", PYTHON, "-c", source, env={"PYTHONPATH": tmp_path}, cwd=tmp_path
    )
    assert result.stdout == "mine []\n"
    assert "no trace was recorded" in result.stderr
    assert not list(tmp_path.glob("opmem-*"))


def test_a_python_without_opmem_borrows_the_programs_copy(tmp_path):
    run(PYTHON, "-m", "venv", "--without-pip", tmp_path / "bare")
    source = "import sys; sys.modules['opmem'].report_alloc(1, 99)"
    run(OPMEM, "run", "-o", tmp_path, "--", tmp_path / "bare/bin/python", "-c", source)
    assert [trace.totals().allocated for trace in traces_in(tmp_path)] == [99]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_each_child_that_holds_memory_has_a_trace(method, tmp_path):
    script = write_script(
        tmp_path / "parent.py",
        f"""
        import multiprocessing, subprocess, sys, numpy
        def work(megabytes):
            numpy.ones(megabytes << 20, "u1")
        if __name__ == "__main__":
            subprocess.run([sys.executable, "-c", "pass"])
            context = multiprocessing.get_context("{method}")
            children = [context.Process(target=work, args=[size]) for size in (2, 3)]
            [child.start() for child in children], [child.join() for child in children]
            work(1)
        """,
    )
    run(OPMEM, "run", "-o", tmp_path, "--", PYTHON, script)
    traces = traces_in(tmp_path)
    assert sorted(trace.peak().blocks[0].size for trace in traces) == [M, 2 * M, 3 * M]
    assert [trace.warnings for trace in traces] == [[], [], []]


GROWING = """
    import os, signal, sys, time, numpy, opmem
    kept = []
    for step in range(12):
        kept.append(numpy.ones(8 << 20, "u1"))
        opmem.step()
    print("grown", flush=True)
    time.sleep(300) if sys.argv[1:] else os.kill(os.getpid(), signal.SIGKILL)
"""


def test_after_sigkill_the_post_mortem_names_the_growing_line(tmp_path):
    script = write_script(tmp_path / "grow.py", GROWING)
    result = run(
        OPMEM, "run", "--stack", "-o", tmp_path, "--", PYTHON, script, status=-signal.SIGKILL
    )
    held = result.stderr.split("did not finish")[1]
    assert "killed by signal 9" in result.stderr
    assert "96.0  12 blocks  [memory]  grow.py:4" in held
    assert "growing by 8.00 MiB a step, 96.00 MiB so far\n  grow.py:4" in held
    (trace,) = traces_in(tmp_path)
    assert trace.live().by("line")[f"{script}:4"] == 96 * M
    assert [warning.kind for warning in trace.warnings] == ["no_stop_record"]


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_run_can_be_reported_while_it_goes_and_signals_reach_it(sent, tmp_path):
    script = write_script(tmp_path / "grow.py", GROWING)
    command = [OPMEM, "run", "-o", tmp_path, "--", PYTHON, script, "wait"]
    default_sigint = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, preexec_fn=default_sigint
    ) as process:
        try:
            assert process.stdout.readline() == "grown\n"
            assert ", running after" in run(OPMEM, "report", tmp_path).stdout
        finally:
            process.send_signal(sent)
        assert process.wait(60) == -sent
    # After SIGKILL, nobody waits for the program to die.
    until(lambda: "running" not in run(OPMEM, "report", tmp_path).stdout)


def test_an_earlier_trace_stays_and_is_not_reported_again(tmp_path):
    for size in (3, 2):
        source = f"import opmem; opmem.report_alloc(1, {size})"
        assert (
            f"cpu peak {size} B"
            in run(OPMEM, "run", "-o", tmp_path, "--", PYTHON, "-c", source).stderr
        )
    assert len(traces_in(tmp_path)) == 2


def test_an_unwritable_folder_is_said_and_the_program_runs(tmp_path):
    (tmp_path / "file").touch()
    result = run(OPMEM, "run", "-o", tmp_path / "file/traces", "--", PYTHON, "-c", "print('ran')")
    assert result.stdout == "ran\n"
    assert "cannot create" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--", "no-such-program"], 127, "cannot run no-such-program"),
        (["python", "x.py"], 2, "after two dashes"),
        (["--stacks", "--", "true"], 2, "no option --stacks"),
        (["--max-trace", "1M", "--", "true"], 2, "between 8 MiB"),
        ([], 2, "after two dashes"),
    ],
)
def test_misuse_is_named(arguments, status, message, tmp_path):
    assert message in run(OPMEM, "run", *arguments, status=status, cwd=tmp_path).stderr


def test_torchrun_leaves_a_trace_for_each_process_and_names_the_heavier_rank(tmp_path):
    script = write_script(
        tmp_path / "ddp.py",
        """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256))
        optimizer = torch.optim.SGD(model.parameters())
        ballast = torch.ones(dist.get_rank() * (32 << 20), dtype=torch.uint8)
        data = torch.utils.data.TensorDataset(torch.ones(64, 256))
        loader = torch.utils.data.DataLoader(data, 8, num_workers=1, multiprocessing_context="fork")
        for (batch,) in loader:
            model(batch).sum().backward()
            optimizer.step()
        dist.destroy_process_group()
        """,
    )
    torchrun = [PYTHON, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", script]
    options = ["--stack", "--modules", "-o", tmp_path]
    result = run(OPMEM, "run", *options, "--", *torchrun, env={"GLOO_SOCKET_IFNAME": "lo"})
    assert "heaviest: rank 1" in result.stderr
    assert "rank 1  " in result.stderr.split("at the peak")[1].splitlines()[0]

    reports = json.loads(run(OPMEM, "report", "--json", tmp_path).stdout)
    ranked = [each for each in reports if each["process"]["rank"] is not None]
    did = [{row["key"] for row in each["rows"]} for each in ranked]
    assert len({each["process"]["pid"] for each in reports}) == len(reports)
    assert ["aten::addmm" in keys for keys in did] == [True, True, False, False]
    assert all("aten::stack" in keys for keys in did[2:])  # The loaders' workers.
    assert [each["process"]["rank"] for each in ranked[:2]] == [1, 0]
    assert [each["warnings"] for each in ranked[:2]] == [[], []]
