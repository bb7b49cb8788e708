"""No way to save weights changes a file."""

import ast
import os
import sys
from pathlib import Path

import opmem
import pytest
import torch
from support import OPMEM, kinds_of, run

SCRIPT = Path(__file__).with_name("savers.py")
[NAMES] = (
    [key.value for key in node.value.keys]
    for node in ast.parse(SCRIPT.read_text()).body
    if isinstance(node, ast.Assign)
)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def attempts(tmp_path_factory):
    root = tmp_path_factory.mktemp("saves")
    for name in NAMES:
        (root / name / "checkpoint-1").mkdir(parents=True)
        for file in ("old.pt", "weights", "last.ckpt", "model.safetensors", "checkpoint-1/a.bin"):
            torch.save(torch.ones(3), root / name / file)
            os.utime(root / name / file, (0, 0))
        (root / name / "notes.txt").write_text("mine")
    before = {name: contents(root / name) for name in NAMES}
    command = ["-o", root / "run", "--virtual-gpu", "t4", "--", sys.executable, SCRIPT, root]
    return root, before, run(OPMEM, "run", *command)


@pytest.mark.parametrize("name", NAMES)
def test_the_run_ends_before_any_file_changes(attempts, name):
    root, before, _ = attempts
    assert f"opmem: the run ended at {SCRIPT}:" in (root / f"{name}.log").read_text()
    assert contents(root / name) == before[name]


def test_the_profile_is_whole(attempts):
    root, _, result = attempts
    kinds = [kinds_of(opmem.load(path)) for path in (root / "run").glob("*.opmem")]
    assert sum("ended_at_save" in each for each in kinds) == len(NAMES)
    assert not any("no_stop_record" in each for each in kinds)
    assert "cuda:0" in result.stderr


@pytest.mark.parametrize(("limit", "status"), [("1TB", 2), ("1", 1)])
def test_a_gate_can_fail_but_not_pass(attempts, limit, status):
    check = run(OPMEM, "check", attempts[0] / "run", "--max-peak", limit, status=status)
    assert status == 1 or "ended_at_save" in check.stdout + check.stderr
