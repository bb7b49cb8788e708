"""Advice names the cause of wasted memory, and says nothing once its remedy is followed."""

import functools

import opmem
import pytest
import torch
from support import OPMEM, run
from torch.utils.checkpoint import checkpoint
from wasteful import (
    arrays,
    causes,
    check,
    duplicates,
    held,
    libraries,
    names_in,
    profiled,
    temporaries,
    unread,
)
from wasteful.models import mlp, train

MODULES = arrays, duplicates, held, libraries, temporaries, unread
# A card takes other kernels for these, or runs their backward on another thread.
ALSO_ON_A_CARD = ["attention_in_five_dimensions", "causal_mask", "carried_state", "last_position"]
ALSO_ON_A_CARD += ["hessian_rows_with_graphs"]


@pytest.mark.parametrize("name", names_in(*MODULES))
def test_it_names_the_cause_on_the_cpu(name):
    check(name, "cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("name", names_in(*MODULES, only=["cuda"]) + ALSO_ON_A_CARD)
def test_it_names_the_cause_on_a_card(name):
    torch.cuda.empty_cache()
    check(name, "cuda")


@pytest.mark.parametrize("folder", ["project", "site-packages"])
def test_mmap_is_advised_only_where_the_user_calls_torch_load(tmp_path, folder):
    names = {"torch": torch}
    source = "def resume(model, path): model.load_state_dict(torch.load(path))"
    exec(compile(source, str(tmp_path / folder / "engine.py"), "exec"), names)
    torch.save(mlp(2048, 2048, 2048).state_dict(), tmp_path / "model.pt")
    with opmem.profile(explain=True) as prof:
        names["resume"](mlp(2048, 2048, 2048), tmp_path / "model.pt")
    assert ("mmap=True" in " ".join(prof.summary().split())) == (folder == "project")


@pytest.mark.gpu
def test_a_ranks_summary_names_its_memory_on_another_ranks_card():
    for fixed in (False, True):
        results = profiled(libraries.resuming_on_second_card(), "cuda", fixed)
        summary = " ".join(results.summary().split())
        assert ("pass map_location to torch.load" in summary) != fixed, summary


@pytest.mark.gpu
def test_a_cause_on_the_host_leads_the_summary_if_the_card_holds_less():
    def program(device, fixed):
        train(mlp(8, 8).to(device), device, 8)
        return torch.cat([torch.ones(1 << 22) for _ in range(8)])

    summary = profiled(program, "cuda", False).summary()
    assert summary.startswith("on the host"), summary
    assert summary.index("fill one array") < summary.index("cuda:0 peak")


@pytest.mark.gpu
def test_a_snapshot_shows_the_causes_that_need_no_shapes(tmp_path):
    torch._C._cuda_clearCublasWorkspaces()  # Those of earlier tests would be most of the peak.
    torch.cuda.memory._record_memory_history(None)  # It clears any earlier history.
    torch.cuda.memory._record_memory_history(stacks="python")
    temporaries.vmap_over_everything("cuda", False)
    torch.cuda.memory._dump_snapshot(tmp_path / "snapshot.pickle")
    torch.cuda.memory._record_memory_history(None)
    [fix] = causes(opmem.load(tmp_path / "snapshot.pickle"), "cuda")
    assert "chunk_size" in fix.text
    assert "chunk_size" in run(OPMEM, "report", tmp_path / "snapshot.pickle").stdout


@pytest.mark.gpu
def test_a_sharded_model_gets_the_usual_fixes():
    def program(device, fixed):
        with libraries.as_rank(0, 8):
            libraries.accumulate(libraries.sharded(device), device, batch=2048 if fixed else 8192)

    before, after = (profiled(program, "cuda", fixed) for fixed in (False, True))
    fixes = {fix.kind: fix for fix in before.advice("cuda")}
    assert "micro_batch" in fixes
    assert fixes["micro_batch"].peak <= after.totals("cuda").peak * 1.02


@pytest.mark.gpu
@pytest.mark.parametrize("is_sharded", [False, True])
def test_a_model_of_one_layer_is_told_to_shard_it_only_if_it_has_not(is_sharded):
    with libraries.as_rank(0, 8), opmem.profile(explain=True) as prof:
        mesh = torch.distributed.device_mesh.init_device_mesh("cuda", (8,))
        model = torch.nn.Sequential(torch.nn.Sequential(mlp(*[2048] * 8))).cuda()
        if is_sharded:
            libraries.fully_shard(model[0][0], mesh=mesh)
        libraries.accumulate(libraries.fully_shard(model, mesh=mesh), "cuda")
    assert ("fully_shard on each layer" in str(prof.advice("cuda:0"))) != is_sharded


def test_a_compiled_model_gets_the_usual_fixes_as_bounds():
    model = torch.compile(mlp(*[128] * 8), backend="aot_eager")
    train(model, "cpu", 128, batch=4096, steps=1)
    results = profiled(lambda device, _: train(model, device, 128, batch=4096), "cpu", False)
    fixes = {fix.kind: fix for fix in results.advice()}
    assert {"micro_batch", "checkpoint"} <= set(fixes)
    assert fixes["micro_batch"].is_bound
    assert fixes["checkpoint"].is_bound


def test_with_two_models_a_fix_names_its_own():
    def program(device, fixed):
        student = torch.nn.Sequential(*[mlp(128, 512, 128) for _ in range(4)])
        teacher = mlp(128, 128).requires_grad_(False)
        x = torch.randn(2048, 128)
        target = teacher(x)
        (student(x) - target).square().mean().backward()

    [fix] = [fix for fix in profiled(program, "cpu", False).advice() if fix.kind == "checkpoint"]
    assert "This is for the Sequential that test_waste.py:" in fix.text


class Stack(torch.nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.blocks = torch.nn.ModuleList(mlp(64, 512, 64) for _ in range(depth))

    def forward(self, x):
        for block in self.blocks:
            x = x + block(x)
        return x


def test_a_fix_for_two_trained_models_of_one_class_says_so():
    def program(device, fixed):
        first, second = Stack(6), Stack(3)
        for layer in [*first.blocks, *second.blocks] * fixed:
            layer.forward = functools.partial(checkpoint, layer.forward, use_reentrant=False)
        for _ in range(2):
            x = torch.randn(2048, 64)
            (first(x) - second(x)).square().mean().backward()

    before, after = (profiled(program, "cpu", fixed) for fixed in (False, True))
    [fix] = [fix for fix in before.advice() if fix.kind == "checkpoint"]
    assert fix.peak == pytest.approx(after.totals().peak, rel=0.02)
    assert "checkpoint Stack.blocks.* in each of 2 models" in str(before.advice())
    assert "This is for" not in fix.text
    assert "other numbers" not in str(before.advice())


@pytest.mark.parametrize("other", ["frozen", "next fold", "none"])
def test_a_model_that_is_not_trained_beside_the_first_is_not_counted(other):
    def program(device, fixed):
        x, teacher = torch.randn(2048, 64), Stack(4).requires_grad_(False)
        for _ in range(1 + (other == "next fold")):
            model = Stack(4)
            target = teacher(x) if other == "frozen" else model(x)
            (model(x) - target).square().mean().backward()
            del model, target

    text = str(profiled(program, "cpu", False).advice())
    assert "checkpoint Stack.blocks.*" in text
    assert "in each of" not in text
    assert ("This is for the Stack" in text) == (other == "frozen")


def test_a_run_that_begins_every_row_is_no_padding():
    def program(device, fixed):
        ids = torch.zeros(8, 512, dtype=torch.long)
        for row in range(8):
            ids[row, :400], ids[row, 400 : 505 + row] = 96, torch.arange(105 + row) % 90 + 1
        unread.train_on_tokens([ids] * 2, device)

    assert not [fix for fix in profiled(program, "cpu", False).advice() if "padd" in fix.text]


@pytest.mark.gpu
def test_layers_that_were_copied_on_the_host_are_no_needless_clones():
    def program(device, fixed):
        layer = torch.nn.TransformerEncoderLayer(512, 8, batch_first=True)
        return torch.nn.TransformerEncoder(layer, 6).to(device)

    assert causes(profiled(program, "cuda", False), "cpu") == []
