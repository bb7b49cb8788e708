"""Smaller batches keep each update's samples and scale, and serve evaluations too."""

import copy

import opmem
import pytest
import torch
import transformers
from torch import nn
from wasteful.models import mlp


def advice_for(work):
    with opmem.profile(explain=True) as prof:
        work()
    return prof, " ".join(str(prof.advice()).split())


class Job:
    def __init__(self):
        self.model = mlp(*[128] * 6)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1)

    def backward(self, batch=2048):
        self.model(torch.randn(batch, 128)).mean().backward()

    def update(self):
        self.optimizer.step()
        self.optimizer.zero_grad()


def marks_batches(job):
    for batch in range(12):
        job.backward()
        if batch % 4 == 3:
            job.update()
        opmem.step()


def marks_epochs(job):
    for _ in range(3):
        for _ in range(5):
            job.backward()
            job.update()
        opmem.step()


def sums_small_batches_at_first(job):
    for batch, count in [(256, 16), (256, 16), (2048, 1), (2048, 1)]:
        for _ in range(count):
            job.backward(batch)
        job.update()


def overflows_at_first(job):
    scaler = torch.amp.GradScaler("cpu")
    for factor in (float("inf"), float("inf"), 1):
        scaler.scale(job.model(torch.randn(2048, 128)).mean() * factor).backward()
        scaler.step(job.optimizer)
        scaler.update()
        job.optimizer.zero_grad()


@pytest.mark.parametrize(
    ("loop", "samples"),
    [
        (marks_batches, 4 * 2048),
        (marks_epochs, 2048),
        (sums_small_batches_at_first, 2048),
        (overflows_at_first, 2048),
    ],
)
def test_an_update_keeps_its_samples(loop, samples):
    prof, text = advice_for(lambda: loop(Job()))
    [size] = [int(fix.target) for fix in prof.advice() if fix.kind == "micro_batch"]
    assert f"batches of {size} with {samples // size} accumulation steps" in text
    # The loss of a loop that accumulates may or may not be divided already.
    assert (f"today's loss divided by {2048 // size}." in text) == (samples > 2048)


def test_with_no_optimizer_no_count_of_batches_is_assumed():
    def work():
        job = Job()
        for _ in range(8):
            job.backward()

    assert "after the same samples as now" in advice_for(work)[1]


def test_an_evaluations_score_is_no_part_of_the_next_training_batch():
    def work():
        job = Job()
        for _ in range(3):
            for _ in range(3):
                job.backward()
                job.update()
            with torch.no_grad():
                scores = torch.cat([job.model(torch.randn(64, 128)) for _ in range(2)])
            (scores.argmax(1) == torch.zeros(128)).float().mean().item()

    [fix] = [fix for fix in advice_for(work)[0].advice() if fix.kind == "micro_batch"]
    assert fix.results == "same"


def test_targets_that_the_model_makes_after_a_warm_up_are_part_of_the_batch():
    def work():
        job = Job()
        for step in range(5):
            x = target = torch.randn(2048, 128)
            if step >= 2:
                with torch.no_grad():
                    target = job.model(x)
                    target = target - target.mean(0)
            nn.functional.mse_loss(job.model(x), target).backward()
            job.update()

    [fix] = [fix for fix in advice_for(work)[0].advice() if "accumulation steps" in fix.text]
    assert fix.results == "changed"


@pytest.mark.parametrize("is_trainers", [False, True])
def test_only_a_trainers_own_evaluation_is_given_its_argument(tmp_path, is_trainers):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = mlp(16, 8192, 16)

        def forward(self, x, labels):
            return {"loss": nn.functional.mse_loss(self.layers(x), labels)}

    def work():
        rows = [dict.fromkeys(("x", "labels"), torch.ones(16))] * 512
        arguments = transformers.TrainingArguments(
            tmp_path, max_steps=2, per_device_eval_batch_size=512, save_strategy="no", report_to=[]
        )
        trainer = transformers.Trainer(Model(), arguments, train_dataset=rows)
        trainer.train()
        with torch.no_grad():
            trainer.evaluate(rows) if is_trainers else mlp(16, 8192, 1)(torch.ones(512, 16))

    text = advice_for(work)[1]
    assert "run inference on batches of" in text
    assert ("per_device_eval_batch_size" in text) == is_trainers


@pytest.mark.parametrize("make_copy", [copy.deepcopy, torch.optim.swa_utils.AveragedModel])
def test_the_evaluation_of_a_copy_gets_smaller_batches(make_copy):
    def work():
        job = Job()
        for _ in range(3):
            job.backward(64)
            job.update()
        best = make_copy(job.model).eval()
        with torch.no_grad():
            for _ in range(2):
                best(torch.randn(8192, 128)).mean()

    assert "run inference on batches of" in advice_for(work)[1]


def test_smaller_batches_do_not_shrink_the_copy_that_joining_makes():
    model = nn.Sequential(nn.Linear(16, 8192), nn.ReLU(), nn.Linear(8192, 1024))

    @torch.no_grad()
    def evaluate(batch):
        outputs = torch.empty(0, 1024)
        for _ in range(6 * 256 // batch):
            outputs = torch.cat([outputs, model(torch.ones(batch, 16))])

    before, _ = advice_for(lambda: evaluate(256))
    [fix] = [fix for fix in before.advice() if fix.kind == "micro_batch"]
    after, _ = advice_for(lambda: evaluate(int(fix.target)))
    assert fix.peak == pytest.approx(after.peak().bytes, abs=0.01 * before.peak().bytes)
