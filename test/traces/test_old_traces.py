"""Traces of each format version. They are never rewritten: every later opmem must open them.

The two files beside this one hold a small program that writes every kind of record of version 1.
The second begins with a checkpoint, taken while calls were open. The folder version-1 has traces
of larger programs, each with the JSON export that commit 3a2c4c0 gave for it. Those that are "past
limit" begin with a checkpoint. The folder version-2 has the like, with advice and retainers, and
one trace with made-up secrets.
"""

import gzip
import json
from pathlib import Path

import opmem
import pytest
from support import rows_of

RECORDED = Path(__file__).parent


def assert_holds(found, expected, where="export"):
    """Fields may be added, and a view's text reworded. All else stays."""
    if isinstance(expected, dict):
        for key in expected.keys() - {"text"}:
            assert_holds(found[key], expected[key], f"{where}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_holds(*pair, f"{where}[{index}]")
    else:
        assert found == expected, where


VERSION_1 = [
    *("training", "past-limit", "killed", "out-of-memory"),
    *(kind + ending for kind in ("pools", "heap", "jax") for ending in ("", "-past-limit")),
]
VERSION_2 = ["out-of-memory", "leak-past-limit", "jax"]


@pytest.mark.parametrize(
    "name",
    [*(f"version-1/{name}" for name in VERSION_1), *(f"version-2/{name}" for name in VERSION_2)],
)
def test_a_trace_gives_the_figures_that_it_was_released_with(name, tmp_path):
    path = tmp_path / "old.opmem"
    path.write_bytes(gzip.decompress((RECORDED / f"{name}.opmem.gz").read_bytes()))
    opmem.load(path).export(tmp_path / "now.json")
    released = json.loads(gzip.decompress((RECORDED / f"{name}.json.gz").read_bytes()))
    assert_holds(json.loads((tmp_path / "now.json").read_text()), released)

    trace = opmem.load(path)
    if len(accelerators := trace.devices()[1:]) == 1:
        assert trace.key_averages(device=accelerators[0]).table() == trace.key_averages().table()


@pytest.mark.filterwarnings("ignore:the first 2 calls")  # They are behind the checkpoint.
@pytest.mark.parametrize("name", ["version-1", "version-1-checkpointed"])
def test_version_1_opens_whole(name, tmp_path):
    path = tmp_path / "old.opmem"
    path.write_bytes(gzip.decompress((Path(__file__).parent / f"{name}.opmem.gz").read_bytes()))
    trace = opmem.load(path)

    assert trace.warnings == []
    op = rows_of(trace)["op"]
    assert (op.count, op.cpu_memory_allocated, op.cpu_memory_freed) == (2, 1024, 512)
    assert [event.input_shapes for event in trace.events() if event.name == "op"] == [[[2, 3]], []]
    assert trace.peak().by("role") == {"input": 1024, "parameter": 64, "other": 56}
    block, older, *others = trace.live().blocks
    assert [(each.size, each.source) for each in others] == [
        (32, "heap"),
        (16, "observed"),
        (8, "planned"),
    ]
    assert (others[2].op, others[2].line) == ("dot", "f.py:7")
    assert (block.requested, block.tag, block.module, block.shape) == (
        100,
        "tag",
        "Net.0",
        "f32[25]",
    )
    assert (older.preexisting, older.module) == (True, "Net")
    assert trace.live().reconciliation.reserved == (2 << 20) + 120
    assert [(each.requested, each.held) for each in trace.out_of_memory()] == [(1 << 30, 632)]
