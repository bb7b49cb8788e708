"""Setup, forward, backward, the optimizer and inference each have their own high."""

import opmem
import pytest
import torch
import transformers
from support import EVERYTHING, OPMEM, M, run
from torch import nn
from torch.utils.checkpoint import checkpoint

ORDER = ["setup", "forward", "backward", "optimizer", "inference"]


def small_model():
    return nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256))


@pytest.mark.parametrize("options", [{}, EVERYTHING], ids=["default", "everything"])
def test_loading_training_and_evaluating_are_told_apart(tmp_path, options):
    config = transformers.LlamaConfig(
        vocab_size=2000,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path)
    with opmem.profile(**options) as prof:
        model = transformers.LlamaForCausalLM.from_pretrained(tmp_path)
        torch.empty(64 * M, dtype=torch.uint8)
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(2):
            tokens = torch.ones(2, 32, dtype=torch.long)
            model(tokens, labels=tokens).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        assert list(prof.peak().phases) == ORDER[:-1]  # Its rotary embedding runs under no_grad.
        with torch.no_grad():
            model(torch.ones(64, 32, dtype=torch.long))

    phases = prof.peak().phases
    assert list(phases) == ORDER
    assert phases["setup"] > 64 * M > phases["inference"] > 15 * M > phases["forward"]
    assert " in setup, " in str(prof.peak())
    assert {phase: prof.peak(phase=phase).bytes for phase in ORDER} == phases
    assert list(prof.peak(step=1).phases) == ["forward", "backward", "optimizer"]
    assert prof.peak(step=1).bytes < 15 * M


@pytest.mark.parametrize("options", [{}, EVERYTHING], ids=["default", "everything"])
def test_a_forward_inside_an_optimizers_closure_is_a_forward(options):
    model, batch = small_model(), torch.ones(4096, 256)
    optimizer = torch.optim.Adam(model.parameters())

    def closure():
        loss = model(batch).sum()
        with torch.no_grad():  # As a metric.
            torch.empty(32 * M, dtype=torch.uint8)
        loss.backward()
        return loss

    with opmem.profile(**options) as prof:
        optimizer.step(closure)
    phases = prof.peak().phases
    assert phases["forward"] > 32 * M > phases["backward"] > 8 * M > phases["optimizer"]
    assert "step 1, forward" in str(prof.peak())


def test_a_reentrant_checkpoint_and_an_optimizers_own_layers_are_no_inference():
    class Preconditioned(torch.optim.SGD):
        @torch.no_grad()
        def step(self):
            nn.functional.linear(torch.ones(8, 8), torch.ones(8, 8))
            super().step()

    model, batch = small_model(), torch.ones(8, 256, requires_grad=True)
    optimizer = Preconditioned(model.parameters(), lr=0.1)
    with opmem.profile(with_modules=True) as prof:
        checkpoint(model, model(batch), use_reentrant=True).sum().backward()
        optimizer.step()
    assert list(prof.peak().phases) == ["forward", "backward", "optimizer"]


def test_a_loss_after_a_teachers_inference_is_a_forward():
    student, teacher, batch = small_model(), small_model(), torch.ones(256, 256)
    with opmem.profile(with_modules=True) as prof:
        output = student(batch)
        with torch.no_grad():
            target = teacher(batch)
        (output[:, :, None] - target[:, None, :32]).exp().sum().backward()
    phases = prof.peak().phases
    assert phases["forward"] > 16 * M > 4 * M > phases["inference"]
    assert prof.peak(phase="forward").by("role")["activation"] > 16 * M


def test_each_profile_of_inference_says_so():
    model, batch = small_model(), torch.ones(8, 256)
    for _ in range(2):
        with opmem.profile() as prof:
            with torch.inference_mode():
                result = model(batch)
            torch.cat([result, result])
        assert list(prof.peak().phases) == ["inference"]


def test_steps_count_from_the_users_first():
    model = small_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with opmem.profile() as prof:
        for step in range(3):
            for rows in [8] * 10 + [4096 >> step]:
                model(torch.ones(rows, 256)).sum().backward()
                optimizer.step()
            prof.step()
    assert " in step 1, " in str(prof.peak())
    assert prof.peak().bytes == prof.peak(step=1).bytes > prof.peak(step=2).bytes


def test_the_command_line_opens_a_step_a_phase_and_a_scope(tmp_path):
    model, path = small_model(), tmp_path / "run.opmem"
    optimizer = torch.optim.Adam(model.parameters())
    with opmem.profile(trace=path) as prof:
        for rows in (4096, 1024):
            with opmem.record_function("model"):
                loss = model(torch.ones(rows, 256)).sum()
            loss.backward()
            optimizer.step()
    for within in ({"step": 2}, {"step": 2, "phase": "optimizer"}, {"scope": "model"}):
        flags = [f"--{name}={value}" for name, value in within.items()]
        assert str(prof.peak(**within)) in run(OPMEM, "report", path, *flags).stdout
    assert "the profile has 2" in run(OPMEM, "report", path, "--step", 9, status=2).stderr
    assert "unknown device" in run(OPMEM, "report", path, "--device", "cdua:0", status=2).stderr
    with pytest.raises(ValueError, match="no scope named"):
        prof.peak(scope="missing")
