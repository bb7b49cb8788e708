"""The margin of `opmem fit`, which follows the card, the ranks and NCCL's communicators."""

import sys

import opmem
import pytest
from support import M, write_script

PRELUDE = """
import ctypes, opmem
cuda = ctypes.CDLL(None)

def take(mib):
    address, size = ctypes.c_void_p(), mib << 20
    if cuda.cudaMalloc(ctypes.byref(address), ctypes.c_size_t(size)) != 0:
        opmem._core.report_out_of_memory(size, "cuda:0")
        raise MemoryError
    opmem.report_alloc(address.value, size, device="cuda:0")

def free_mib():
    free = ctypes.c_size_t()
    cuda.cudaMemGetInfo(ctypes.byref(free), None)
    return free.value >> 20

def communicator():
    made = ctypes.c_void_p()
    assert cuda.ncclCommInitRankScalable(ctypes.byref(made), 2, 0) == 0
    return made
"""


def fit(folder, source, gpu="a100", **options):
    script = write_script(folder / "program.py", PRELUDE + source)
    return opmem.fit([sys.executable, script], gpu=gpu, **options)


@pytest.mark.parametrize(
    ("gpu", "ranks", "usual", "high"),
    [
        ("t4", None, 160, 384),
        ("a100", 1, 512, 2304),
        ("a100", 2, 1536, 4352),
        ("h100", None, 768, 2560),
        ("h100", 8, 5120, 8192),
    ],
)
def test_it_follows_the_card_and_the_ranks(tmp_path, gpu, ranks, usual, high):
    source = f"assert free_mib() == 10_000 - {usual}; take(1)"
    answer = fit(tmp_path, source, gpu, memory=10_000 * M, ranks=ranks)
    assert (answer.margin, answer.high_margin) == (usual * M, high * M)
    assert (answer.fits, answer.fits_high_margin) == (True, True)


@pytest.mark.parametrize(
    ("mib", "fits", "fits_high_margin"),
    [(7696, True, True), (7697, True, False), (9488, True, False), (9489, False, None)],
)
def test_a_job_between_the_two_figures_fits_and_says_so(tmp_path, mib, fits, fits_high_margin):
    answer = fit(tmp_path, f"take({mib})", memory=10_000 * M)
    assert (answer.fits, answer.fits_high_margin) == (fits, fits_high_margin)
    headline = str(answer).partition("\n  card")[0]
    assert ("only with the usual margin" in headline) == (fits_high_margin is False)


def test_a_job_that_takes_what_is_free_fits_with_both(tmp_path):
    assert fit(tmp_path, "take(free_mib())").fits_high_margin


def test_each_live_communicator_adds_to_it_unless_the_margin_is_given(tmp_path):
    source = "take(1); communicator(); cuda.ncclCommDestroy(communicator()); communicator()"
    assert fit(tmp_path, source).margin == (512 + 1024 + 512) * M
    given = fit(tmp_path, source, margin=100 * M, ranks=2)
    assert (given.margin, given.high_margin, given.fits_high_margin) == (100 * M, None, None)


def test_a_communicator_that_finds_the_card_full_does_not_fit(tmp_path):
    answer = fit(tmp_path, "take(9000); communicator()", memory=10_000 * M)
    assert answer.fits is False
    assert (answer.allocated, answer.out_of_memory["requested"]) == (9000 * M, 1024 * M)


def test_another_card_is_judged_with_its_own_margin(tmp_path):
    cards = fit(tmp_path, "take(75_000)", "l4", ranks=8).other_cards
    assert cards["would_fit"][0] == "a100"
    assert cards["might_fit"] == ["h100", "h100-pcie"]
