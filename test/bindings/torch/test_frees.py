"""A free is seen on whichever thread it happens, and with its size however old the tensor is."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import opmem
import pytest
import torch
from opmem.testing import assert_memory
from support import OPMEM, M, kinds_of, rows_of, run, run_python, write_script
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef


def bytes_of(size):
    return torch.ones(size, dtype=torch.uint8)


def on_another_thread(function):
    with ThreadPoolExecutor() as pool:
        return pool.submit(function).result()


@pytest.fixture(params=["file_descriptor", "file_system"])
def strategy(request):
    before = torch.multiprocessing.get_sharing_strategy()
    torch.multiprocessing.set_sharing_strategy(request.param)
    yield request.param
    torch.multiprocessing.set_sharing_strategy(before)


def test_a_warmed_up_step_leaks_nothing_in_the_first_profile_of_a_process():
    result = run_python("""
        import torch, opmem
        from opmem.testing import assert_memory
        model, x = torch.nn.Linear(2048, 2048), torch.ones(4, 2048)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        def step():
            optimizer.zero_grad()
            model(x).sum().backward()
            optimizer.step()
        step()
        for profile in (assert_memory(net=0), opmem.profile(), opmem.profile(with_modules=True)):
            with profile as prof:
                step()
            assert (prof.totals().net, prof.warnings) == (0, [])
            step()
    """)
    assert "unknown size" not in result.stderr


def test_an_older_graph_that_only_autograd_holds_is_freed_with_its_sizes():
    weight = torch.ones(1000, requires_grad=True)
    loss = weight.exp().exp().sum()
    with assert_memory(net=0) as prof:
        loss = weight.exp().exp().sum()
    assert (prof.totals().freed, prof.warnings) == (2 * weight.nbytes + loss.nbytes, [])


def test_a_leak_still_shows_beside_the_older_gradients_frees():
    model, kept = nn.Linear(64, 64), []

    def step():
        model.zero_grad()
        kept.append(model(torch.ones(64)))
        kept[-1].sum().backward()

    step()
    with opmem.profile() as prof:
        step()
    assert prof.totals().net == kept[-1].nbytes


def test_an_older_block_is_freed_with_its_last_view_on_any_thread():
    views = list(bytes_of(M).chunk(2))
    with opmem.profile() as prof:
        views.pop()
        assert prof.totals().freed == 0
        with opmem.record_function("elsewhere"):
            on_another_thread(views.clear)
    assert (prof.totals().freed, prof.warnings) == (M, [])
    assert rows_of(prof)["elsewhere"].cpu_memory_usage == 0


def test_an_older_storage_that_is_weakly_referenced_dies_on_time():
    tensor = bytes_of(M)
    reference = StorageWeakRef(tensor.untyped_storage())
    with opmem.profile() as prof:
        del tensor
        assert reference.expired()
        del reference
    assert (prof.totals().freed, prof.warnings) == (M, [])


def test_an_older_tensor_that_moves_on_another_thread_counts_and_warns_of_its_old_block():
    older = bytes_of(100)
    with opmem.profile() as prof:
        on_another_thread(lambda: older.resize_(M))
    assert (prof.live().bytes, kinds_of(prof)) == (M, ["unknown_free"])


def test_shared_memory_is_seen_to_come_and_go_on_threads_older_than_the_profile(strategy):
    header = 64 if strategy == "file_system" else 0
    kept = [bytes_of(M).share_memory_()]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(list).result()
        with opmem.profile() as prof:
            kept.append(bytes_of(2 * M).share_memory_())
            kept.append(pool.submit(lambda: bytes_of(4 * M).share_memory_()).result())
            assert prof.live().bytes == 6 * M + 2 * header
            assert all(each.is_shared() for each in kept)
            pool.submit(kept.clear).result()
    assert (prof.live().bytes, prof.totals().net, prof.warnings) == (0, -M - header, [])


def test_threads_that_reuse_each_others_mappings_leave_nothing(tmp_path):
    (tmp_path / "file").write_bytes(bytes(M))

    def work():
        for _ in range(2000):
            torch.from_file(str(tmp_path / "file"), size=M, dtype=torch.uint8)

    threads = [threading.Thread(target=work) for _ in range(4)]
    with opmem.profile() as prof:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert (prof.totals().allocated, prof.totals().net, prof.warnings) == (8000 * M, 0, [])


def test_older_shared_weights_are_found_and_seen_to_go(strategy):
    model, x = nn.Linear(64, 64, bias=False).share_memory(), torch.ones(64)
    with opmem.profile(with_modules=True, with_tensors=True) as prof, torch.no_grad():
        model(x)
        assert "f32[64,64]" in prof.live().by("shape")
        del model
    assert (prof.live().by("role"), prof.warnings) == ({"input": x.nbytes}, [])


def test_torch_profiler_and_opmem_both_see_shared_memory():
    run_python("""
        import torch, opmem
        with opmem.profile() as ours, torch.profiler.profile(profile_memory=True) as theirs:
            with torch.profiler.record_function("make"):
                tensor = torch.empty(1000, dtype=torch.uint8).share_memory_()
            with torch.profiler.record_function("free"):
                del tensor
        for prof in (ours, theirs):
            rows = {row.key: row.cpu_memory_usage for row in prof.key_averages()}
            assert (rows["make"], rows["free"]) == (1000, -1000), rows
    """)


@pytest.mark.parametrize(
    ("method", "sharing"), [("fork", "file_descriptor"), ("spawn", "file_system")]
)
def test_a_dataloader_worker_holds_a_few_batches_at_most(method, sharing, tmp_path):
    script = write_script(
        tmp_path / "load.py",
        f"""
        import torch
        torch.multiprocessing.set_sharing_strategy({sharing!r})

        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 300
            def __getitem__(self, index):
                return torch.empty((1 + index % 8) << 18, dtype=torch.uint8)

        if __name__ == "__main__":
            options = dict(num_workers=1, multiprocessing_context={method!r})
            for batch in torch.utils.data.DataLoader(Data(), **options):
                del batch
        """,
    )
    run(OPMEM, "run", "--tensors", "-o", tmp_path / "out", "--", sys.executable, script)
    traces = [opmem.load(path) for path in (tmp_path / "out").rglob("*.opmem")]
    main_and_worker = [each for each in traces if each.totals().allocated > 300 * M]
    assert len(main_and_worker) == 2
    for trace in main_and_worker:
        assert trace.peak().bytes < 8 * M
        assert trace.warnings == []
        assert all(
            block.shape.startswith("u8[1,")
            for block in trace.peak().blocks
            if block.size > M and block.op == "[memory]"
        )


def test_profiles_that_start_and_stop_beside_allocating_threads_see_no_false_anomaly():
    done, kinds = threading.Event(), []

    def churn():
        while not done.is_set():
            torch.ones(1000) * 2

    threads = [threading.Thread(target=churn) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(500):
            with opmem.profile(ops=False) as prof:
                pass
            kinds += kinds_of(prof)
    finally:
        done.set()
        for thread in threads:
            thread.join()
    # A storage that began to die before the start tells no size: about one start in 15,000.
    assert kinds in ([], ["unknown_free"], ["unknown_free"] * 2)
