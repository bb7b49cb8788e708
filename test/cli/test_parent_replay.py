"""`opmem run` replays a long profile in its process's place."""

import os
import re
import signal
import sys
import textwrap

import opmem
from support import OPMEM, M, kinds_of, run, until, write_script

PRELUDE = """
    import contextlib, glob, os, signal, sys, threading, time
    import opmem

    RUN = int(os.environ["OPMEM_RUN_ID"].split("-")[1])
    CARD = "xpu:0"
    pairs = []

    def churn(count, address=64):
        for _ in range(count):
            opmem.report_alloc(address, 64, device=CARD)
            opmem.report_free(address, device=CARD)
        pairs.append(count)

    def is_sharing():
        return "opmem-replay" in open("/proc/self/maps").read()

    def parents_files():
        for path in glob.glob(f"/proc/{RUN}/fd/*"):
            with contextlib.suppress(OSError):
                yield os.readlink(path), os.stat(path).st_size

    def has_parent_made_checkpoint():
        return sum("opmem-replay" in name and size > 0 for name, size in parents_files()) > 1

    def hand_over():
        deadline = time.monotonic() + 120
        while not (is_sharing() and has_parent_made_checkpoint()):
            assert time.monotonic() < deadline
            churn(20_000)

    def outlive_run():
        open("ready", "w").close()
        while os.path.exists(f"/proc/{RUN}/fd/2"):
            time.sleep(0.01)

    def finish():
        opmem.report_alloc(4096, 3 << 20, device=CARD)
        with open(f"done-{os.getpid()}", "w") as file:
            file.write(str(sum(pairs) + 1))
"""


def profile(folder, source, *, shell=None, **options):
    """With the smallest trace, which needs a checkpoint for each 70,000 pairs."""
    script = write_script(folder / "job.py", textwrap.dedent(PRELUDE) + textwrap.dedent(source))
    command = [sys.executable, script]
    if shell:
        command = ["sh", "-c", shell, *command]
    launcher = [OPMEM, "run", "--max-trace", "8MiB", "-o", "traces", "--"]
    return run(*launcher, *command, cwd=folder, **options)


def check_traces(folder, processes=1, warnings=()):
    counts = list(folder.glob("done-*"))
    assert len(counts) == processes
    for count in counts:
        [trace] = folder.glob(f"traces/*-{count.name.removeprefix('done-')}.opmem")
        until(lambda trace=trace: "still_running" not in kinds_of(opmem.load(trace)))
        results = opmem.load(trace)
        totals = results.totals("xpu:0")
        assert (totals.allocations, totals.net) == (int(count.read_text()), 3 * M)
        assert kinds_of(results) == list(warnings)


def test_the_parents_checkpoints_and_report_are_exact(tmp_path):
    result = profile(
        tmp_path,
        """
        hand_over()
        threads = [threading.Thread(target=churn, args=(150_000, 64 * n)) for n in (1, 2, 3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert is_sharing()
        finish()
        """,
    )
    check_traces(tmp_path)
    reread = run(OPMEM, "report", "traces", cwd=tmp_path).stdout
    assert "3.00 MiB" in reread
    assert reread.startswith(result.stderr.removeprefix("opmem: ").split("growth")[0])


def test_full_chunks_leave_the_programs_memory(tmp_path):
    profile(
        tmp_path,
        """
        hand_over()
        churn(300_000)
        assert open("/proc/self/maps").read().count(".opmem") <= 3
        """,
    )


def test_a_fork_and_a_program_that_closes_its_descriptors_are_served(tmp_path):
    profile(
        tmp_path,
        """
        hand_over()
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        else:
            assert not is_sharing()
            pairs.clear()
            churn(150_000)
        os.closerange(3, 5000)
        churn(300_000)
        [trace] = glob.glob(f"traces/*-{os.getpid()}.opmem")
        assert [each.kind for each in opmem.load(trace).warnings] == ["still_running"]
        assert is_sharing()
        finish()
        """,
    )
    check_traces(tmp_path, processes=2)


def test_a_failed_allocation_is_explained_at_once_with_what_came_just_before(tmp_path):
    result = profile(
        tmp_path,
        """
        import numpy

        hand_over()
        kept = numpy.empty(48 << 20, numpy.uint8)
        with contextlib.suppress(MemoryError):
            numpy.empty(1 << 50, numpy.uint8)
        print("it goes on", file=sys.stderr)
        churn(200_000)
        finish()
        """,
    )
    at_once = result.stderr.split("it goes on")[0]
    assert re.search(r"48\.0 +u8\[50331648\] .*job\.py", at_once)
    check_traces(tmp_path)


def test_a_leak_in_a_function_that_has_returned_still_has_its_holder(tmp_path):
    result = profile(
        tmp_path,
        """
        import numpy

        def train():
            history = []
            for _ in range(60):
                history.append(numpy.ones(1 << 20, numpy.uint8))
                churn(200)
                time.sleep(0.03)
                opmem.step()
            os.kill(os.getpid(), signal.SIGKILL)

        hand_over()
        train()
        """,
        status=-signal.SIGKILL,
    )
    assert re.search(r"train.*history", result.stderr)


def test_a_killed_program_leaves_a_whole_trace(tmp_path):
    source = "hand_over(); churn(200_000); finish(); os.kill(os.getpid(), signal.SIGKILL)"
    profile(tmp_path, source, status=-signal.SIGKILL)
    check_traces(tmp_path, warnings=["no_stop_record"])


GOES_ON_ALONE = """
    hand_over()
    {}
    churn(400_000)
    assert not is_sharing()
    finish()
"""


def test_a_process_that_outlives_a_killed_parent_replays_for_itself(tmp_path):
    source = GOES_ON_ALONE.format("os.kill(RUN, signal.SIGKILL)")
    profile(tmp_path, source, shell='"$0" "$1" & wait', status=-signal.SIGKILL)
    check_traces(tmp_path)


def test_a_process_that_outlives_the_run_replays_for_itself(tmp_path):
    source = GOES_ON_ALONE.format("outlive_run()")
    profile(tmp_path, source, shell='"$0" "$1" & until [ -e ready ]; do sleep 0.05; done')
    check_traces(tmp_path)


def test_a_stopped_parent_does_not_hold_the_program_up_for_good(tmp_path):
    source = GOES_ON_ALONE.format("os.kill(RUN, signal.SIGSTOP)")
    wake = "    os.kill(RUN, signal.SIGCONT)"
    # The probe would pass the stop on to the command, so the job is in a session of its own.
    profile(tmp_path, source + wake, shell='setsid -w "$0" "$1"')
    check_traces(tmp_path)


def test_another_runs_descriptor_is_left_alone(tmp_path):
    with open(tmp_path / "mine", "w") as file:
        address = f"OPMEM_RUN_REPLAY=/proc/{os.getpid()}/fd/{file.fileno()}"
        source = "churn(200_000); assert not is_sharing(); finish()"
        profile(tmp_path, source, shell=f'{address} "$0" "$1"')
    assert (tmp_path / "mine").read_text() == ""
    check_traces(tmp_path)
