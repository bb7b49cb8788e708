"""Accelerators that the virtual GPU cannot be: we make the calls that their allocators would."""

import ctypes
from pathlib import Path

import opmem
import pytest
import torch
from support import rows_of, run_python

report_memory_usage = ctypes.CDLL(
    str(Path(torch.__file__).parent / "lib/libc10.so")
)._ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE
report_memory_usage.argtypes = [
    ctypes.c_void_p,
    ctypes.c_int64,
    ctypes.c_size_t,
    ctypes.c_size_t,
    ctypes.c_int16,
]

BESIDE_THIS_FILE = {"cwd": Path(__file__).parent, "env": {"PYTHONPATH": Path(__file__).parents[1]}}


def report(address, change, index=0, device_type=12, in_use=0, reserved=0):
    report_memory_usage(address, change, in_use, reserved, device_type | index << 8)


@pytest.mark.parametrize(
    ("device_type", "name"), [(12, "xpu"), (13, "mps"), (15, "hpu"), (19, "mtia"), (6, "cuda")]
)
def test_another_kind_of_device_counts_with_its_pool(device_type, name):
    """The last is HIP, whose tensors PyTorch calls CUDA's."""
    with opmem.profile() as prof, torch.profiler.record_function("work"):
        report(0x7000, 1024, 1, device_type, in_use=1536, reserved=8192)
        report(0x8000, 2048, 1, device_type, in_use=3584, reserved=8192)
        report(0x8000, -2048, 1, device_type, in_use=1536, reserved=8192)
    assert (prof.devices(), prof.warnings) == (["cpu", f"{name}:1"], [])
    assert prof.peak(f"{name}:1").bytes == 3072
    lines = prof.live(f"{name}:1").reconciliation
    assert (lines.allocated, lines.unseen, lines.reserved) == (1024, 512, 8192)
    assert rows_of(prof)["work"].device_memory_usage == 1024


@pytest.mark.parametrize(
    ("backend", "expected"),
    [("npu", "['cpu', 'npu:0'] []"), ("far_too_long_a_name", "['cpu'] ['unsupported_device']")],
)
def test_a_private_backend_has_the_name_that_it_registered(backend, expected):
    result = run_python(
        f"""
        from test_other_accelerators import opmem, report, torch
        torch.utils.rename_privateuse1_backend({backend!r})
        with opmem.profile() as prof:
            report(0x7000, 1024, device_type=20)
        print(prof.devices(), [warning.kind for warning in prof.warnings])
        """,
        **BESIDE_THIS_FILE,
    )
    assert result.stdout.strip() == expected


def test_equal_indices_of_two_kinds_of_device_stay_apart():
    with opmem.profile() as prof:
        report(0x7000, 1024, device_type=19)
        report(0x7000, 4096, device_type=12)
        report(0x7000, -1024, device_type=19)
    assert (prof.live("mtia:0").bytes, prof.live("xpu:0").bytes) == (0, 4096)


def test_the_adapter_is_compiled_with_the_cuda_hooks_for_a_cuda_build_of_torch():
    from opmem._torch import library

    assert ("-DOPMEM_TORCH_CUDA" in library._flags()) == (torch.version.cuda is not None)


def test_a_tensor_is_found_on_a_device_once_its_allocator_has_reported():
    """Its free could not be seen otherwise."""
    result = run_python(
        """
        from test_other_accelerators import opmem, report, torch
        device = torch.device("xpu:0")
        tensor = torch._C._construct_CUDA_Tensor_From_Storage_And_Metadata(
            dict(size=(1000,), stride=(1,), dtype=torch.uint8, storage_offset=0),
            torch._C._construct_storage_from_data_pointer(0x7000, device, 1000),
        )
        with opmem.profile(with_modules=True) as silent:
            torch.nn.Identity()(tensor)
        with opmem.profile(with_modules=True) as heard:
            report(0x8000, 512, device_type=12)
            torch.nn.Identity()(tensor)
            report(0x7000, -1024, device_type=12)
        print(silent.devices(), [warning.kind for warning in silent.warnings])
        print(heard.peak("xpu:0").bytes, heard.live("xpu:0").bytes, heard.warnings)
        """,
        **BESIDE_THIS_FILE,
    )
    assert result.stdout.splitlines() == ["['cpu'] ['unsupported_device']", "1536 512 []"]
