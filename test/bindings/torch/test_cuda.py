"""PyTorch on a GPU, real or virtual. test_parity.py compares its rows with torch.profiler's."""

import threading

import opmem
import pytest
import torch
import torch.utils.checkpoint
from support import M, here, kinds_of, rows_of, run, run_python

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def _empty_cache():
    """A cached block may be larger than the request that it serves."""
    torch.cuda.empty_cache()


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
    assert "Self CUDA Mem" in prof.key_averages().table()


def test_figures_equal_memory_stats_when_cuda_starts_inside_the_profile():
    run_python("""
        import os, torch, opmem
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
        if "OPMEM_VIRTUAL_GPU" in os.environ:  # It has no context.
            assert lines.system == lines.reserved, lines
        else:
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


@pytest.mark.parametrize("ops", [True, False])
@pytest.mark.parametrize("reentrant", [False, True], ids=["plain", "checkpointed"])
def test_blocks_of_backward_have_the_callers_scope_tag_and_line(ops, reentrant):
    weight = torch.ones(M, device="cuda", requires_grad=True)
    checkpoint = torch.utils.checkpoint.checkpoint
    with opmem.profile(with_stack=True, ops=ops) as prof:
        result = checkpoint(torch.sin, weight, use_reentrant=True) if reentrant else weight.sin()
        loss = result.sum()
        with opmem.record_function("learn"), opmem.tag("grads"):
            loss.backward()
        line = here(-4 if ops and not reentrant else -1)  # With ops, that of the forward op.
        other = torch.ones(M, device="cuda", requires_grad=True)
        other.cos().sum().backward()
    owners = {block.address: block for block in prof.live("cuda").blocks}
    first, second = owners[weight.grad.data_ptr()], owners[other.grad.data_ptr()]
    assert (first.scope, first.tag) == ("learn", "grads")
    assert first.line == line
    assert (second.scope, second.tag) == ("[memory]", "[unknown]")
    assert rows_of(prof)["learn"].device_memory_usage == 0  # As in torch.profiler.


def test_a_failure_in_backward_has_the_callers_line():
    weight = torch.ones(1, device="cuda", requires_grad=True)
    loss = weight.expand(1 << 40)[:1].sum()
    with opmem.profile(with_stack=True, ops=False) as prof, pytest.raises(torch.OutOfMemoryError):
        loss.backward()
    assert [each.line for each in prof.out_of_memory()] == [here(-1)]


def test_pinned_memory_counts_as_its_allocator_rounds_it():
    older = torch.empty(M, dtype=torch.uint8, pin_memory=True)
    with opmem.profile() as prof:
        torch.ones(1, device="cuda").item()
        kept = torch.empty(3 * M, dtype=torch.uint8, pin_memory=True)
        passing = torch.ones(M).pin_memory()
        passing.to("cuda", non_blocking=True)
        del older, passing
    assert kept.is_pinned()
    assert [(each.size, each.requested) for each in prof.live().blocks] == [(4 * M, 3 * M)]
    assert (prof.peak().bytes, prof.totals().net) == (12 * M, 3 * M)
    assert set(kinds_of(prof)) <= {"guess"}
    with opmem.profile() as later:
        del kept
    assert (later.totals().freed, later.warnings) == (4 * M, [])


PLUGGABLE = """
    int cudaMalloc(void**, unsigned long);
    int cudaFree(void*);
    void* take(long size, int device, void* stream) {
        void* p;
        return cudaMalloc(&p, size) ? 0 : p;
    }
    void give(void* p, long size, int device, void* stream) { cudaFree(p); }
"""


@pytest.mark.parametrize("allocator", ["async", "uncached", "pluggable"])
def test_another_allocator_warns_and_leaves_no_dead_inputs_live(allocator, tmp_path):
    source = """
        import sys, torch, opmem
        if sys.argv[1] == "pluggable":
            memory = torch.cuda.memory
            plugged = memory.CUDAPluggableAllocator(sys.argv[2], "take", "give")
            memory.change_current_allocator(plugged)
        with opmem.profile(with_modules=True) as prof:
            inputs = [torch.empty(1000, device="cuda") for _ in range(20)]
            while inputs:
                torch.nn.Identity()(inputs.pop())
        print(prof.live("cuda").bytes, *(warning.kind for warning in prof.warnings))
    """
    library = tmp_path / "allocator.so"
    run("cc", "-shared", "-fPIC", "-xc", "-", "-o", library, input=PLUGGABLE)
    settings = {
        "async": {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
        "uncached": {"PYTORCH_NO_CUDA_MEMORY_CACHING": 1},
    }
    result = run_python(source, allocator, library, env=settings.get(allocator))
    assert result.stdout.split() == ["0", "cuda_allocator_unseen"]


def test_turning_caching_off_inside_a_profile_warns():
    torch.cuda.init()
    try:
        with opmem.profile(with_modules=True) as prof:
            before = torch.cuda.memory_allocated()
            torch.cuda.caching_allocator_enable(False)
            torch.nn.Identity()(torch.empty(1000, device="cuda"))
    finally:
        torch.cuda.caching_allocator_enable(True)
    assert (prof.live("cuda").bytes, kinds_of(prof)) == (before, ["cuda_allocator_unseen"])


def test_a_view_of_the_cpu_says_that_a_gpu_holds_more():
    with opmem.profile() as prof:
        small = torch.empty(M)
        torch.empty(2 * M, device="cuda")
    assert 'cuda:0 peaked higher, at 8.00 MiB: see peak("cuda:0")' in str(prof.peak())
    assert "cuda:0" not in str(prof.live())
    with opmem.profile() as prof:
        _large = small.cuda()
    assert 'cuda:0 holds more, 4.00 MiB: see live("cuda:0")' in str(prof.live())
