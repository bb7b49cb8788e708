"""Fixes give the peaks that they predict. benchmarks/advice follows them on more models."""

import json
import signal
import sys

import opmem
import pytest
import torch
import torch.utils.checkpoint
import transformers
from support import OPMEM, REPOSITORY, M, here, run, run_python
from torch import nn

sys.path.append(str(REPOSITORY / "benchmarks/advice"))
import programs
from models import GPT, PlainGPT, ResNet

DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]


def of_kind(fixes, kind):
    (fix,) = (each for each in fixes if each.kind == kind)
    return fix


def fields(fixes):
    return [
        (fix.kind, fix.target, fix.peak, fix.saves, fix.text, fix.results, fix.is_bound, fix.range)
        for fix in fixes
    ]


@pytest.fixture(scope="module")
def prof():
    return programs.profiled(programs.train, PlainGPT, "cpu")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", programs.CASES, ids=lambda case: case[1] or case[0])
def test_each_kind_gives_its_peak(case, device):
    if device != "cpu":
        programs.warm_up(device)
    before, fix, after = programs.follow(*case[:3], case[3][0], device)
    assert fix.peak == pytest.approx(after, abs=0.02 * before)
    assert fix.saves == before - fix.peak >= before // 100


def test_a_convolutions_scratch_shrinks_with_the_batch():
    before, fix, after = programs.follow("micro_batch", None, programs.infer, ResNet, "cpu")
    assert fix.peak == pytest.approx(after, abs=0.02 * before)


class Clips(torch.utils.data.Dataset):
    def __len__(self):
        return 32

    def __getitem__(self, index):
        return torch.ones(3, 512, 384)


def prefetched(loader):
    waiting = []
    for batch in loader:
        waiting.append(batch.clone())
        del batch
        if len(waiting) > 2:
            yield waiting.pop(0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("queue", [iter, prefetched])
def test_batches_that_are_made_outside_the_model_shrink_too(queue, device):
    def train(size):
        model = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.ReLU()).to(device)
        with opmem.profile(explain=True) as results:
            for clips in queue(torch.utils.data.DataLoader(Clips(), size)):
                model(clips.to(device)).mean().backward()
        return results

    before = train(8)
    for each in {"cpu", device}:
        fix = of_kind(before.advice(each), "micro_batch")
        after = train(int(fix.target)).peak(each).bytes
        assert fix.peak == pytest.approx(after, abs=0.02 * before.peak(each).bytes)
        assert fix.results == "same"


def convolve(layers, batch, height, width, trains):
    model = nn.Sequential(*(nn.Conv2d(*layer) for layer in layers)).cuda()
    with opmem.profile(explain=True) as results, torch.set_grad_enabled(trains):
        for _ in range(2):
            output = model(torch.empty(batch, layers[0][0], height, width, device="cuda")).mean()
            if trains:
                output.backward()
    return results


@pytest.mark.gpu
@pytest.mark.parametrize("trains", [True, False])
@pytest.mark.parametrize(
    "layers",
    [[(3, 8, 8, 8)], [(64, 64, 7)], [(3, 64, 7, 2), (64, 64, 3), (64, 256, 1), (256, 512, 3, 2)]],
    ids=["patches", "wide_kernel", "deep"],
)
def test_a_peak_that_cudnns_workspace_decides_is_given_as_a_range(layers, trains):
    for batch, *image in [
        (8, 64, 48),
        (8, 256, 192),
        (32, 56, 56),
        (16, 512, 384),
        (256, 448, 448),
    ]:
        before = convolve(layers, batch, *image, trains)
        fix = of_kind(before.advice("cuda"), "micro_batch")
        after = convolve(layers, int(fix.target), *image, trains).peak("cuda").bytes
        low, high = fix.range or (fix.peak, fix.peak)
        error = 0.02 * before.peak("cuda").bytes
        assert low - error <= after <= high + error
        assert low <= fix.peak <= high


