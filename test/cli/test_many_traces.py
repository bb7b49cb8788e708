"""A job of many processes: a gate holds one report at a time, and the screen stays short."""

import os
import sys

import opmem
import pytest
from support import OPMEM, M, run, run_python, write_script

PEAK_RSS = """
    import resource, subprocess, sys
    subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
    print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss << 10)
"""


@pytest.mark.parametrize("command", ["check {0} --baseline {0}", "check {0} --max-peak 1G"])
def test_a_gates_memory_does_not_grow_with_its_traces(command, tmp_path):
    with opmem.profile(trace=(trace := tmp_path / "one.opmem")):
        for number in range(1, 4000):
            with opmem.record_function(f"op {number}"):
                opmem.report_alloc(number << 8, 100)
    (job := tmp_path / "job").mkdir()
    for number in range(24):
        os.link(trace, job / f"{number}.opmem")
    one, many = (
        int(run_python(PEAK_RSS, OPMEM, *(word.format(path) for word in command.split())).stdout)
        for path in (trace, job)
    )
    assert many < one + 8 * M


def test_a_run_lists_its_heaviest_processes_and_those_that_died(tmp_path):
    script = write_script(
        tmp_path / "many.py",
        """
        import os, opmem
        for number in range(1, 41):
            if os.fork() == 0:
                opmem.report_alloc(1, number << 20)
                os.kill(os.getpid(), 9) if number == 3 else os._exit(0)
            os.wait()
        """,
    )
    out = tmp_path / "out"
    table = run(OPMEM, "run", "-o", out, "--", sys.executable, script).stderr.split("\n\n")[0]
    title, _, *rows, rest = table.splitlines()
    assert title == "opmem: 40 processes"
    assert [row.split()[3] for row in rows] == [f"{n}.00" for n in [*range(40, 24, -1), 3]]
    assert rest == "and 23 lighter processes"
    assert run(OPMEM, "report", out).stdout.count(".opmem\n") == 40
