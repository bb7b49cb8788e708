"""Advice stays true of loops with several models, several backward calls, logs and metrics."""

import copy
import itertools

import numpy as np
import opmem
import pytest
import torch
from torch import nn
from torch.nn import functional


def mlp(*widths):
    layers = [(nn.Linear(*pair), nn.ReLU()) for pair in itertools.pairwise(widths)]
    return nn.Sequential(*[each for pair in layers for each in pair][:-1])


def profiled(work, **arguments):
    torch.manual_seed(0)
    with opmem.profile(explain=True) as prof:
        result = work(**arguments)
    return prof, result


def fix_with(prof, words):
    (fix,) = (each for each in prof.advice() if words in each.text)
    return fix


def texts_of(work):
    return " ".join(fix.text for fix in profiled(work)[0].advice())


def assert_predicts(fix, before, after):
    assert fix.peak == pytest.approx(after.peak().bytes, abs=0.02 * before.peak().bytes)


def gan(clears=False):
    maker, judge = mlp(16, 512, 512, 512), mlp(512, 512, 512, 1)
    for_maker, for_judge = (torch.optim.SGD(each.parameters(), lr=0.1) for each in (maker, judge))
    for _ in range(3):
        if clears:
            for_maker.zero_grad()
            for_judge.zero_grad()
        fake = maker(torch.randn(512, 16))
        loss = judge(fake.detach()).mean() - judge(torch.randn(512, 512)).mean()
        for_judge.zero_grad()
        loss.backward()
        for_judge.step()
        loss = -judge(fake).mean()
        for_maker.zero_grad()
        loss.backward()
        for_maker.step()
    return loss.item()


def test_a_gan_is_told_to_clear_its_gradients_once_more_which_keeps_its_results():
    (before, loss), (after, same_loss) = profiled(gan), profiled(gan, clears=True)
    fix = fix_with(before, "zero_grad()")
    line = gan.__code__.co_firstlineno + 7
    assert f"Add a call for each optimizer just before test_advice_for_loops.py:{line}." in fix.text
    assert loss == same_loss
    assert_predicts(fix, before, after)


def test_a_gans_batch_is_not_said_to_split_with_the_same_results():
    prof, _ = profiled(gan)
    assert fix_with(prof, "accumulation steps").results == "changed"
    assert "wait for one backward" not in str(prof)


def test_gradients_that_another_optimizer_is_still_summing_are_not_cleared():
    def work():
        quick, slow = mlp(512, 512, 512), mlp(512, 512, 512)
        often, seldom = (torch.optim.SGD(each.parameters(), lr=0) for each in (quick, slow))
        for step in range(4):
            loss = slow(quick(torch.ones(2048, 512))).mean()
            often.zero_grad()
            loss.backward()
            often.step()
            if step % 2:
                seldom.step()
                seldom.zero_grad()

    assert "zero_grad()" not in texts_of(work)


def test_two_backward_calls_on_one_batch_are_no_accumulation():
    def work():
        model = mlp(64, 512, 512, 8)
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        for _ in range(3):
            batch = torch.randn(2048, 64, requires_grad=True)
            model(batch).mean().backward()
            optimizer.zero_grad()
            model((batch + batch.grad.sign()).detach()).mean().backward()
            optimizer.step()

    fix = fix_with(profiled(work)[0], "accumulation steps")
    assert "batches of 256 with 8 accumulation steps" in fix.text
    assert fix.results == "changed"


