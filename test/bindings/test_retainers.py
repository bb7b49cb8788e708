"""What keeps blocks alive: the walk, its times, and its place in a trace. NumPy serves here."""

import json
import signal
import sys
import types
from pathlib import Path

import numpy as np
import opmem
import pytest
from opmem.testing import assert_memory
from support import OPMEM, M, here, run, write_script


def test_the_walk_names_every_kind_of_holder_and_changes_nothing():
    checks = run(sys.executable, Path(__file__).with_name("walked_programs.py")).stdout.split()
    assert len(checks) == 9


def test_a_stopped_profile_that_never_walked_says_so():
    with opmem.profile() as prof:
        kept = np.ones(M, np.uint8)
    [retainer] = prof.retainers()
    assert (retainer.path, retainer.bytes, retainer.reasons) == ("[unknown]", kept.size, set())
    assert "use explain=True" in repr(retainer)
    with pytest.raises(ValueError, match="unknown device 'cpus'"):
        prof.retainers("cpus")


def test_a_walk_outlasts_its_records_in_a_checkpoint(tmp_path):
    with opmem.profile(with_stack=True, trace=tmp_path / "t.opmem", max_trace_bytes="8MiB") as prof:
        kept, line = [np.ones(M, np.uint8)[:8] for _ in range(3)], here()  # noqa: F841
        [before] = prof.retainers()
        for _ in range(180_000):
            opmem._core.report_alloc(4096, 8, "cpu", 0)
            opmem._core.report_free(4096, 0, "cpu")
        later = np.ones(8, np.uint8)  # noqa: F841
    loaded = opmem.load(tmp_path / "t.opmem")
    after, since = loaded.retainers()
    assert repr(after) == repr(before)
    assert (after.line, after.blocks) == (line, 3)
    assert (since.path, since.bytes) == ("[unknown]", 8)

    loaded.export(tmp_path / "t.json")
    first, _ = json.loads((tmp_path / "t.json").read_text())["devices"]["cpu"]["retainers"]
    assert first.pop("text") == repr(after) + "\n"
    assert first == {
        "path": after.path,
        "bytes": 3 * M,
        "blocks": 3,
        "line": line,
        "reasons": ["view"],
    }


@pytest.mark.parametrize("spike", [0, 400 * M])
def test_the_peak_rss_is_the_programs_and_not_a_walks(tmp_path, spike):
    source = r"""
        import re, sys, numpy as np, opmem

        def record():
            return int(re.search(r"VmHWM:\s*(\d+)", open("/proc/self/status").read())[1]) << 10

        with opmem.profile() as prof:
            kept = [np.ones(1 << 20, np.uint8), *([[]] for _ in range(500_000))]
            print(record())
            prof.retainers()
            print(record())
            b"x" * int(sys.argv[1])
            print(record())
        prof.export(sys.argv[2])
    """
    script, exported = write_script(tmp_path / "walks.py", source), tmp_path / "t.json"
    before, walked, last = map(int, run(sys.executable, script, spike, exported).stdout.split())
    assert walked > before + 24 * M
    peak_rss = json.loads(exported.read_text())["process"]["peak_rss"]
    assert peak_rss == pytest.approx(last if spike else before, abs=8 * M)


def test_an_exception_that_leaves_the_profile_still_shows_its_frames_variables():
    def train():
        history = [np.ones(M, np.uint8) for _ in range(2)]
        raise KeyError(len(history))

    with pytest.raises(KeyError), opmem.profile(explain=True) as prof:
        train()
    assert [(each.path, each.reasons) for each in prof.retainers()] == [
        ("train(): history[*]", set())
    ]


LEAK = """
    import os, signal, sys
    import numpy as np, opmem

    def main():
        history = []
        for step in range(20):
            history.append({"sample": np.ones(1 << 20, np.uint8)})
            opmem.step()
        if sys.argv[1] == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if sys.argv[1] == "raises":
            raise KeyError
        return history

    kept = main()
    if sys.argv[1] == "leaves":
        os._exit(0)
"""


