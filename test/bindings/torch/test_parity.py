"""Every row equals torch.profiler's, compared live."""

import json
import os
import subprocess
import sys
from pathlib import Path

import opmem
import pytest
import torch
from support import rows_of

WORKLOADS = [
    "resnet18_forward",
    "resnet18_training",
    "transformer_training",
    "lstm_training",
    "assorted_ops",
]


@pytest.fixture(scope="module")
def parity():
    command = [sys.executable, Path(__file__).with_name("parity.py")]
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        yield process


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("workload", WORKLOADS)
def test_calls_self_bytes_and_total_bytes_equal_torch_profilers(parity, workload, device):
    print(workload, device, file=parity.stdin, flush=True)
    result = json.loads(parity.stdout.readline())
    assert result, "the workload failed"
    expected = result["theirs"]
    for key, excess in result["excess"].items():
        expected[key]["total"] = [
            a - b for a, b in zip(expected[key]["total"], excess, strict=True)
        ]
    assert len(expected) > 40
    assert result["ours"] == expected
    # The virtual GPU cannot tell the workspaces of batch norm and LSTMs, for either profiler.
    doubts = {"guess", "not_modelled"} if workload == "lstm_training" else {"guess"}
    assert set(result["warnings"]) <= (doubts if "OPMEM_VIRTUAL_GPU" in os.environ else set())


def test_a_scope_inside_itself_counts_once():
    with opmem.profile() as prof:
        torch.arange(1000)
    assert rows_of(prof)["aten::arange"].cpu_memory_usage == 8000


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (
            lambda: torch.rand(10, 10, dtype=torch.float64),
            {
                "alloc": (800, 0),
                "aten::rand": (800, 0),
                "aten::empty": (800, 800),
                "dealloc": (-800, -800),
            },
        ),
        (
            lambda: torch.rand(10, 10).to_mkldnn(),
            {"alloc": (400, -400), "aten::to_mkldnn": (400, 400), "dealloc": (-400, -400)},
        ),
    ],
    ids=["cpu", "mkldnn"],
)
@pytest.mark.parametrize("scope", [opmem.record_function, torch.profiler.record_function])
def test_the_tables_of_pytorchs_own_memory_profiler_test(make, expected, scope):
    with opmem.profile() as prof:
        with scope("alloc"):
            tensor = make()
        with scope("dealloc"):
            del tensor
    rows = rows_of(prof)
    assert {
        k: (rows[k].cpu_memory_usage, rows[k].self_cpu_memory_usage) for k in expected
    } == expected