@pytest.mark.gpu
def test_a_budget_is_met_with_cudnns_largest_workspace():
    layers = [(64, 64, 3), (64, 64, 3)]
    before = convolve(layers, 64, 224, 224, trains=False)
    budget = before.peak("cuda").bytes * 51 // 100
    (fix,) = before.advice("cuda", budget=budget)
    assert convolve(layers, int(fix.target), 224, 224, False).peak("cuda").bytes <= budget
    assert fix.range[1] <= budget


def test_fixes_are_ranked_and_say_what_they_cost_and_where_the_peak_then_is(prof):
    fixes = prof.advice()
    assert {fix.kind for fix in fixes} == {"micro_batch", "chunk", "checkpoint"}
    assert [fix.saves for fix in fixes] == sorted((fix.saves for fix in fixes), reverse=True)
    assert all("The peak is then in step" in fix.text for fix in fixes)
    assert of_kind(fixes, "checkpoint").target == "GPT.blocks.*"
    assert "% more forward time" in of_kind(fixes, "checkpoint").text


def test_a_file_and_the_json_have_the_same_advice(tmp_path):
    subject = PlainGPT("cpu")
    with opmem.profile(explain=True, trace=tmp_path / "run.opmem") as live:
        programs.train(subject, batch=4)
    assert fields(opmem.load(tmp_path / "run.opmem").advice()) == fields(live.advice()) != []
    live.export(tmp_path / "run.json")
    device = json.loads((tmp_path / "run.json").read_text())["devices"]["cpu"]
    assert [tuple(fix.values()) for fix in device["advice"]] == fields(live.advice())


@pytest.mark.parametrize("share", [0.9, 0.5, 0.15])
def test_the_fixes_for_a_budget_reach_it(prof, share):
    budget = int(share * prof.peak().bytes)
    fixes = prof.advice(budget=budget)
    assert sum(fix.saves for fix in fixes) == prof.peak().bytes - fixes[-1].peak
    after = programs.profiled(programs.train, PlainGPT, "cpu", *fixes).peak().bytes
    assert max(after, fixes[-1].peak) <= budget


def test_a_budget_may_need_only_some_layers_checkpointed():
    def train(subject, *fixes):
        for fix in fixes:
            subject.checkpoint("GPT.blocks.*", int(fix.target.split(":")[1][:-1]))
        subject.hidden(torch.zeros(1, 512, dtype=torch.long)).sum().backward()

    before = programs.profiled(train, PlainGPT, "cpu")
    budget = int(0.85 * before.peak().bytes)
    (fix,) = before.advice(budget=budget)
    assert fix.target == "GPT.blocks.*[:1]"
    assert programs.profiled(train, PlainGPT, "cpu", fix).peak().bytes <= budget


