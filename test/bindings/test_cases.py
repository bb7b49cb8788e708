"""What users report of other profilers, with real tensors and real arrays."""

import threading
import weakref

import numpy as np
import opmem
import pytest
import torch
from support import EVERYTHING, M, here, kinds_of, rows_of, run_python


@pytest.fixture(params=["torch", "numpy"])
def allocate(request):
    if request.param == "torch":
        return lambda size: torch.empty(size, dtype=torch.uint8)
    return lambda size: np.empty(size, np.uint8)


def test_a_parent_frees_what_its_child_allocated(allocate):
    with opmem.profile() as prof, opmem.record_function("outer"):
        with opmem.record_function("child"):
            block = allocate(4 * M)
        del block
    outer = rows_of(prof)["outer"]
    assert outer.cpu_memory_allocated == outer.cpu_memory_freed == outer.cpu_memory_peak == 4 * M
    assert (outer.cpu_memory_usage, outer.self_cpu_memory_usage) == (0, -4 * M)


def test_scratch_counts_in_the_peak(allocate):
    with opmem.profile() as prof, opmem.record_function("op"):
        scratch, _result = allocate(16 * M), allocate(4 * M)
        del scratch
    op = rows_of(prof)["op"]
    assert (op.cpu_memory_usage, op.cpu_memory_peak) == (4 * M, 20 * M)


def test_peaks_nest(allocate):
    with opmem.profile() as prof, opmem.record_function("outer"):
        _held = allocate(8 * M)
        for size in (2 * M, 5 * M):
            with opmem.record_function("inner"):
                allocate(size)
    rows = rows_of(prof)
    assert (rows["inner"].cpu_memory_peak, rows["outer"].cpu_memory_peak) == (5 * M, 13 * M)


def test_a_free_outside_any_scope_does_not_vanish(allocate):
    with opmem.profile() as prof:
        with opmem.record_function("make"):
            block = allocate(3 * M)
        del block
    rows = rows_of(prof)
    assert (rows["make"].cpu_memory_usage, rows["[memory]"].cpu_memory_usage) == (3 * M, -3 * M)
    assert prof.live().blocks == []


def test_freeing_an_older_block_leaves_the_peak_right(allocate):
    old = allocate(2 * M)
    with opmem.profile():
        watched = allocate(3 * M)
    with opmem.profile() as prof:
        del old, watched
        _fresh = allocate(M)
    assert prof.peak().bytes == M
    assert prof.totals().freed == 5 * M
    assert kinds_of(prof) == []


def test_other_threads_count_unless_told_otherwise(allocate):
    kept = []

    @opmem.record_function("worker")
    def work():
        kept.append(allocate(6 * M))

    with opmem.profile() as everything, opmem.profile(threads="this") as mine:
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    assert rows_of(everything)["worker"].cpu_memory_usage == 6 * M
    assert mine.key_averages() == []


def test_profiling_keeps_no_tensor_alive():
    with opmem.profile(**EVERYTHING) as prof:
        tensor = torch.ones(M, dtype=torch.uint8)
        reference = weakref.ref(tensor)
        torch.nn.Identity()(tensor).add(1)
        del tensor
        assert reference() is None
        assert prof.live().bytes == 0


def test_a_block_has_the_users_line_and_can_be_named(allocate):
    with opmem.profile(with_stack=True) as prof:
        block = allocate(M)
        opmem.name_block(block[16:], "cache", "buffer")
        stacked, line = np.stack([np.zeros(8)] * 1000), here()
    assert prof.live().by("line") == {allocate_line(allocate): M, line: stacked.nbytes}
    assert prof.live().by("tag")["cache"] == prof.live().by("role")["buffer"] == M


def test_numpy_resize_and_zeros_are_exact():
    with opmem.profile() as prof:
        array = np.zeros(1000, np.uint8)
        array.resize(5000, refcheck=False)
    assert (prof.totals().allocated, prof.totals().freed, prof.live().bytes) == (6000, 1000, 5000)


def test_a_failed_allocation_is_explained_once_and_raises_as_before(allocate, capfd):
    def fail():
        with pytest.raises((MemoryError, RuntimeError)) as failure:
            allocate(1 << 46)
        return type(failure.value), str(failure.value)

    unprofiled = fail()
    with opmem.profile(with_stack=True) as prof, opmem.profile():
        with opmem.record_function("holder"):
            _held = allocate(8 * M)
        assert [fail() for _ in range(3)] == [unprofiled] * 3
    (report,) = prof.out_of_memory()
    assert (report.requested, report.held, report.fragmentation) == (1 << 46, 8 * M, False)
    assert report.line == allocate_line(allocate)
    printed = capfd.readouterr().err
    assert printed == f"opmem: {report}\n"


def test_a_framework_imported_inside_the_profile_is_attached():
    run_python("""
        import opmem
        with opmem.profile() as prof:
            import numpy, torch
            with opmem.record_function("both"):
                kept = numpy.empty(100, numpy.uint8), torch.empty(20, dtype=torch.uint8)
        assert [r.cpu_memory_usage for r in prof.key_averages() if r.key == "both"] == [120]
        assert "opmem" not in type(torch.__loader__).__module__
    """)


def test_rss_stands_beside_the_peak_with_what_malloc_keeps():
    source = """
        import numpy as np, opmem
        with opmem.profile() as prof:
            arrays = [np.ones(100_000, np.uint8) for _ in range(2000)]
            prof.totals()  # A query takes a sample, whatever earlier ones have cost.
            del arrays[:-1]  # The last one pins the top of the heap.
        peak, live = prof.peak().reconciliation, prof.live().reconciliation
        assert peak.allocated >= 200_000_000 > peak.untracked
        assert live.reserved + live.untracked == live.system
        print(live.kept_by_malloc, prof.peak(), prof.live())
    """
    kept, text = run_python(source).stdout.split(maxsplit=1)
    assert int(kept) > 190_000_000
    assert "RSS" in text
    assert "MALLOC_MMAP_THRESHOLD_=65536" in text
    kept, text = run_python(source, env={"MALLOC_MMAP_THRESHOLD_": 65536}).stdout.split(maxsplit=1)
    assert int(kept) < 5 * M
    assert "MALLOC_MMAP_THRESHOLD_" not in text


def test_rss_is_sampled_at_the_peak_by_itself():
    with opmem.profile() as prof:
        torch.zeros(64 * M, dtype=torch.uint8)
    lines = prof.peak().reconciliation
    assert lines.allocated == 64 * M < lines.system


def test_stacks_stay_right_when_code_objects_are_replaced():
    kept = []
    with opmem.profile(with_stack=True) as prof:
        for i in range(50):
            exec(compile("\n" * i + "kept.append(np.empty(8, 'u1'))", f"é{i}.py", "exec"))
    assert prof.live().by("line") == {f"é{i}.py:{i + 1}": 8 for i in range(50)}
    assert len(kept) == 50


def allocate_line(allocate):
    return f"{__file__}:{allocate.__code__.co_firstlineno}"
