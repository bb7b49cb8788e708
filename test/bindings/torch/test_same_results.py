"""A fix says "same" only if following it changes no gradient and no output."""

import collections
import sys

import opmem
import pytest
import torch
from random_training import LAYERS, LOSSES, MEAN_LOSSES, PLAIN_LAYERS, Program
from support import REPOSITORY
from torch import nn

sys.path.append(str(REPOSITORY / "benchmarks/advice"))
import programs
from models import Llama, PlainGPT, Vision, ViT

RANDOM_PROGRAMS = 40


@pytest.fixture(autouse=True)
def _one_thread():
    """On tensors this small, threads mostly wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def advice_for(program):
    run, outputs = program.prepare(), []
    options = {"with_stack": True, "with_modules": True, "with_tensors": True}
    with opmem.profile(with_retainers=program.has_walk, **options) as prof:
        run(False, outputs)
    return prof.advice()


def differs(program, fix, expected):
    try:
        torch.testing.assert_close(program.results(fix), expected, rtol=1e-7, atol=1e-9)
    except (AssertionError, NameError, RuntimeError):
        return True
    return False


def test_no_fix_that_says_same_changes_a_result():
    drawn = [
        *(Program(seed, [name], "entropy") for seed, name in enumerate(LAYERS)),
        *(Program(seed, ["gelu"], name) for seed, name in enumerate(LOSSES)),
        *map(Program, range(100, 100 + RANDOM_PROGRAMS)),
    ]
    wrong, withheld, followed = [], [], collections.Counter()
    for program in drawn:
        fixes = advice_for(program)
        same = [fix for fix in fixes if fix.results == "same"]
        assert all("the results" in fix.text.lower() for fix in fixes if fix not in same)
        expected = program.results()
        wrong += [(program, fix) for fix in same if differs(program, fix, expected)]
        followed.update(fix.kind for fix in same)
        is_plain = {*program.middles} <= PLAIN_LAYERS.keys() and program.loss in MEAN_LOSSES
        if is_plain and not {"micro_batch", "checkpoint"} <= {fix.kind for fix in same}:
            withheld.append((program, [fix for fix in fixes if fix not in same]))
    assert wrong == []
    assert withheld == []
    kinds = ("micro_batch", "checkpoint", "chunk", "drop", "copy", "no_grad", "optimizer")
    assert min(followed[kind] for kind in kinds) >= 3, followed


class ConvNet(Vision):
    def build(self):
        def stage(before, after):
            convolution = nn.Conv2d(before, after, 3, padding=1)
            return nn.Sequential(
                convolution, nn.GroupNorm(4, after), nn.ReLU(True), nn.AvgPool2d(3, 1, 1)
            )

        return nn.Sequential(
            stage(3, 8), *(stage(8, 8) for _ in range(5)), nn.Flatten(), nn.Linear(8 * 64 * 64, 10)
        )


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("model", [PlainGPT, Llama, ViT, ConvNet])
def test_plain_models_keep_their_fixes(model, device):
    def results_of(program):
        return {fix.kind: fix.results for fix in programs.profiled(program, model, device).advice()}

    trained = results_of(programs.train)
    assert (trained["micro_batch"], trained["checkpoint"]) == ("same", "same")
    assert set(trained.values()) == {"same"}
    assert results_of(programs.infer)["micro_batch"] == "same"
