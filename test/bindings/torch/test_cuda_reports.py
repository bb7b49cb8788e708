"""CUDA memory through real PyTorch with no GPU: we make the calls that its allocator would."""

import ctypes
from pathlib import Path

import opmem
import torch
from support import rows_of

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


def report(address, change, index=0, device_type=1):
    report_memory_usage(address, change, 0, 0, device_type | index << 8)


def test_the_cuda_table_of_pytorchs_own_memory_profiler_test():
    with opmem.profile() as prof:
        with torch.profiler.record_function("alloc"):
            on_cpu = torch.rand(10, 10, dtype=torch.float64)
            with torch._C._profiler._RecordFunctionFast("aten::empty_strided"):
                report(0x7000, 1024)
            del on_cpu
        with torch.profiler.record_function("dealloc"):
            report(0x7000, -1024)
    figures = {
        key: (
            r.cpu_memory_usage,
            r.self_cpu_memory_usage,
            r.cuda_memory_usage,
            r.self_cuda_memory_usage,
        )
        for key, r in rows_of(prof).items()
    }
    assert figures["alloc"] == (0, -800, 1024, 0)
    assert figures["aten::empty_strided"] == (0, 0, 1024, 1024)
    assert figures["dealloc"] == (0, 0, -1024, -1024)
    assert "Self CUDA Mem" in prof.key_averages().table()


def test_two_devices_with_equal_addresses_stay_apart():
    with opmem.profile() as prof:
        report(0x7000, 1024, index=0)
        report(0x7000, 4096, index=1)
        report(0x7000, -1024, index=0)
    assert (prof.live("cuda:0").bytes, prof.live("cuda:1").bytes) == (0, 4096)
    assert prof.warnings == []


def test_another_kind_of_device_is_a_warning():
    with opmem.profile() as prof:
        report(0x7000, 1024, device_type=12)  # XPU
    assert [warning.kind for warning in prof.warnings] == ["unsupported_device"]
    assert prof.devices() == ["cpu"]


def test_the_adapter_is_compiled_with_the_cuda_hooks_for_a_cuda_build_of_torch():
    from opmem._torch import library

    assert ("-DOPMEM_TORCH_CUDA" in library._flags()) == (torch.version.cuda is not None)
