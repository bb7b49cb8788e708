"""What a summary says holds, also of programs that only look like a known pattern."""

import concurrent.futures
import gc
import mmap

import accelerate.utils
import numpy as np
import opmem
import pytest
import torch
from object_graphs import Plain
from support import OPMEM, M, run
from torch import nn
from wasteful import KEPT, profiled


def texts(program):
    results = profiled(lambda device, fixed: program(), "cpu", False)
    return " ".join(fix.text for fix in results.advice())


def words(results):
    return " ".join(results.summary().split())


@pytest.mark.parametrize("recurs", [False, True])
def test_only_calls_that_share_weights_are_a_recurrence(recurs):
    layers = [nn.Sequential(nn.Linear(128, 128), nn.Tanh()) for _ in range(6)]

    def program():
        x = torch.ones(4000, 128)
        for layer in layers[:1] * 6 if recurs else layers:
            x = layer(x)
        x.mean().backward()

    text = texts(program)
    assert ("6 chained calls" in text) == ("changes the gradients" in text) == recurs


def test_a_line_that_calls_several_layers_in_each_turn_is_named_once():
    model = nn.ModuleDict({"layers": nn.ModuleList(nn.Linear(128, 128) for _ in range(4))})

    def program():
        x = torch.ones(4000, 128)
        for _ in range(5):
            for layer in model.layers:
                x = nn.functional.gelu(layer(x))
        x.mean().backward()

    assert texts(program).count("chained calls") == 1


def test_a_statement_does_not_reduce_an_array_that_was_freed_before_it():
    def program():
        a, rows = np.ones((2000, 8)), []
        for _ in range(3):
            b = a / np.linalg.norm(a, axis=1, keepdims=True)
            rows.append((b @ b.T)[0].tolist())

    assert "only reduces" not in texts(program)


