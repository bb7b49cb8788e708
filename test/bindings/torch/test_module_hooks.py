"""Following module calls and optimizer steps neither disturbs the program nor loses its place."""

import gc
import sys
import threading
import weakref

import opmem
import pytest
import torch
from support import run
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

X = torch.ones(4)
LAYER = {"parameter": 80, "input": X.nbytes}


class Calling(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, function):
        function()


def place_of(prof, size):
    (block,) = [block for block in prof.live().blocks if block.size == size]
    return block.module, block.role


@pytest.mark.parametrize("imports", ["torch", "torch._dynamo, torch.export._trace"])
def test_a_strict_export_works_and_the_hooks_come_back(imports):
    script = f"""
import opmem, {imports}
model, x = torch.nn.Linear(4, 4), torch.ones(4)
with opmem.profile(with_modules=True) as prof:
    exported = torch.export.export(model, (x,), strict=True)
    later = torch.nn.Bilinear(4, 4, 4)
    later(x, x)
assert torch.equal(exported.module()(x), model(x))
print(prof.live().by("module")["Bilinear"])
"""
    assert run(sys.executable, "-c", script).stdout == "272\n"


def test_a_profile_may_start_and_stop_inside_the_programs_optimizer_hooks():
    model = nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    states, method = [], vars(torch.optim.Optimizer)["_optimizer_step_code"]
    prof = opmem.profile(
        with_modules=True,
        schedule=torch.profiler.schedule(wait=1, warmup=1, active=1),
        on_trace_ready=lambda done: states.append(done.live().by("role")["optimizer_state"]),
    )
    with (
        register_optimizer_step_post_hook(lambda *_: prof.step()),
        register_optimizer_step_post_hook(lambda *_: None),
        prof,
    ):
        for _ in range(6):
            model(X).sum().backward()
            optimizer.step()
    assert states == [80, 80]
    assert vars(torch.optim.Optimizer)["_optimizer_step_code"] is method


def test_a_compiled_optimizer_steps_as_it_does_with_no_profile():
    def train():
        weight = nn.Parameter(torch.ones(4))
        weight.grad = torch.ones(4)
        optimizer = torch.optim.Adam([weight])
        step = torch.compile(optimizer.step, backend="eager")
        for _ in range(3):
            step()
        return weight

    with opmem.profile(with_modules=True):
        profiled = train()
    assert torch.equal(profiled, train())


def test_a_collection_may_end_one_profile_while_another_starts(monkeypatch):
    def batches():
        with opmem.profile(with_modules=True):
            yield

    abandoned = batches()
    next(abandoned)
    monkeypatch.setattr(gc, "get_objects", lambda *_: abandoned.close() or [])
    layer = nn.Linear(4, 4)
    with opmem.profile(with_modules=True) as prof:
        layer(X)
    assert prof.live().by("role") == LAYER


@pytest.mark.parametrize("in_forward", [False, True])
def test_an_inner_profile_finds_a_submodule_that_an_outer_one_knows(in_forward):
    model, inner = Calling(), opmem.profile(with_modules=True)

    def call_layer():
        with inner:
            model.layer(X)

    with opmem.profile(with_modules=True) as outer:
        model(call_layer if in_forward else list)
        if not in_forward:
            call_layer()
    assert inner.live().by("role") == LAYER
    assert outer.live().by("module")["Calling.layer"] == 80


def test_a_model_called_after_an_interrupt_is_outermost():
    def interrupt():
        raise KeyboardInterrupt

    layer = nn.Bilinear(4, 4, 4)
    with opmem.profile(with_modules=True) as prof:
        with pytest.raises(KeyboardInterrupt):
            Calling()(interrupt)
        layer(X, X)
        _after = torch.ones(1234, dtype=torch.uint8)
    assert place_of(prof, layer.weight.nbytes) == ("Bilinear", "parameter")
    assert place_of(prof, 1234) == ("[unknown]", "other")


def test_a_thread_that_one_profile_left_in_a_forward_has_no_module_in_the_next():
    turn, kept = threading.Barrier(2, timeout=60), []

    def work():
        Calling()(lambda: (turn.wait(), turn.wait()))
        turn.wait()
        turn.wait()
        kept.append(torch.ones(1234, dtype=torch.uint8))

    thread = threading.Thread(target=work)
    with opmem.profile(with_modules=True):
        thread.start()
        turn.wait()
    turn.wait()
    turn.wait()
    with opmem.profile(with_modules=True) as prof:
        turn.wait()
        thread.join()
    assert place_of(prof, 1234) == ("[unknown]", "other")


def test_a_profile_leaves_no_weak_reference_to_a_model_for_the_collector():
    """CPython 3.11 crashes if it collects them as the model dies."""
    model = nn.Sequential(nn.Linear(2, 2))
    # Once torch.compile has run, it keeps one to each new module.
    before = [*map(weakref.getweakrefcount, model.modules())]
    gc.disable()
    try:
        with opmem.profile(with_modules=True):
            model(torch.ones(2))
    finally:
        gc.enable()
    assert [*map(weakref.getweakrefcount, model.modules())] == before
