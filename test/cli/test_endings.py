"""Healthy processes that end with no exit handler raise no alarm, and the others still do."""

import json
import sys

import opmem
import pytest
from support import OPMEM, M, kinds_of, run, write_script


def profiled(folder, source, *arguments, **options):
    script = write_script(folder / "program.py", source)
    out = folder / "out"
    result = run(OPMEM, "run", "-o", out, "--", sys.executable, script, *arguments, **options)
    return result, [opmem.load(path) for path in out.iterdir()]


def assert_healthy(folder, result, traces):
    assert "did not finish" not in result.stderr
    assert [trace.warnings for trace in traces] == [[]] * len(traces)
    run(OPMEM, "check", folder / "out", "--max-peak", "1G", "--max-rss", "4G")


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pools_workers_and_a_busy_daemon_end_quietly(method, tmp_path):
    source = """
        import multiprocessing, signal, sys, numpy
        def work(size):
            assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
            assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])
            return numpy.ones(size << 20, "u1").size
        def churn(started):
            work(1), started.set()
            while True:
                numpy.empty(9)
        if __name__ == "__main__":
            context = multiprocessing.get_context(sys.argv[1])
            with context.Pool(3) as pool:
                pool.map(work, [2, 5])
            started = context.Event()
            daemon = context.Process(target=churn, args=[started], daemon=True)
            daemon.start(), started.wait(), daemon.terminate(), daemon.join()
            print(daemon.exitcode)
    """
    result, traces = profiled(tmp_path, source, method)
    assert result.stdout == "-15\n"
    assert max(trace.peak().bytes for trace in traces) // M == 5
    assert_healthy(tmp_path, result, traces)


def test_a_loaders_persistent_workers_end_quietly(tmp_path):
    source = """
        import torch
        loader = torch.utils.data.DataLoader(
            range(4), num_workers=1, persistent_workers=True, multiprocessing_context="fork"
        )
        list(loader)
    """
    result, traces = profiled(tmp_path, source)
    assert len(traces) == 2
    assert "did not finish" not in result.stderr
    assert all("no_stop_record" not in kinds_of(trace) for trace in traces)


@pytest.mark.parametrize("end", ["worker.kill()", "os.system(f'kill {worker.pid}')"])
def test_a_worker_that_anything_else_ends_has_a_post_mortem(end, tmp_path):
    source = f"""
        import multiprocessing, os, time, numpy
        context = multiprocessing.get_context("fork")
        started = context.Event()
        worker = context.Process(target=lambda: (numpy.ones(9), started.set(), time.sleep(300)))
        worker.start(), started.wait(), {end}, worker.join()
    """
    result, _ = profiled(tmp_path, source)
    assert "did not finish" in result.stderr
    run(OPMEM, "check", tmp_path / "out", "--max-peak", "1G", status=2)


@pytest.mark.parametrize("call", ["execv(python, words)", "execvpe(python, words, os.environ)"])
def test_both_programs_of_an_exec_are_finished(call, tmp_path):
    source = f"""
        import os, sys, numpy
        held = numpy.ones(len(sys.argv) << 20, "u1")
        python, words = sys.executable, [sys.executable, __file__, "again"]
        sys.argv[1:] or os.{call}
    """
    result, traces = profiled(tmp_path, source)
    assert sorted(trace.peak().bytes // M for trace in traces) == [1, 2]
    assert_healthy(tmp_path, result, traces)


def test_a_failed_exec_does_not_hide_a_kill(tmp_path):
    source = """
        import contextlib, os, numpy
        held = numpy.ones(9)
        with contextlib.suppress(FileNotFoundError):
            os.execv("/absent", ["absent"])
        os.kill(os.getpid(), 9)
    """
    _, (trace,) = profiled(tmp_path, source, status=-9)
    assert kinds_of(trace) == ["no_stop_record"]


def test_more_workers_than_descriptors_are_all_read(tmp_path):
    script = write_script(
        tmp_path / "many.py",
        """
        import os, opmem
        for number in range(1100):
            if os.fork() == 0:
                opmem.report_alloc(1, 5000 if number == 1090 else 1)
                os._exit(0)
            os.wait()
        """,
    )

    def limited(*arguments, **options):
        return run("sh", "-c", 'ulimit -n 1024; exec "$@"', "sh", *arguments, **options)

    out = tmp_path / "out"
    assert (
        "cpu peak 4.88 KiB" in limited(OPMEM, "run", "-o", out, "--", sys.executable, script).stderr
    )
    assert len(json.loads(limited(OPMEM, "report", "--json", out).stdout)) == 1100
    assert limited(OPMEM, "check", out, "--max-peak", "1", status=1).stdout.count("FAIL") == 1
    loads = "import sys, opmem; [t.events() for t in list(map(opmem.load, sys.argv[1:]))]"
    limited(sys.executable, "-c", loads, *out.iterdir())
