"""PyTorch on a real GPU. test_parity.py compares its rows with torch.profiler's."""

import threading

import opmem
import pytest
import torch
from support import M, kinds_of, rows_of, run_python

pytestmark = pytest.mark.gpu


def test_the_cuda_table_of_pytorchs_own_memory_profiler_test():
    torch.cuda.init()
    with opmem.profile() as prof:
        with opmem.record_function("alloc"):
            tensor = torch.rand(10, 10, dtype=torch.float64).cuda()
        with opmem.record_function("dealloc"):
            del tensor
    rows = rows_of(prof)
    assert (rows["alloc"].cpu_memory_usage, rows["alloc"].self_cpu_memory_usage) == (0, -800)
    assert (rows["alloc"].device_memory_usage, rows["alloc"].self_device_memory_usage) == (1024, 0)
    assert rows["aten::empty_strided"].self_device_memory_usage == 1024
    assert rows["dealloc"].self_device_memory_usage == -1024


def test_figures_equal_memory_stats_when_cuda_starts_inside_the_profile():
    run_python("""
        import torch, opmem
        with opmem.profile() as prof:
            model = torch.nn.Sequential(*(torch.nn.Linear(999, 999) for _ in range(4))).cuda()
            model(torch.ones(77, 999, device="cuda")).sum().backward()
            torch.empty(50 << 20, dtype=torch.uint8, device="cuda")
            torch.cuda.empty_cache()
        stats, totals = torch.cuda.memory_stats(), prof.totals("cuda")
        lines = prof.live("cuda").reconciliation
        assert totals.peak == stats["allocated_bytes.all.peak"]
        assert totals.allocated == stats["allocated_bytes.all.allocated"]
        assert totals.allocations == stats["allocation.all.allocated"]
        assert lines.allocated == stats["allocated_bytes.all.current"]
        assert lines.requested == stats["requested_bytes.all.current"]
        assert lines.reserved == stats["reserved_bytes.all.current"]
        assert lines.system is None or lines.system > lines.reserved
        assert prof.warnings == [], prof.warnings
    """)


def test_a_thread_that_the_program_made_is_seen():
    torch.cuda.init()
    with opmem.profile() as prof:
        thread = threading.Thread(target=lambda: torch.empty(M, dtype=torch.uint8, device="cuda"))
        thread.start()
        thread.join()
    assert prof.totals("cuda").allocated == prof.totals("cuda").freed == M


def test_running_out_is_explained_and_raises_as_before():
    with opmem.profile() as prof, pytest.raises(torch.OutOfMemoryError):
        torch.empty(1 << 42, dtype=torch.uint8, device="cuda")
    assert [(each.device, each.requested) for each in prof.out_of_memory()] == [("cuda:0", 1 << 42)]


def test_pinned_memory_is_named_as_unseen():
    torch.cuda.init()
    with opmem.profile() as prof:
        _pinned = torch.empty(M, pin_memory=True)
    assert "pinned_memory_unseen" in kinds_of(prof)


def test_another_allocator_backend_is_named_as_unseen():
    source = """
        import torch, opmem
        with opmem.profile() as prof:
            torch.ones(1, device="cuda")
        assert "cuda_allocator_unseen" in [warning.kind for warning in prof.warnings]
    """
    run_python(source, env={"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"})
