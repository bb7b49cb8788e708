"""Which card a name gives."""

import sys

import pytest
from support import OPMEM, REPOSITORY, on_virtual_gpu, run

DESCRIBE = """
import ctypes
for library in ("libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1"):
    size, name = ctypes.c_size_t(), ctypes.create_string_buffer(100)
    assert ctypes.CDLL(library).cuDeviceTotalMem_v2(ctypes.byref(size), 0) == 0
    assert ctypes.CDLL(library).cuDeviceGetName(name, 100, 0) == 0
    print(f"{size.value} {name.value.decode()}")
"""


def described(card):
    """Its bytes and its name, on which every name of the driver's library must agree."""
    command = [*on_virtual_gpu(card), sys.executable, "-IS", "-c", DESCRIBE]
    [line] = set(run(*command).stdout.splitlines())
    return line.split(" ", 1)


def machine_of(typed):
    return run(*on_virtual_gpu(typed), "printenv", "OPMEM_VIRTUAL_GPU").stdout.strip()


def refusal_of(typed):
    return run(OPMEM, "run", "--virtual-gpu", typed, "--", "true", status=2).stderr


def test_an_h200_is_as_a_real_one_reports():
    assert described("h200") == ["150109880320", "NVIDIA H200"]


def test_each_card_is_in_the_manual_and_is_found_by_the_drivers_name():
    keys = refusal_of("").split("The cards are ")[1].strip().split(", ")
    manual = (REPOSITORY / "docs/virtual-gpu.md").read_text()
    assert len(keys) == 26
    for key in keys:
        size, name = described(key)
        assert f"`{key}` {int(size) / 2**30:.2f}" in manual
        assert machine_of(name) == key


@pytest.mark.parametrize(
    ("typed", "machine"),
    [
        ("H100", "h100"),
        ("H100 SXM:8", "h100:8"),
        ("h100-80gb-pcie", "h100-pcie"),
        ("RTX 4090", "rtx4090"),
        ("4090", "rtx4090"),
        ("a100", "a100"),
        ("a100-80gb", "a100"),
        ("A100 40 GB", "a100-40gb"),
        ("a100_40g", "a100-40gb"),
        ("A6000", "rtx-a6000"),
    ],
)
def test_a_name_is_matched_as_people_type_it(typed, machine):
    assert machine_of(typed) == machine


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("h1000", "The nearest name is h100 or"),
        ("A10", "The nearest name is a10g."),
        ("L40", "The nearest name is l40s."),
        ("H200 NVL", "The nearest name is h200."),
        ("a100-32gb", "The nearest name is a100 or a100-40gb."),
        ("RTX 4060 Ti 8GB", "The nearest name is rtx4060ti-16gb."),
        ("RTX 3090 Ti", "The nearest name is rtx3090."),
        ("tpu", "has no card 'tpu'. The cards are t4, "),
        *[(f"h100:{count}", "a COUNT from 1 to 16") for count in ("0", "17", "two", "2:2")],
    ],
)
def test_no_other_card_stands_in_for_an_unknown_one(typed, hint):
    assert hint in refusal_of(typed)