def test_a_teacher_of_the_students_class_shrinks_with_the_batch():
    def work(parts=1):
        teacher, student = mlp(64, 1024, 1024, 64).eval(), mlp(64, 64, 64)
        optimizer = torch.optim.SGD(student.parameters(), lr=0)
        for _ in range(3):
            for _ in range(parts):
                batch = torch.randn(4096 // parts, 64)
                with torch.no_grad():
                    target = teacher(batch)
                (functional.mse_loss(student(batch), target) / parts).backward()
            optimizer.step()
            optimizer.zero_grad()

    before, _ = profiled(work)
    assert "run inference" not in str(before.advice())
    assert_predicts(fix_with(before, "8 accumulation steps"), before, profiled(work, parts=8)[0])


def test_logits_that_a_rare_branch_reads_are_not_said_to_be_needless():
    def work():
        model = mlp(16, 4096)
        for step in range(2):
            logits = model(torch.ones(512, 16))
            functional.cross_entropy(logits, torch.zeros(512, dtype=torch.long)).backward()
            if step == 99:
                print(logits.argmax(1))

    assert "may read the logits" in fix_with(profiled(work)[0], "chunks (").text


class ShownAttention(nn.Module):
    def forward(self, x):
        self.weights = (x @ x.mT).softmax(-1)
        return self.weights @ x


def serve(batch=8):
    layers = [ShownAttention(), type("Second", (ShownAttention,), {})()]
    with torch.no_grad():
        for _ in range(4):
            x = torch.ones(batch, 512, 8)
            for layer in layers:
                x = layer(x)


def test_attention_whose_weights_are_kept_is_not_said_to_fuse_with_the_same_results():
    assert fix_with(profiled(serve)[0], "scaled_dot_product_attention").results == "changed"


def test_what_each_of_two_models_keeps_until_its_next_call_shrinks_with_the_batch():
    before, _ = profiled(serve)
    assert_predicts(fix_with(before, "batches of 1,"), before, profiled(serve, batch=1)[0])


def test_a_batch_that_guidance_doubles_is_named_as_the_user_gave_it():
    def sample(batch=12):
        denoiser, decoder = mlp(256, 4096, 256), nn.Sequential(nn.Linear(256, 8192), nn.Tanh())
        with torch.no_grad():
            latents = torch.ones(batch, 128, 256)
            for _ in range(3):
                plain, guided = denoiser(torch.cat([latents] * 2) / 2).chunk(2)
                latents = latents - plain - 7 * (guided - plain)
            decoder(latents)

    before, _ = profiled(sample)
    fix = fix_with(before, "in place of 12")
    assert_predicts(fix, before, profiled(sample, batch=int(fix.target))[0])


def test_the_last_turns_result_is_dropped_with_the_graph_that_it_holds():
    def work(drops=False):
        model = mlp(512, 512, 512, 512, 512)
        for turn in range(3):
            batch = torch.ones(2048, 512)
            if drops:
                result = None
            result = {"with a graph": model(batch), "plain": batch.repeat(1, 2)}
            if turn == 99:
                print(result)

    before, _ = profiled(work)
    assert_predicts(fix_with(before, "last turn's"), before, profiled(work, drops=True)[0])


def test_a_copy_of_the_best_weights_is_no_array():
    def work():
        model = mlp(1024, 1024, 8)
        model(torch.ones(1, 1024))
        return copy.deepcopy(model.state_dict())

    assert "asarray" not in texts_of(work)


def frames(copies=False):
    kept = []
    with opmem.profile(explain=True) as prof:
        for _ in range(4):
            kept.append(np.array(np.ones((700, 700), complex).real, copy=copies))
        np.median(np.stack(kept), 0)
    return prof


def test_an_array_that_is_twice_the_size_of_another_is_not_its_wider_copy():
    assert "widen" not in str(frames().advice())


def test_a_view_that_is_stored_at_once_frees_its_base_at_once():
    before = frames()
    assert_predicts(fix_with(before, "not views"), before, frames(copies=True))


def test_arrays_of_one_line_that_add_up_by_chance_are_not_a_joins_parts():
    def work():
        table, labels, order = np.ones((50_000, 40)), np.ones(50_000), np.arange(50_000)
        return np.hstack([table, np.ones((50_000, 1))]), labels, order

    assert "joining a list" not in texts_of(work)
