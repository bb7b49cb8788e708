"""Retainers through PyTorch's views, gradients and graphs. Each remedy is tried."""

import contextlib
import gc
import threading

import opmem
import pytest
import torch
from object_graphs import Plain, check_cuts
from support import M, here
from torch import nn
from torch.utils.checkpoint import checkpoint


def block(megabytes=1):
    return torch.ones(megabytes * 1024, 256)


def by_path(prof):
    """Without the frame of the test."""
    retainers = prof.retainers()
    device = prof.devices()[-1]
    assert sum(each.bytes for each in retainers) == prof.live(device).bytes
    return {each.path.split("(): ")[-1]: each for each in retainers}


@pytest.fixture
def no_collections():
    gc.disable()
    yield
    gc.enable()


def test_views_that_pin_their_bases():
    with opmem.profile(explain=True) as prof, torch.no_grad():
        features = []
        for _ in range(40):
            tokens, line = torch.empty(16, 197, 192), here()
            features.append(tokens[:, 0].detach())
        [leak] = by_path(prof).values()
        assert leak.path.endswith(": features[*]")
        assert leak.reasons == {"view"}
        assert (leak.bytes, leak.blocks, leak.line) == (40 * 16 * 197 * 192 * 4, 40, line)
        assert "views that use 0.5% of their blocks: keep a .clone()" in repr(leak)
        del tokens
        features = [each.clone() for each in features]
    assert [(each.bytes, each.reasons) for each in prof.retainers()] == [(leak.bytes // 197, set())]


def test_a_running_sum_and_kept_outputs_hold_their_graphs():
    task = nn.Module()
    task.net = nn.Sequential(nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 1))
    with opmem.profile(explain=True) as prof:
        task.running = 0
        for _ in range(5):
            task.running += task.net(block()).sum()
        outputs = [task.net(block())[torch.tensor([0])] for _ in range(3)]
        task.net(block()).sum().backward()
        found = by_path(prof)
        before = prof.live().bytes
        task.running = task.running.detach()
        assert before - prof.live().bytes == found["task.running.grad_fn"].bytes == 10 * M
        outputs = [each.detach() for each in outputs]
        assert before - prof.live().bytes == 10 * M + found["outputs[*].grad_fn"].bytes
    assert found["outputs[*].grad_fn"].bytes == 3 * (2 * M + 8)
    assert found["task.running.grad_fn"].reasons == {"graph"}
    assert "if none will, keep a .detach()" in repr(found["outputs[*].grad_fn"])
    assert found["task.net[*].weight.grad"].bytes == 257 * 256 * 4
    assert not any(each.reasons for each in prof.retainers())


def test_a_graph_with_no_tensors_gives_its_nodes():
    weight = torch.ones(3, requires_grad=True)
    weight.grad = torch.zeros(3)
    with opmem.profile(explain=True) as prof:
        total = 0
        for _ in range(2500):
            loss = weight.sum()
            loss.backward()
            total += loss
    graph = by_path(prof)["total.grad_fn"]
    assert (graph.bytes, graph.reasons) == (0, {"graph"})
    assert "graph of 5001 nodes" in repr(graph)


class Keeps(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, keeps_result):
        ctx.save_for_backward(block(2))
        ctx.extra = block(4)
        result = torch.zeros(1)
        ctx.result = result if keeps_result else None
        return result

    @staticmethod
    def backward(ctx, gradient):
        return gradient, None


def test_functions_hooks_checkpoints_and_wrappers():
    leaf, runs = torch.ones(1, requires_grad=True), []

    def segment(x):
        runs.append(1)
        return x.sin().sum()

    def hooked():
        inner = leaf * 2
        inner.register_hook(lambda gradient, held=block(3): gradient)  # noqa: B008
        return inner + 1

    def changed_through_a_view():
        whole = (leaf * 2).repeat(2)
        whole[:1].mul_(block(7)[0, :1])
        return whole

    with opmem.profile(explain=True) as prof:
        kept = Plain()
        kept.custom = Keeps.apply(leaf, False)
        kept.hooked = hooked()
        kept.checkpointed = checkpoint(segment, block(5) + leaf, use_reentrant=False)
        kept.changed = changed_through_a_view()
        kept.node = (block(8) + leaf).sin().grad_fn
        kept.storage = block(9).untyped_storage()
        kept.array = block(10).numpy()
        kept.sparse = block().view(-1).to_sparse()
        kept.tagged = torch.ones(1)
        kept.tagged.note = block(11)
        kept.capsule = torch.utils.dlpack.to_dlpack(block(12))
    found = {path: each for path, each in by_path(prof).items() if each.bytes >= M}
    assert {path: each.bytes // M for path, each in found.items()} == {
        "kept.custom.grad_fn": 6,
        "kept.hooked.grad_fn": 3,
        "kept.checkpointed.grad_fn": 5,
        "kept.changed.grad_fn": 7,
        "kept.node": 8,
        "kept.storage": 9,
        "kept.array": 10,
        "kept.sparse": 3,
        "kept.tagged.note": 11,
        "[native]": 12,
    }
    assert not any("also" in repr(each) for each in found.values()), found
    assert runs == [1]


def test_garbage_is_what_a_collection_frees(no_collections):
    def step():
        cycle = Plain()
        cycle.me, cycle.activation = cycle, block(8)
        cycle.loss = cycle.activation.requires_grad_().exp().sum()

    def cycle_through_two_nodes():
        result = Keeps.apply(torch.ones(1, requires_grad=True), False)
        result.grad_fn.later = result * 2

    with opmem.profile(explain=True) as prof:
        for _ in range(3):
            step()
        cycle_through_two_nodes()
        found = by_path(prof)
        before = prof.live().bytes
        gc.collect()
        garbage = sum(each.bytes for each in found.values() if "garbage" in each.reasons)
        assert before - prof.live().bytes == garbage == 3 * (16 * M + 4)
    assert found["garbage: <Plain>.me.activation"].bytes == 24 * M
    assert sum(each.bytes for each in prof.retainers()) // M == 6
    assert "which no collection frees" in repr(prof.retainers()[0])


def test_cutting_a_path_in_a_random_graph_frees_its_bytes():
    for seed in (100, 101):
        assert check_cuts(seed, lambda size: torch.empty(size, dtype=torch.uint8), cuts=4) == 4


def test_a_walk_calls_no_override_and_no_unpack_hook():
    calls = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            calls.append(function)
            return super().__torch_function__(function, types, args, kwargs)

    with opmem.profile() as prof:
        subclass = block().as_subclass(Watched)  # noqa: F841
        with torch.autograd.graph.saved_tensors_hooks(lambda x: [x.detach()], calls.append):
            packed = block(2).requires_grad_().exp().sum()  # noqa: F841
        calls.clear()
        found = by_path(prof)
        assert calls == []
    assert (found["subclass"].bytes, found["packed.grad_fn"].bytes) == (M, 4 * M)


def test_walks_beside_training_threads_change_no_result():
    def train(results, stop):
        weight = torch.full((64, 64), 0.01, requires_grad=True)
        while not stop.is_set():
            weight.grad = None
            loss = x = weight
            for _ in range(10):
                x = (x @ weight).relu_()[torch.arange(64)]
            loss = x.sum()
            loss.backward()
            results.add((loss.item(), weight.grad.sum().item()))

    results, stop = set(), threading.Event()
    threads = [threading.Thread(target=train, args=(results, stop)) for _ in range(2)]
    with opmem.profile(explain=True) as prof:
        for thread in threads:
            thread.start()
        try:
            while not results:
                stop.wait(0.01)
            for _ in range(6):
                assert prof.retainers()
        finally:
            stop.set()
            for thread in threads:
                thread.join()
    assert len(results) == 1
    assert prof.retainers() == []


def tenth_of_the_card():
    return torch.empty(torch.cuda.mem_get_info()[1] // 10, dtype=torch.uint8, device="cuda")


@pytest.mark.gpu
@pytest.mark.parametrize("handler", [gc.collect, None])
def test_garbage_is_the_cause_of_a_failure(no_collections, capfd, handler):
    def train():
        while True:
            cycle = Plain()
            cycle.me, cycle.activation = cycle, tenth_of_the_card()

    with opmem.profile(explain=True) as prof:
        try:
            train()
        except torch.OutOfMemoryError:
            if handler:
                handler()
    gc.collect()
    torch.cuda.empty_cache()
    [failure] = prof.out_of_memory()
    assert "cause    garbage: " in repr(failure)
    assert "in the cycle <Plain>.me" in repr(failure)
    assert capfd.readouterr().err.count("cause    garbage: ") == 1


@pytest.mark.gpu
def test_a_retry_inside_except_fails_because_of_the_traceback():
    def forward(tenths):
        activations = []
        for _ in range(tenths):
            activations.append(tenth_of_the_card())

    with opmem.profile(explain=True) as prof, contextlib.suppress(torch.OutOfMemoryError):
        try:
            forward(20)
        except torch.OutOfMemoryError:
            forward(5)
    torch.cuda.empty_cache()
    first, second = map(repr, prof.out_of_memory())
    assert "cause    live memory" in first
    assert "traceback" not in first
    assert "cause    traceback: " in second
    assert "such as activations in forward(): leave the except block" in second
