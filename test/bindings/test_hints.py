"""Resident memory is named for its cause, and a hint appears only where acting on it helps."""

import re
import sys

import opmem
import pytest
import torch
from support import EVERYTHING, OPMEM, M, run, run_python, write_script
from torch import nn


def profiled(tmp_path, source, *flags):
    script = write_script(tmp_path / "script.py", source)
    printed = run(OPMEM, "run", *flags, "-o", tmp_path / "out", "--", sys.executable, script).stderr
    return printed, opmem.load(next((tmp_path / "out").glob("*.opmem")))


def drops(prof):
    """What each `drop` saves, in MiB."""
    return [round(fix.saves / M) for fix in prof.advice() if fix.kind == "drop"]


def test_a_peak_of_rss_under_an_earlier_record_fails_the_gate(tmp_path):
    source = """
        import sys, numpy as np, opmem
        np.ones(450 << 20, np.uint8)
        with opmem.profile(trace=sys.argv[1]):
            np.ones(400 << 20, np.uint8)
    """
    run_python(source, trace := tmp_path / "run.opmem")
    assert "FAIL" in run(OPMEM, "check", trace, "--max-rss", "200M", status=1).stdout
    # The samples are under this limit, and the process's own record is over it.
    peak = opmem.load(trace).peak().reconciliation.system
    assert (
        "before its profile"
        in run(OPMEM, "check", trace, "--max-rss", peak + 9 * M, status=2).stderr
    )
    run(OPMEM, "check", trace, "--max-rss", "600M")


@pytest.mark.parametrize("fill", ["np.ones(128 << 20, 'u1')", "np.empty(128 << 20, 'u1').fill(1)"])
def test_rss_is_taken_after_an_array_is_filled(fill):
    source = f"import numpy as np, opmem\nwith opmem.profile() as p: {fill}\nprint(p.peak())"
    resident, missing = re.search(
        r"RSS +([\d.]+) MiB.*?(?:not resident ([\d.]+))?$", run_python(source).stdout, re.M
    ).groups()
    assert float(resident) > 128
    assert float(missing or 0) < 2


@pytest.mark.parametrize("work", ["torch.ones(8).sum()", "jax.numpy.ones(8).sum()"])
def test_imports_have_a_line_of_their_own_and_bring_no_hint(tmp_path, work):
    printed, trace = profiled(tmp_path, f"import {work.split('.')[0]}\n{work}")
    lines = trace.live().reconciliation
    assert lines.imports > 0.5 * (lines.system - lines.held_at_start)
    assert " + imports " in printed
    assert "hint" not in printed


def test_pythons_own_objects_are_not_blamed_on_malloc(tmp_path):
    source = """
        import numpy as np
        chain = None
        for i in range(2_000_000):
            chain = (i + 0.5, chain) if i % 1000 else ([chain],)
        kept = np.ones(1 << 20)
    """
    printed, trace = profiled(tmp_path, source)
    assert trace.peak().peak_rss_gap > 100 * M
    assert "hint" not in printed


def test_the_profiles_own_ring_is_named():
    with opmem.profile() as prof:
        for _ in range(150_000):
            torch.empty(1)
    assert 5 * M < prof.live().reconciliation.profiler < 34 * M
    assert " + opmem " in str(prof.live())


def test_a_profile_leaves_imports_as_they_are(tmp_path):
    (tmp_path / "broken.py").write_text(
        "import warnings\nwarnings.warn('old', stacklevel=2)\n1 / 0"
    )
    source = """
        import contextlib, importlib, sys, traceback, opmem
        before = importlib._bootstrap._find_and_load
        with opmem.profile() if sys.argv[1] == "on" else contextlib.nullcontext():
            try:
                import broken
            except ZeroDivisionError:
                traceback.print_exc()
        assert importlib._bootstrap._find_and_load is before
    """
    on, off = (run_python(source, mode, cwd=tmp_path).stderr for mode in ("on", "off"))
    assert on == off
    assert "UserWarning: old" in on


def test_gradients_that_the_optimizer_has_read_are_not_offered_for_dropping():
    model = nn.Sequential(*(nn.Linear(512, 512, bias=False) for _ in range(8)))
    optimizer = torch.optim.Adam(model.parameters(), foreach=True)
    with opmem.profile(**EVERYTHING) as prof:
        for _ in range(2):
            model(torch.ones(1, 512)).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    assert prof.peak().idle_bytes >= 8 * M
    assert drops(prof) == []


def test_what_a_library_holds_within_one_call_is_not_offered_for_dropping():
    source = "def work():\n idle = torch.ones(1 << 20) * 2\n torch.ones(1 << 21)"
    savings = []
    for file in ("/lib/site-packages/library.py", "mine.py"):
        exec(compile(source, file, "exec"), names := {"torch": torch})
        with opmem.profile(**EVERYTHING) as prof:
            names["work"]()
        assert prof.peak().idle_bytes == 4 * M
        savings.append(drops(prof))
    assert savings == [[], [4]]


@pytest.mark.parametrize("with_modules", [True, False])
def test_weights_and_state_are_not_offered_for_dropping_in_a_loops_last_step(with_modules):
    def train():
        model = nn.Sequential(*(nn.Linear(512, 512) for _ in range(8)), nn.Linear(512, 2048))
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(3):
            optimizer.zero_grad()
            model(torch.ones(1, 512)).sum().backward()
            optimizer.step()
        return "trained"

    with opmem.profile(with_stack=True, with_tensors=True, with_modules=with_modules) as prof:
        train()
    assert prof.peak(step=3).idle_bytes >= 32 * M
    assert drops(prof) == []


@pytest.mark.parametrize("with_modules", [True, False])
def test_what_setup_left_behind_is_offered_for_dropping(with_modules):
    with opmem.profile(with_stack=True, with_tensors=True, with_modules=with_modules) as prof:
        raw = torch.ones(4096, 512)
        batch, model = raw[:64].clone(), nn.Linear(512, 512)
        optimizer = torch.optim.Adam(model.parameters())
        model(batch).sum().backward()
        optimizer.step()
        del raw
    assert prof.peak().idle_bytes >= 8 * M
    assert len(drops(prof)) == 1


def test_the_free_space_between_small_objects_brings_no_hint_about_large_blocks(tmp_path):
    source = """
        import numpy as np
        kept = [bytes(2000) for _ in range(60_000)][::50]
        for _ in range(300):
            np.ones(1 << 17)
        last = np.ones(1 << 20)
    """
    printed, trace = profiled(tmp_path, source)
    assert trace.live().reconciliation.kept_by_malloc > 64 * M
    assert "MALLOC_MMAP_THRESHOLD_" not in printed + str(trace.live())