def test_a_budget_mends_a_leak_even_if_smaller_batches_would_do_for_now():
    model, samples = nn.Sequential(nn.Linear(8, 4096), nn.ReLU()), []
    with opmem.profile(explain=True) as results, torch.no_grad():
        for _ in range(6):
            samples.append(model(torch.ones(64, 8))[0])
    copied = of_kind(results.advice(), "copy").peak
    fixes = results.advice(budget=copied * 3 // 4)
    assert [fix.kind for fix in fixes] == ["copy", "micro_batch"]


def test_a_budget_that_is_met_needs_nothing_and_one_out_of_reach_gets_the_lowest(prof):
    assert prof.advice(budget="1GiB") == []
    assert 1024 < prof.advice(budget="1KiB")[-1].peak < prof.advice()[0].peak
    with pytest.raises(ValueError, match="budget"):
        prof.advice(budget=-1)
    with pytest.raises(ValueError, match="lots"):
        prof.advice(budget="lots")


def test_adam_without_foreach_needs_no_copy_of_the_model():
    def train(foreach):
        model = nn.Sequential(*(nn.Linear(1024, 1024, bias=False) for _ in range(16)))
        optimizer = torch.optim.Adam(model.parameters(), foreach=foreach)
        with opmem.profile(explain=True) as results:
            for _ in range(2):
                model(torch.ones(1, 1024)).sum().backward()
                optimizer.step()
                optimizer.zero_grad()
        return results

    before = train(True)
    (fix,) = before.advice()
    assert (fix.kind, fix.target) == ("optimizer", "foreach=False")
    assert [round(each / M) for each in (before.peak().bytes, fix.peak)] == [320, 268]
    assert round(train(False).peak().bytes / M) == 268


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(16, 4096)

    def forward(self, x):
        self.last = self.head(x)
        return nn.functional.cross_entropy(self.last, torch.zeros(len(x), dtype=torch.long))


@pytest.mark.parametrize("steps", [1, 3])
def test_an_output_that_a_module_keeps_is_dropped_by_name(steps):
    def train(is_fixed):
        model = Remembering()
        optimizer = torch.optim.SGD(model.parameters())
        with opmem.profile(explain=True) as results:
            for _ in range(steps):
                loss = model(torch.ones(256, 16))
                if is_fixed:
                    model.last = None
                loss.backward()
                optimizer.step()
        return results

    fix = of_kind(train(False).advice(), "drop")
    assert "drop self.last" in fix.text
    assert fix.target.endswith(f":{Remembering.forward.__code__.co_firstlineno + 1}")
    assert (fix.saves, fix.peak) == (4 * M, train(True).peak().bytes)


def test_what_a_loop_reads_is_dropped_after_the_loop():
    with opmem.profile(explain=True) as results:
        table = torch.ones(M)
        for _ in range(3):
            total = table.sum()
            total.add_(1)
        torch.ones(2 * M)
    (fix,) = results.advice()
    assert (fix.target, fix.saves) == (here(-6), 4 * M)
    assert "after the loop" in fix.text


@pytest.mark.gpu
def test_a_trainer_is_told_its_arguments_and_halves_its_peak_in_one_try(tmp_path):
    def train(**arguments):
        sizes = {"hidden_size": 576, "intermediate_size": 1536, "vocab_size": 49152}
        heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
        config = transformers.LlamaConfig(  # SmolLM2-135M's, but for the layers.
            num_hidden_layers=4, tie_word_embeddings=True, **sizes, **heads
        )
        arguments = {"per_device_train_batch_size": 8, "save_strategy": "no", **arguments}
        options = transformers.TrainingArguments(tmp_path, max_steps=2, **arguments)
        options._n_gpu = 1  # Of several, it would make a DataParallel.
        data = [dict.fromkeys(("input_ids", "labels"), torch.arange(256))] * 16
        model = transformers.LlamaForCausalLM(config)
        with opmem.profile(explain=True) as results:
            transformers.Trainer(model, options, train_dataset=data).train()
        return results, results.peak("cuda:0").bytes

    before, peak = train()
    assert "activation_checkpointing=True" in of_kind(before.advice(), "checkpoint").text
    checkpointed = of_kind(before.advice(), "checkpoint").peak
    (fix,) = before.advice(budget=peak // 2)
    assert "per_device_train_batch_size=1 and gradient_accumulation_steps=8" in fix.text
    assert fix.results == "same"  # It divides by the targets of all of an update's batches.
    del before

    _, halved = train(per_device_train_batch_size=1, gradient_accumulation_steps=8)
    assert halved <= peak // 2
    assert fix.peak == pytest.approx(halved, abs=0.02 * peak)
    assert checkpointed == pytest.approx(train(activation_checkpointing=True)[1], abs=0.02 * peak)


@pytest.mark.gpu
def test_steps_stay_apart_when_backward_has_a_thread_of_its_own():
    def train(size):
        layers = (each for _ in range(4) for each in (nn.Linear(1024, 1024, bias=False), nn.ReLU()))
        model = nn.Sequential(*layers).cuda()
        optimizer = torch.optim.SGD(model.parameters())
        with opmem.profile(explain=True) as results:
            for _ in range(3):
                for _ in range(8 // size):
                    model(torch.ones(size, 1024, 1024, device="cuda")).mean().backward()
                optimizer.step()
                optimizer.zero_grad()
        return results

    train(8)  # cuBLAS takes its workspaces.
    before = train(8)
    fix = of_kind(before.advice(), "micro_batch")
    after = train(int(fix.target)).peak("cuda:0").bytes
    assert fix.peak == pytest.approx(after, abs=0.02 * before.peak("cuda:0").bytes)


@pytest.mark.parametrize("steps", [0, 1])
@pytest.mark.gpu
def test_after_running_out_of_memory_peaks_are_lower_bounds(steps):
    subject = PlainGPT("cuda:0")
    with opmem.profile(explain=True) as results:
        if steps:
            programs.train(subject, batch=8)
        with pytest.raises(torch.OutOfMemoryError):
            programs.train(subject, batch=16384)
    fixes = results.advice()
    assert {"micro_batch", "checkpoint"} <= {fix.kind for fix in fixes}
    assert not {"no_grad", "drop"} & {fix.kind for fix in fixes}
    assert all(("saves up to" if fix.is_bound else "at least") in fix.text for fix in fixes)
    assert "opmem fit" in str(results)


@pytest.mark.gpu
def test_a_failure_that_a_model_gets_over_bounds_no_peak():
    class WithFallback(torch.nn.Linear):
        def forward(self, x):
            with pytest.raises(torch.OutOfMemoryError):
                torch.empty(1 << 40, device=x.device)
            return super().forward(x).tanh().tanh().tanh()

    model = WithFallback(64, 64).cuda().eval()
    with opmem.profile(explain=True) as results:
        model(torch.ones(1 << 16, 64, device="cuda"))
    assert of_kind(results.advice(), "no_grad").peak < results.peak("cuda:0").bytes
    assert "the step ran out of memory" not in str(results)


def test_a_step_that_was_killed_gives_lower_bounds_too(tmp_path):
    source = """
        import os, sys, opmem, torch
        model = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(8)))
        with opmem.profile(explain=True, trace=sys.argv[1]):
            unread = torch.ones(1 << 20)
            output = model(torch.ones(4096, 64))
            os.kill(os.getpid(), 9)
    """
    run_python(source, trace := tmp_path / "run.opmem", status=-signal.SIGKILL)
    (fix,) = opmem.load(trace).advice()
    assert fix.kind == "micro_batch"
    assert "at least" in fix.text
    printed = run(OPMEM, "report", trace).stdout
    assert "did not finish" in printed
    assert "opmem fit" not in printed  # It serves only programs on a GPU.


def test_a_step_that_an_interrupt_cut_short_changes_no_prediction():
    def advice(is_interrupted):
        model, tokens = GPT(), torch.zeros(4, 96, dtype=torch.long)
        optimizer = torch.optim.SGD(model.parameters())
        with opmem.profile(explain=True) as results:
            for step in range(2 + is_interrupted):
                loss = model(tokens).sum()
                if step == 2:
                    break
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
        return [(fix.kind, fix.peak) for fix in results.advice()]

    assert advice(True) == advice(False) != []


def test_a_checkpoints_second_forward_is_not_blamed_on_the_node_that_it_runs_in():
    frozen = nn.Sequential(nn.Linear(32, 512), nn.GELU(), nn.Linear(512, 32)).requires_grad_(False)
    model, inputs = nn.Sequential(frozen, nn.Linear(32, 32)), torch.randn(1, 16384, 32)
    with opmem.profile(explain=True) as results:
        loss = torch.utils.checkpoint.checkpoint(model, inputs, use_reentrant=False).sum()
        later = torch.ones(16 * M)  # So that the second forward has the higher peak.
        loss.backward()
        later.sum()
    assert not [fix.text for fix in results.advice() if "call AddmmBackward0" in fix.text]
