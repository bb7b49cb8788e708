"""Advice leaves out what would break the program, save nothing, or is done already."""

import functools

import opmem
import pytest
import torch
import transformers
from advising import advice_for, blocks, kinds_for, training
from support import M
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


def test_a_saving_under_one_percent_is_left_out():
    def work():
        spare = torch.ones(M // 200)
        return torch.ones(M), spare

    assert advice_for(work) == []


def test_layers_that_are_checkpointed_already_are_not_offered_again():
    model = blocks()
    assert "checkpoint" in kinds_for(training(model))
    for layer in model:
        layer.forward = functools.partial(checkpoint, layer.forward, use_reentrant=False)
    assert "checkpoint" not in kinds_for(training(model))


def test_a_layer_that_writes_into_its_input_is_not_checkpointed():
    model = blocks()
    for layer in model[1:]:
        layer.insert(0, nn.LeakyReLU(inplace=True))
    assert "checkpoint" not in kinds_for(training(model))


def test_batch_norm_is_said_to_change_results():
    texts = {fix.kind: fix.text for fix in advice_for(training(blocks(nn.BatchNorm1d(128))))}
    assert "changes the results" in texts["micro_batch"]
    assert "running statistics twice" in texts["checkpoint"]


@pytest.mark.parametrize("pair", [lambda z: z @ z.T, lambda z: z.T @ z])
def test_a_batch_whose_samples_meet_is_not_split(pair):
    assert "micro_batch" in kinds_for(training(blocks()))
    assert "micro_batch" not in kinds_for(training(blocks(), lambda z: pair(z).sum()))


def test_a_sequence_is_not_taken_for_the_batch():
    model = nn.TransformerEncoderLayer(32, 4, 128)
    assert "micro_batch" not in kinds_for(lambda: model(torch.ones(64, 8, 32)).sum().backward())


def test_logits_that_a_metric_reads_are_not_chunked():
    def loss_of(logits, has_metric):
        loss = functional.cross_entropy(logits, torch.zeros(512, dtype=torch.long))
        return loss + 0 * logits.argmax() if has_metric else loss

    model = nn.Linear(32, 2048)
    assert "chunk" in kinds_for(training(model, lambda logits: loss_of(logits, False)))
    assert "chunk" not in kinds_for(training(model, lambda logits: loss_of(logits, True)))


def test_the_weights_that_autocast_keeps_are_no_graph():
    model = nn.Sequential(*(nn.Linear(512, 512) for _ in range(8))).eval()

    def evaluate():
        with torch.autocast("cpu"), torch.no_grad():
            for _ in range(3):
                model(torch.ones(4, 512))
            torch.ones(M)

    assert "no_grad" not in kinds_for(evaluate)


def test_a_librarys_own_clone_is_not_dropped():
    from diffusers.training_utils import EMAModel

    def work():
        model = nn.Linear(1024, 1024)
        return model, EMAModel(model.parameters())

    assert not any("Drop the clone" in fix.text for fix in advice_for(work))


def test_a_vaes_weights_are_not_taken_for_its_images():
    from diffusers import AutoencoderKL

    @torch.no_grad()
    def decode():
        AutoencoderKL().decode(torch.ones(4, 4, 64, 64))

    assert any("enable_slicing" in fix.text for fix in advice_for(decode))
    assert not any("enable_slicing" in fix.text for fix in advice_for(AutoencoderKL))


def test_a_graph_that_gives_an_inputs_gradient_is_needed():
    model, x = blocks().eval(), torch.ones(512, 32, requires_grad=True)
    assert "no_grad" in kinds_for(lambda: model(x).sum())
    assert "no_grad" not in kinds_for(lambda: torch.autograd.grad(model(x).sum(), x))


def test_a_profile_that_records_too_little_has_no_advice_and_says_what_to_do():
    with opmem.profile() as prof:
        training(blocks())()
    assert prof.advice() == prof.advice(budget=1) == []
    assert "explain=True" in str(prof)


def test_a_budget_keeps_the_results_if_it_can_and_says_when_it_cannot():
    with opmem.profile(explain=True) as prof:
        training(blocks(), loss_of=torch.sum)()
    alone = {fix.kind: fix for fix in prof.advice()}
    assert alone["micro_batch"].peak < alone["checkpoint"].peak
    assert "sums over the batch" in alone["micro_batch"].text
    assert "costs little" not in alone["micro_batch"].text
    assert "may change results" in str(prof)
    (fix,) = prof.advice(budget=alone["checkpoint"].peak + 20_000)
    assert (fix.kind, fix.results) == ("checkpoint", "same")
    plan = prof.advice(budget=alone["micro_batch"].peak + 20_000)
    assert ("micro_batch", "changed") in [(fix.kind, fix.results) for fix in plan]


def test_views_that_together_use_their_buffer_are_not_copied():
    class Shards:
        def __init__(self):
            flat = torch.ones(4 * M)
            self.query, self.key, self.value, self.output = (
                flat.narrow(0, 0, M // 8),
                *flat[M // 8 :].chunk(3),
            )

    with opmem.profile(explain=True) as prof:
        kept = [Shards() for _ in range(3)]
        torch.ones(4 * M)
    assert "copy" not in {fix.kind for fix in prof.advice()}
    del kept


def frozen_llama(device):
    sizes = {"hidden_size": 64, "intermediate_size": 256, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=100, num_hidden_layers=4, use_cache=False, **sizes)
    model = transformers.LlamaForCausalLM(config).to(device).requires_grad_(False).eval()
    model.activation_checkpointing_enable()
    return model


def tune_prompt(model, tokens):
    prompt = torch.ones(1, tokens, 64, device=model.device, requires_grad=True)
    model(inputs_embeds=prompt).logits.mean().backward()


def test_checkpointing_that_eval_mode_ignores_is_said_to_be_on():
    model = frozen_llama("cpu")
    with opmem.profile(explain=True) as before:
        tune_prompt(model, 256)
    (fix,) = (each for each in before.advice() if each.kind == "checkpoint")
    assert "It is on, but eval mode ignores it" in fix.text
    for layer in model.model.layers:
        layer.training = True
    with opmem.profile(explain=True) as after:
        tune_prompt(model, 256)
    assert fix.peak == pytest.approx(after.peak().bytes, abs=0.02 * before.peak().bytes)


@pytest.mark.gpu
def test_a_forward_that_ran_out_of_memory_is_not_told_to_use_no_grad():
    model = frozen_llama("cuda:0")
    with opmem.profile(explain=True) as prof, pytest.raises(torch.OutOfMemoryError):
        tune_prompt(model, 1 << 23)
    texts = {fix.kind: fix.text for fix in prof.advice()}
    assert "no_grad" not in texts
    assert "eval mode ignores it" in texts["checkpoint"]
