"""Traces of each format version. They are never rewritten: every later opmem must open them.

Both files of version 1 hold one small program that writes every kind of record. The second begins
with a checkpoint, taken while calls were open.
"""

import gzip
from pathlib import Path

import opmem
import pytest
from support import rows_of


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
