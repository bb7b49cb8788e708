"""`opmem report --follow`."""

import contextlib
import fcntl
import os
import pty
import signal
import struct
import subprocess
import sys
import termios

import pytest
from support import OPMEM, run, write_script

# Allocates as many MiB as each line of its input says, in a step.
RANK = """
    import sys, opmem
    for address, line in enumerate(sys.stdin, 1):
        opmem.report_alloc(address, int(line) << 20)
        opmem.step()
"""


@pytest.fixture
def start():
    with contextlib.ExitStack() as started:

        def start(*command, stdout=subprocess.PIPE, **env):
            process = subprocess.Popen(
                ["timeout", "--foreground", "300", *command] if "--follow" in command else command,
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=subprocess.DEVNULL,
                text=True,
                bufsize=1,
                env={**os.environ, **env},
            )
            started.enter_context(process)
            started.callback(process.terminate)
            return process

        yield start


def wait_for(lines, *words):
    seen = []
    for line in lines:
        seen.append(line)
        if line.split() == " ".join(words).split():
            return "".join(seen)
    pytest.fail(f"no line {words} in:\n{''.join(seen)}")


def test_ranks_appear_side_by_side_and_it_ends_with_the_last(tmp_path, start):
    job = [OPMEM, "run", "-o", tmp_path / "traces", "--", sys.executable]
    job.append(write_script(tmp_path / "rank.py", RANK))
    follower = start(OPMEM, "report", "--follow", tmp_path / "traces")
    wait_for(follower.stdout, f"Waiting for a trace in {tmp_path}/traces")
    first = start(*job, RANK="1")
    first.stdin.write("5\n")
    wait_for(follower.stdout, "cpu live", "5.00 MiB")
    second = start(*job, RANK="0")
    second.stdin.write("1\n")
    first.stdin.write("4\n")
    wait_for(follower.stdout, "now", "rank 0", "rank 1")
    wait_for(follower.stdout, "steps done", "1", "2")
    wait_for(follower.stdout, "cpu live", "1.00 MiB", "9.00 MiB")
    first.stdin.close()
    wait_for(follower.stdout, "now", "rank 0")
    second.stdin.write("30\n")
    second.stdin.close()
    rest = follower.stdout.read()
    assert (follower.wait(), first.wait(), second.wait()) == (0, 0, 0)
    closing = run(OPMEM, "report", tmp_path / "traces").stdout
    assert "31.00 MiB" in closing
    assert rest.endswith(closing)
    assert run(OPMEM, "report", "--follow", tmp_path / "traces").stdout == closing


def test_it_waits_between_the_programs_of_a_job_and_ends_when_that_is_killed(tmp_path, start):
    python = f"{sys.executable} {write_script(tmp_path / 'rank.py', RANK)}"
    script = f"echo 2 | {python}; echo between; read go; exec {python}"
    job = start(OPMEM, "run", "-o", tmp_path / "traces", "--", "sh", "-c", script)
    wait_for(job.stdout, "between")
    follower = start(OPMEM, "report", "--follow", tmp_path / "traces")
    assert any("2.00 MiB" in line for line in follower.stdout)
    job.stdin.write("go\n7\n")
    wait_for(follower.stdout, "cpu live", "7.00 MiB")
    job.send_signal(signal.SIGKILL)
    assert "killed" in follower.stdout.read()
    assert follower.wait() == 0


def test_a_terminal_is_redrawn_in_place_within_its_size(tmp_path, start):
    source = (
        f"import opmem; prof = opmem.profile(trace='{tmp_path}/own.opmem'); prof.start()\nif 1:"
    )
    job = start(sys.executable, "-c", source + RANK)
    job.stdin.write("5\n")
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 7, 40, 0, 0))
    start(OPMEM, "report", "--follow", tmp_path, stdout=theirs, TERM="xterm")
    os.close(theirs)
    with open(ours, newline="\n") as screen:
        wait_for(screen, "cpu live", "5.00 MiB")
        wait_for(screen, "(a taller window shows more)")
        job.stdin.write("1\n")
        drawn = wait_for(screen, "(a taller window shows more)")
    erasure = "\r\x1b[6A\x1b[J"
    assert drawn.startswith(erasure)
    lines = drawn.removeprefix(erasure).splitlines()
    assert len(lines) == 6
    assert max(map(len, lines)) <= 40


def test_misuse_is_refused(tmp_path):
    (tmp_path / "bad.opmem").write_text("not a trace")
    assert "bad.opmem" in run(OPMEM, "report", "--follow", tmp_path, status=2).stderr
    assert "excludes" in run(OPMEM, "report", "--follow", "--step=1", tmp_path, status=2).stderr