@pytest.mark.parametrize(
    ("ending", "status", "path"),
    [
        ("returns", 0, "leak.py: kept[*]['sample']"),
        ("leaves", 0, "leak.py: kept[*]['sample']"),
        ("raises", 1, "main(): history[*]['sample']"),
        ("killed", 128 + signal.SIGKILL, "main(): history[*]['sample']"),
    ],
)
def test_a_run_has_retainers_however_it_ends(tmp_path, ending, status, path):
    script = write_script(tmp_path / "leak.py", LEAK)
    result = run(
        OPMEM, "run", "-o", tmp_path / "run", "--", sys.executable, script, ending, status=None
    )
    assert result.returncode in (status, -signal.SIGKILL if ending == "killed" else status)
    [trace] = (tmp_path / "run").glob("*.opmem")
    loaded = opmem.load(trace)
    largest = loaded.retainers()[0]
    assert (largest.path, largest.bytes, largest.line) == (path, 20 * M, f"{script}:7")
    assert ("estimated" in repr(largest)) == (ending == "killed")
    assert sum(each.bytes for each in loaded.retainers()) == loaded.live().bytes
    assert path in result.stderr


def test_a_killed_run_with_no_steps_has_retainers(tmp_path):
    script = write_script(tmp_path / "leak.py", LEAK.replace("opmem.step()", "pass"))
    result = run(
        OPMEM, "run", "-o", tmp_path / "run", "--", sys.executable, script, "killed", status=None
    )
    assert "main(): history[*]['sample']" in result.stderr.partition("did not finish")[2]


def test_a_failed_budget_names_the_holder():
    with (
        pytest.raises(
            AssertionError, match=r"kept alive at the end by:\n.*: cache\['row'\]: 1.00 MiB"
        ),
        assert_memory(net=0),
    ):
        cache = {"row": np.ones(M, np.uint8)[:8]}  # noqa: F841


def test_names_stay_text():
    with opmem.profile(explain=True) as prof:
        kept = {"\x1b[2J\n": np.ones(8), 1: {"\udc80": np.ones(4)}}  # noqa: F841
        named = types.SimpleNamespace(**{"größe\u202e": np.ones(2)})  # noqa: F841
    texts = [repr(each) for each in prof.retainers()]
    assert "kept[*]:" in texts[0]
    assert "kept[1][*]:" in texts[1]
    assert "named.größe\\u202e:" in texts[2]


def test_the_fix_for_numpys_views_is_in_numpys_words():
    kept = []
    with opmem.profile(explain=True) as prof:
        for _ in range(8):
            whole = np.ones(1 << 17)
            kept.append(whole[:2])
    [fix] = [each for each in prof.advice() if each.kind == "copy"]
    assert "store view.copy()" in fix.text
    assert fix.peak == pytest.approx(2 * M, abs=1000)  # The new array, beside the last.


def test_a_retry_inside_except_names_the_failed_calls_variables():
    def attempt():
        scratch, mask = np.ones(2 * M, np.uint8), np.ones(M, np.uint8)  # noqa: F841
        raise MemoryError

    with opmem.profile(explain=True) as prof:
        try:
            attempt()
        except MemoryError:
            held = prof.retainers()
    assert [(each.path, each.bytes, each.reasons) for each in held[:2]] == [
        ("sys.exception().__traceback__.<attempt(): scratch>", 2 * M, {"exception"}),
        ("sys.exception().__traceback__.<attempt(): mask>", M, {"exception"}),
    ]


def test_one_of_many_holders_is_not_blamed_for_them_all():
    state = types.SimpleNamespace()
    with opmem.profile(explain=True) as prof:
        for step in range(40):
            setattr(state, f"batch{step}", np.ones(1000))
            prof.step()
    assert [site.held_by for site in prof.growth()] == [None]