def test_a_list_that_becomes_garbage_at_the_end_needs_no_collection():
    def program():
        owner = Plain()
        owner.me, owner.results = owner, []
        for _ in range(20):
            owner.results.append(torch.ones(M // 4))
            opmem.step()

    gc.disable()
    try:
        with opmem.profile(explain=True) as results:
            program()
    finally:
        gc.enable()
    assert "collect" not in {fix.kind for fix in results.advice()}
    [growth] = [each for each in results.summary().split("\n\n") if each.startswith("growing")]
    assert "results[*]" in growth
    assert "gc.collect()" not in growth


def test_a_batch_may_have_as_many_samples_as_features():
    model = nn.Sequential(nn.Linear(64, 4096), nn.ReLU())
    data = torch.utils.data.TensorDataset(torch.randn(192, 64))
    with opmem.profile(explain=True) as results:
        for [batch] in torch.utils.data.DataLoader(data, 64):
            model(batch).square().mean().backward()
    assert [fix.results for fix in results.advice() if fix.kind == "micro_batch"] == ["same"]


def test_a_kept_branch_of_a_trained_graph_is_not_told_to_use_no_grad():
    model, kept = nn.Linear(8, 1024), []
    with opmem.profile(explain=True) as results:
        for _ in range(8):
            output = model(torch.ones(256, 8))
            kept.append(output.square().mean())
            output.mean().backward()
            opmem.step()
    assert "keep a .detach()" in words(results)
    assert "torch.no_grad()" not in words(results)


@pytest.mark.parametrize("keeps_inputs", [False, True])
def test_no_grad_frees_the_inputs_that_only_the_graph_holds(keeps_inputs):
    def run(has_graph):
        cell, state, inputs = nn.GRUCell(256, 64), None, []
        with opmem.profile(explain=True) as results, torch.set_grad_enabled(has_graph):
            for _ in range(30):
                x = torch.ones(256, 256)
                inputs += [x] * keeps_inputs
                state = cell(x, state)
        return results

    before = run(True)
    [fix] = [fix for fix in before.advice() if fix.kind == "no_grad"]
    assert fix.peak == pytest.approx(run(False).peak().bytes, abs=0.02 * before.peak().bytes)


def test_a_rise_of_rss_that_has_stopped_is_not_called_no_growth():
    cache = []
    with opmem.profile() as results:
        for step in range(12):
            if step < 4:
                # malloc could serve this from pages that earlier tests left resident.
                cache.append(mmap.mmap(-1, 40 * M, mmap.MAP_PRIVATE | mmap.MAP_POPULATE))
            opmem.step()
    assert "no growth" not in words(results)
    assert "RSS outside them rose by" in words(results)


@pytest.mark.parametrize("is_own", [False, True])
def test_a_librarys_own_cast_is_not_the_users_to_rewrite(is_own):
    def program():
        x = torch.ones(4 * M, dtype=torch.bfloat16)
        return (x.float() if is_own else accelerate.utils.convert_to_fp32(x)).sum()

    assert ("do not cast the whole tensor" in texts(program)) == is_own


@pytest.mark.parametrize("is_own", [False, True])
def test_a_queue_that_only_library_code_fills_is_not_the_users_to_bound(is_own):
    def program():
        make = (lambda size: torch.ones(size)) if is_own else torch.ones
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            waiting = [pool.submit(make, M) for _ in range(12)]
        while waiting:
            waiting.pop().result().sum()

    assert ("bound the queue" in texts(program)) == is_own


def test_weights_whose_gradients_are_replaced_are_still_trained():
    def program():
        model = nn.Sequential(nn.Linear(1024, 1024, bias=False), nn.Linear(1024, 1024, bias=False))
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(3):
            optimizer.zero_grad()
            model(torch.ones(2000, 1024)).sum().backward()
            for weight in model.parameters():
                weight.grad = torch.ones_like(weight)
            optimizer.step()

    assert "freeze" not in texts(program)


def test_a_call_that_builds_a_model_is_not_one_to_split_into_chunks():
    def build(widths):
        stored = torch.ones(1 << 24) * widths[0]
        model = nn.Linear(8, 8)
        model.weight.data.copy_(stored[:64].view(8, 8))
        return model

    def program():
        widths = torch.ones(2)
        model = build(widths)
        model(torch.ones(8))

    assert "chunk at a time" not in texts(program)


def test_a_hook_that_gathers_tensors_is_named():
    model = nn.Linear(8, 8)

    def watch(kept):
        model.register_forward_hook(lambda *_: kept.append(torch.ones(M // 4)))

    with opmem.profile(explain=True) as results:
        watch([])
        model(torch.ones(8))
    assert "call remove() on the hook's handle" in words(results)


def test_weights_whose_gradients_a_hook_takes_are_still_trained():
    def program():
        model = nn.Sequential(*(nn.Linear(1024, 1024, bias=False) for _ in range(3)))
        shard = nn.Parameter(torch.zeros(8))
        shard.grad, optimizer = torch.zeros(8), torch.optim.SGD([shard])

        def take(weight):
            shard.grad += weight.grad[0, :8]
            weight.grad = None

        for weight in model.parameters():
            weight.register_post_accumulate_grad_hook(take)
        for _ in range(3):
            model(torch.ones(2000, 1024)).sum().backward()
            optimizer.step()

    assert "freeze" not in texts(program)


def test_smaller_batches_do_not_shrink_a_pile_of_all_batches():
    def program():
        model = nn.Linear(4096, 1)
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(2):
            kept = []
            for _ in range(12):
                kept.append(torch.ones(64, 4096))
                model(kept[-1]).mean().backward()
                optimizer.step()

    results = profiled(lambda device, fixed: program(), "cpu", False)
    smaller = [fix.saves for fix in results.advice() if fix.kind == "micro_batch"]
    assert sum(smaller) <= M


@pytest.mark.gpu
def test_a_store_that_is_sampled_is_not_called_unused():
    def program(device, fixed):
        model = nn.Linear(1 << 18, 1, device=device)
        optimizer = torch.optim.SGD(model.parameters())
        KEPT["replay"] = replay = [torch.ones(1 << 18, device=device) for _ in range(40)]
        for step in range(4):
            model(replay[7 * step]).sum().backward()
            optimizer.step()

    fixes = profiled(program, "cuda", False, holders=True).advice("cuda")
    assert "unused" not in {fix.kind for fix in fixes}


@pytest.mark.parametrize("attacks", [False, True])
def test_a_function_for_both_modes_needs_no_graph_in_eval_mode(attacks):
    def epoch(model, optimizer, is_fixed):
        total = 0
        for _ in range(6):
            with torch.set_grad_enabled(model.training or not is_fixed):
                loss = model(torch.ones(4096, 64)).mean()
            if model.training or attacks:
                loss.backward()
                optimizer.step()
            total = total + loss
        return total.item()

    def program(device, fixed):
        model = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 1))
        optimizer = torch.optim.SGD(model.parameters())
        return [epoch(model.train(mode), optimizer, fixed) for mode in (True, False)]

    before = profiled(program, "cpu", False)
    fixes = [fix for fix in before.advice() if fix.kind in ("no_grad", "accumulation")]
    assert len(fixes) == (not attacks)
    for fix in fixes:
        assert "set_grad_enabled(model.training)" in fix.text
        after = profiled(program, "cpu", True).totals().peak
        assert after <= fix.peak <= after + 0.15 * before.totals().peak


def test_an_option_names_each_optimizer_that_its_saving_needs():
    def program():
        large = nn.Sequential(*[nn.Linear(1024, 1024) for _ in range(6)])
        small = nn.Linear(1024, 8)
        first = torch.optim.Adam(large.parameters(), foreach=True)
        second = torch.optim.RMSprop(small.parameters(), foreach=True)
        for _ in range(2):
            small(large(torch.ones(2, 1024))).mean().backward()
            first.step()
            second.step()

    assert "foreach=False to Adam and RMSprop" in texts(program)


def pile_from_two_callers():
    model = nn.Linear(512, 512).requires_grad_(False)

    def gather():
        for _ in range(10):
            KEPT[len(KEPT)] = model(torch.ones(2048, 512))
            opmem.step()

    gather()
    gather()
    for each in KEPT.values():
        each.sum()


def test_a_pile_counts_what_each_caller_adds():
    assert "Each of 20 turns of the loop leaves a tensor like f32[2048,512], 80.00 MiB" in texts(
        pile_from_two_callers
    )


def test_a_budget_that_growth_puts_out_of_reach_says_so(tmp_path):
    KEPT.clear()
    with opmem.profile(explain=True, trace=tmp_path / "pile.opmem"):
        pile_from_two_callers()
    text = run(OPMEM, "report", tmp_path / "pile.opmem", "--budget=20MiB").stdout
    assert "no change here stops the growth" in text


@pytest.mark.gpu
@pytest.mark.parametrize("is_rewritten", [False, True])
def test_a_tensor_that_each_step_rewrites_is_no_data_set(is_rewritten):
    def program(device, fixed):
        model, bank = nn.Linear(256, 256).cuda(), torch.zeros(1 << 20, 256, device=device)
        for step in range(5):
            if is_rewritten or step == 0:
                bank.mul_(0.99)
            model(bank[step * 64 : (step + 1) * 64]).mean().backward()

    text = str(profiled(program, "cuda", False).advice("cuda"))
    assert ("keep the data on the host" in text) != is_rewritten
