"""The verdict of `opmem fit` on a program that makes a call which the virtual GPU lacks."""

import pytest
from fitting import fit

START = """
import ctypes, os, pynvml
cuda = ctypes.CDLL("libcuda.so.1")
take = lambda size: cuda.cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(size))
take(1 << 20)
pynvml.nvmlInit()
card = pynvml.nvmlDeviceGetHandleByIndex(0)
"""
MONITOR = """
try:
    pynvml.nvmlDeviceGetFanSpeed(card)
except pynvml.NVMLError:
    pass
"""


@pytest.mark.parametrize(
    ("source", "call", "went_on"),
    [
        ("assert cuda.cudaMallocArray() == 0", "cudaMallocArray", False),
        ("cuda.cuTexObjectCreate() and os.abort()", "cuTexObjectCreate", False),
        ("pynvml.nvmlDeviceGetFanSpeed(card)", "nvmlDeviceGetFanSpeed", False),
        ("cuda.cublasSaxpy_v2() and take(1 << 20)", "cublasSaxpy_v2", True),
        ("cuda.cusparseCreate() and take(1 << 40)", "cusparseCreate", True),
    ],
)
def test_the_call_is_blamed_and_not_the_program(tmp_path, source, call, went_on):
    answer, _ = fit(tmp_path, START + source, status=2)
    missing = answer["missing_call"]
    assert (missing["call"], missing["went_on"]) == (call, went_on)
    assert "train.py:7" in missing["line"]
    assert all(missing[part] in answer["cause"] for part in ("call", "line", "way_round"))


def test_a_monitor_changes_no_verdict(tmp_path):
    fit(tmp_path, START + MONITOR, status=0)
    answer, _ = fit(tmp_path, START + MONITOR + "1 / 0", status=2)
    assert answer["missing_call"] is None
    assert "ZeroDivisionError" in answer["cause"]


@pytest.mark.parametrize(
    "line",
    ["torch.ones(1, device='cuda:1')", "assert torch.cuda.device_count() > 1, 'needs 2 GPUs'"],
)
def test_a_program_that_wants_more_cards_is_told_the_option(tmp_path, line):
    _, text = fit(tmp_path, f"import torch; {line}", status=2)
    assert "If it needs more cards, give their number, as in --gpu a100:8." in text
