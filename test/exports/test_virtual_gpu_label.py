"""Whatever is read of a run on the virtual GPU says so, and nothing else does."""

import gzip
import json
import pickle
import sys
import warnings

import opmem
import pytest
from support import OPMEM, run

REMARK = "the GPU was virtual (l4)"
SOURCE = """
import numpy
import opmem
with opmem.record_function("fill"):
    held = numpy.ones(1 << 20)
try:
    numpy.empty(1 << 46, "u1")
except MemoryError:
    pass
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The folder and the output of a run on the virtual GPU, and of an ordinary one."""
    made = []
    for flags in (["--virtual-gpu", "l4"], []):
        folder = tmp_path_factory.mktemp("run")
        result = run(OPMEM, "run", *flags, "-o", folder, "--", sys.executable, "-c", SOURCE)
        made.append((folder, result.stdout + result.stderr))
    return made


def results_in(folder):
    (trace,) = folder.glob("*.opmem")
    return opmem.load(trace)


def test_printed_views_and_tables(runs):
    for (folder, _), is_virtual in zip(runs, (True, False), strict=True):
        results = results_in(folder)
        rows = results.key_averages()
        texts = [results.peak(), results.peak(step=1), results.live(), rows.table()]
        texts += [pickle.loads(pickle.dumps(rows)).table(), results.out_of_memory()[0]]
        assert [REMARK in str(text) for text in texts] == [is_virtual] * len(texts)
        assert results.warnings == []


def test_commands(runs):
    (virtual, output), (real, real_output) = runs
    assert "on a virtual GPU (l4)" in output
    assert "virtual" not in real_output
    assert "on a virtual GPU (l4)" in run(OPMEM, "report", virtual).stdout.splitlines()[0]
    for command in (["diff", real, virtual], ["check", real, "--baseline", virtual]):
        printed = run(OPMEM, *command, status=None).stdout
        assert f"{virtual}: {REMARK}" in printed
        assert printed.count(REMARK) == 1
    assert REMARK in run(OPMEM, "check", virtual, "--max-rss", "10GiB", status=2).stdout


@pytest.mark.parametrize(
    ("kind", "says_so"),
    [
        ("json", lambda data: json.loads(data)["process"]["virtual_gpu"] == "l4"),
        ("html", lambda data: b'"virtual_gpu":"l4"' in data),
        ("chrome", lambda data: json.loads(data)["otherData"].get("virtual_gpu") == "l4"),
        ("pprof", lambda data: REMARK.encode() in gzip.decompress(data)),
        ("snapshot", lambda data: pickle.loads(data).get("virtual_gpu") == "l4"),
        ("csv", lambda data: data.endswith(b'"virtual_gpu:l4","0","0","0","0"\n')),
    ],
)
def test_exports(runs, tmp_path, kind, says_so):
    for (folder, _), is_virtual in zip(runs, (True, False), strict=True):
        run(OPMEM, "export", folder, "--format", kind, "-o", tmp_path / "out")
        assert says_so((tmp_path / "out").read_bytes()) == is_virtual


def test_the_exports_of_torchs_profiler(runs, tmp_path):
    for (folder, _), is_virtual in zip(runs, (True, False), strict=True):
        results = results_in(folder)
        results.export_stacks(tmp_path / "stacks")
        [line] = (tmp_path / "stacks").read_text().splitlines()
        assert line.startswith("virtual_gpu:l4;") == is_virtual
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            results.export_memory_timeline(tmp_path / "timeline.json")
        assert [REMARK in str(each.message) for each in warned] == [True] * is_virtual
        times, sizes = json.loads((tmp_path / "timeline.json").read_text())
        assert len(times) == len(sizes) > 0
