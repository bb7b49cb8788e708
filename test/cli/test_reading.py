"""`opmem report`, `export`, `diff` and `check`."""

import json
import os
import pty
import shutil
import subprocess
import sys

import opmem
import pytest
from support import OPMEM, M, run, write_script


def record(folder, megabytes, rank=None):
    """Runs the same program from a folder of its own, as two checkouts would."""
    folder.mkdir(parents=True, exist_ok=True)
    script = write_script(
        folder / "job.py",
        """
        import sys, opmem
        with opmem.profile(trace=sys.argv[1], with_stack=True):
            with opmem.record_function("fixed"):
                opmem.report_alloc(1, 1 << 20)
            with opmem.record_function("varied"):
                opmem.report_alloc(2, int(sys.argv[2]) << 20)
        """,
    )
    trace = folder / f"{rank}.opmem"
    run(sys.executable, script, trace, megabytes, env={} if rank is None else {"RANK": rank})
    return trace


def test_report_joins_folders_from_several_hosts_heaviest_first(tmp_path):
    record(tmp_path / "host-a", 2, rank=0)
    record(tmp_path / "host-b", 9, rank=1)
    text = run(OPMEM, "report", tmp_path).stdout
    assert [line.split()[0] for line in text.splitlines()[:3]] == ["rank", "1", "0"]
    assert "varied       9.00 MiB  2.00 MiB" in text
    assert "heaviest: rank 1" in text
    reports = json.loads(run(OPMEM, "report", "--json", tmp_path / "host-a", tmp_path).stdout)
    assert [each["devices"]["cpu"]["totals"]["peak"] for each in reports] == [10 * M, 3 * M]


def test_report_shows_what_it_can_beside_an_unreadable_file(tmp_path):
    record(tmp_path, 2)
    (tmp_path / "bad.opmem").write_text("not a trace")
    result = run(OPMEM, "report", tmp_path, status=2)
    assert "cpu peak 3.00 MiB" in result.stdout
    assert "bad.opmem: it is not an opmem trace" in result.stderr


def test_a_long_read_shows_progress_on_a_terminal_only(tmp_path):
    with opmem.profile(trace=tmp_path / "long.opmem"):
        for _ in range(200_000):
            opmem._core.Scope("op").end()
    for number in range(200):  # 80 million events in all.
        os.link(tmp_path / "long.opmem", tmp_path / f"{number}.opmem")
    assert run(OPMEM, "report", tmp_path).stderr == ""

    terminal, its_side = pty.openpty()
    with subprocess.Popen([OPMEM, "report", tmp_path], stdout=subprocess.DEVNULL, stderr=its_side):
        os.close(its_side)
        shown = os.read(terminal, 4096)
    os.close(terminal)
    assert b"reading " in shown
    assert b"%" in shown


def test_diff_shows_what_changed_by_op_and_line(tmp_path):
    text = run(OPMEM, "diff", record(tmp_path / "old", 2), record(tmp_path / "new", 5)).stdout
    assert "cpu peak 3.00 MiB -> 6.00 MiB (+3.00 MiB)" in text
    assert "+3.00 MiB  2.00 MiB  5.00 MiB  varied" in text
    assert "+3.00 MiB  2.00 MiB  5.00 MiB  job.py:6" in text
    assert "fixed" not in text
    assert "job.py:4" not in text


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for name, sizes in {"old": (9, 2), "new": (9, 3)}.items():
        for rank, size in enumerate(sizes):
            record(folder / name, size, rank)
    shutil.copy(folder / "old/0.opmem", folder / "cut.opmem")
    os.truncate(folder / "cut.opmem", 65536 + 100)
    return folder


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["new", "--max-peak", "10 mb"], 0, "ok"),
        (["new", "--max-peak", "10485759"], 1, "is 1 B over --max-peak"),
        (["new", "--max-rss", "2GiB"], 0, "peak RSS"),
        (["new", "--max-rss", "1.5M"], 1, "over --max-rss"),
        (["new", "--baseline", "old"], 1, "FAIL rank 1"),
        (["new", "--baseline", "old", "--tolerance", "1M"], 0, "ok"),
        (["old", "--baseline", "new"], 0, "ok"),
        (["new"], 2, "needs --max-peak"),
        (["new", "--max-peak", "lots"], 2, "--max-peak 'lots'"),
        (["new", "--max-peak", ""], 2, "--max-peak"),
        (["absent", "--max-peak", "1G"], 2, "No such file"),
        (["new/job.py", "--max-peak", "1G"], 2, "not an opmem trace"),
        (["cut.opmem", "--max-peak", "1G"], 2, "cut short"),
    ],
)
def test_check_is_a_gate(runs, arguments, status, message):
    result = run(OPMEM, "check", *arguments, status=status, cwd=runs)
    assert message in result.stdout + result.stderr


def test_the_help_says_which_base_sizes_have():
    assert "base 1024" in run(OPMEM, "check", "--help").stdout
    assert "report" in run(OPMEM, status=2).stderr


def test_export_goes_by_the_ending_and_spares_the_trace(runs, tmp_path):
    run(OPMEM, "export", runs / "old", "-o", tmp_path / "heaviest.json")
    assert json.loads((tmp_path / "heaviest.json").read_text())["process"]["rank"] == 0
    trace = runs / "old/0.opmem"
    assert (
        "pprof (.pb.gz)"
        in run(OPMEM, "export", trace, "-o", "x", "--format", "svg", status=2).stderr
    )
    assert (
        "trace itself"
        in run(OPMEM, "export", trace, "-o", trace, "--format", "csv", status=2).stderr
    )
