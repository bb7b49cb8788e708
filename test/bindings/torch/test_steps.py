"""Where nothing marks a step, the calls of a model or of a compiled function do."""

import json

import opmem
import pytest
import torch
from support import OPMEM, here, run
from torch import nn

ROW = 64 * 4


def network():
    return nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64))


def steps_of(prof, folder):
    prof.export(folder / "steps.json")
    return json.loads((folder / "steps.json").read_text())["steps"]


def test_calls_of_a_model_are_steps_and_those_of_a_loss_are_not(tmp_path):
    model, loss, kept = network(), nn.MSELoss(), []
    with opmem.profile(explain=True) as prof, torch.no_grad():
        for call in range(10):
            x = torch.ones(1000 if call == 6 else 10, 64)
            kept.append(model(x)[:2].clone())
            loss(x, x), loss(x, x)
    assert steps_of(prof, tmp_path) == 10
    [site] = prof.growth()
    assert (site.line, site.bytes_per_step, site.bytes) == (here(-4), 2 * ROW, 20 * ROW)
    assert site.held_by.endswith("kept[*]")
    assert "in step 7" in str(prof.peak())
    assert prof.peak(step=7).bytes == prof.peak().bytes > 10 * prof.peak(step=10).bytes


def test_an_optimizer_overrules_the_calls_before_its_first_step(tmp_path):
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with opmem.profile(with_modules=True) as prof:
        for call in range(12):
            model(torch.ones(1000 if call == 2 else 10, 64)).sum().backward()
            if call % 4 == 3:
                optimizer.step()
    assert steps_of(prof, tmp_path) == 3
    assert "in step 1" in str(prof.peak())
    assert prof.peak(step=1).bytes == prof.peak().bytes > prof.peak(step=3).bytes


def test_the_model_that_does_most_of_the_work_gives_the_steps(tmp_path):
    small, large = nn.Linear(64, 64), nn.Sequential(*(network() for _ in range(8)))
    with opmem.profile(with_modules=True) as prof:
        for _ in range(6):
            large(small(small(torch.ones(64)))).sum().backward()
    assert (steps_of(prof, tmp_path), prof.growth()) == (6, [])


@pytest.mark.parametrize("options", [{}, {"explain": True}], ids=["plain", "explained"])
def test_one_step_of_a_deep_model_is_no_leak(options):
    with opmem.profile(**options) as prof:
        model = nn.Sequential(*(network() for _ in range(20)))
        model(torch.ones(8, 64)).sum().backward()
    assert prof.growth() == []


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.Linear(64, 64)

    def forward(self, x):
        return [x := self.cell(x).tanh() for _ in range(30)]


@pytest.mark.parametrize("options", [{}, {"explain": True}], ids=["plain", "explained"])
def test_one_forward_pass_is_no_leak(options):
    weight = torch.ones(64, 64, requires_grad=True)

    def by_hand(x):
        for _ in range(30):
            x = torch.tanh(x @ weight)
        return x

    for forward in (nn.Sequential(*(network() for _ in range(20))), Recurrent(), by_hand):
        with opmem.profile(**options) as prof:
            _output = forward(torch.ones(8, 64))
        assert prof.growth() == []


def test_results_that_pile_up_with_no_step_are_a_leak():
    weight, kept = torch.ones(64, 64), []
    with opmem.profile(explain=True) as prof:
        for _ in range(30):
            kept.append(nn.functional.linear(torch.ones(8, 64), weight))
    assert [site.bytes_per_step for site in prof.growth()] == [8 * ROW]


def test_calls_of_a_compiled_function_are_steps_and_its_compilations_count(tmp_path):
    @torch.compile(backend="eager", dynamic=False)
    def scale(x):
        return x[:1] * 2

    kept = []
    with opmem.profile(trace=tmp_path / "run.opmem") as prof:
        for call in range(8):
            kept.append(scale(torch.ones(2 + call, 64)))
    assert steps_of(prof, tmp_path) == 8
    assert [site.bytes_per_step for site in prof.growth()] == [ROW]
    text = run(OPMEM, "check", tmp_path / "run.opmem", "--max-growth", "0", status=1).stdout
    assert "scale 8 compilations" in " ".join(text.split())


def test_the_many_members_of_a_dict_are_one_row():
    with opmem.profile(explain=True) as prof:
        heads = nn.ModuleDict({f"task_{i}": nn.Linear(64, 64) for i in range(50)})
        sum(head(torch.ones(64)).sum() for head in heads.values()).backward()
    assert "ModuleDict.* " in prof.summary()
