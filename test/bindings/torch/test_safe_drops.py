"""Advice drops only a tensor that the program can do without."""

import functools
import sys

import opmem
import pytest
import torch
import transformers
from advising import advice_for, blocks, kinds_for, training
from support import OPMEM, M, run, write_script
from torch import nn
from torch.nn import functional


def test_a_kv_cache_is_named_and_never_dropped(monkeypatch):
    monkeypatch.setenv("COLUMNS", "160")
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=100, num_hidden_layers=8, **sizes)
    model, prompt = transformers.LlamaForCausalLM(config).eval(), torch.ones(16, 4).long()
    with opmem.profile(explain=True) as prof:
        model.generate(prompt, min_new_tokens=24, max_new_tokens=24)
    assert {fix.kind for fix in prof.advice()} <= {"micro_batch"}
    assert "KV cache" in str(prof)


def test_a_cache_that_is_written_by_hand_is_not_dropped():
    def decode():
        caches = [torch.ones(8, 64, 256) for _ in range(8)]
        for _ in range(6):
            for layer, cache in enumerate(caches):
                caches[layer] = torch.cat([cache, torch.ones(8, 1, 256)], 1)
                caches[layer].sum()

    assert advice_for(decode) == []


def test_a_result_that_a_branch_may_read_is_dropped_only_before_the_next_replaces_it():
    def work(drops=False):
        for turn in range(3):
            if drops:
                outputs = None
            torch.ones(1)
            outputs = {"all": torch.ones(M).repeat(2)}
            if turn == 100:
                print(outputs)

    with opmem.profile(explain=True) as before:
        work()
    with opmem.profile(explain=True) as after:
        work(drops=True)
    (fix,) = before.advice()
    assert (fix.kind, fix.results, fix.peak) == ("drop", "same", after.peak().bytes)
    assert "Set outputs to None just before it" in fix.text


def test_a_result_that_a_metric_reads_after_the_update_is_dropped_after_that():
    def work(drops):
        model = nn.Sequential(nn.Linear(4, 1024), nn.ReLU())
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        with opmem.profile(explain=True) as prof:
            for _ in range(3):
                torch.ones(4 * M).sum()
                output = model(torch.ones(1024, 4))
                output.sum().backward()
                optimizer.step()
                output.argmax()
                if drops:
                    del output
        return prof

    fix = work(False).advice()[0]
    assert (fix.kind, fix.peak) == ("drop", work(True).peak().bytes)


def test_a_saved_tensor_that_is_returned_is_the_callers_to_drop_and_no_retained_graph():
    weight = torch.ones(1, requires_grad=True)

    def step():
        hidden = torch.ones(M) * weight
        (hidden * hidden).sum().backward()
        return hidden.detach()

    def step_with_alias():
        hidden = torch.ones(M) * weight
        (hidden * hidden).sum().backward()
        kept = hidden.detach()
        return kept

    def work(step):
        for _ in range(3):
            torch.ones(1)
            result = step()
        return result

    for each in (step, step_with_alias):
        (fix,) = advice_for(functools.partial(work, each))
        assert "Set result to None just before it" in fix.text


def test_a_result_that_its_own_statement_may_read_is_not_dropped():
    def passed_on():
        state = None
        for turn in range(3):
            torch.ones(1)
            state = (lambda old: {"all": torch.ones(M).repeat(2)})(state)
            if turn == 100:
                print(state)

    def tested():
        state = None
        for turn in range(3):
            torch.ones(1)
            state = torch.ones(M).repeat(2) if state is None else torch.zeros(M).repeat(2)
            if turn == 100:
                print(state)

    def caught():
        state = None
        for _ in range(3):
            torch.ones(1)
            try:
                state = torch.ones(M).repeat(2)
            except MemoryError:
                print(state)

    for work in (passed_on, tested, caught):
        assert "drop" not in kinds_for(work)


def test_a_leaf_that_its_graph_holds_is_not_dropped():
    def work():
        leaf = torch.ones(M, requires_grad=True)
        loss = leaf.sum()  # It saves nothing, yet its node leads to the leaf's.
        torch.ones(4 * M)
        loss.backward()

    assert advice_for(work) == []


def test_what_a_graph_has_saved_is_not_dropped():
    def work():
        data = torch.ones(M)
        loss = (data * torch.ones(1, requires_grad=True)).sum()
        torch.ones(4 * M)
        return loss

    assert advice_for(work) == []


@pytest.mark.parametrize("read", [torch.Tensor.numpy, torch.Tensor.data_ptr])
def test_what_can_be_read_with_no_op_is_not_dropped(read):
    def work():
        data = torch.ones(M)
        alias = read(data)
        torch.ones(2 * M)
        return alias

    assert advice_for(work) == []


@pytest.mark.parametrize("with_modules", [True, False])
def test_only_what_setup_left_behind_is_dropped_and_no_weight_or_state(with_modules):
    with opmem.profile(with_stack=True, with_tensors=True, with_modules=with_modules) as prof:
        raw = torch.ones(4096, 512)
        batch, model = raw[:4].clone(), nn.Sequential(*(nn.Linear(512, 512) for _ in range(4)))
        optimizer = torch.optim.Adam(model.parameters(), foreach=True)
        for _ in range(3):
            model(batch).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    assert [fix.saves for fix in prof.advice() if fix.kind == "drop"] == [8 * M]
    assert "hint" not in str(prof.peak()).replace("hint     malloc", "")


class Viewer(nn.Linear):
    def forward(self, x):
        self.shown = super().forward(x)
        return self.shown.sum()

    def show(self):
        return self.shown


def test_an_attribute_that_a_method_may_read_is_not_dropped():
    assert "drop" not in kinds_for(lambda: Viewer(16, 4096)(torch.ones(256, 16)).backward())


def test_a_tensor_that_is_deleted_later_is_dropped_sooner():
    def work():
        spare = torch.ones(M)
        total = spare.sum()
        torch.ones(2 * M)
        del spare
        return total

    assert [(fix.kind, fix.results) for fix in advice_for(work)] == [("drop", "same")]


def test_a_result_beside_the_loss_is_dropped_unless_the_code_reads_it():
    def forward(model):
        logits = model(torch.ones(256, 16))
        return logits, functional.cross_entropy(logits, torch.zeros(256, dtype=torch.long))

    def unread(model):
        _logits, loss = forward(model)
        loss.backward()

    def read(model):
        logits, loss = forward(model)
        loss.backward()
        return logits.shape

    assert "drop" in kinds_for(lambda: unread(nn.Linear(16, 4096)))
    assert "drop" not in kinds_for(lambda: read(nn.Linear(16, 4096)))


def test_a_run_that_was_cut_short_drops_nothing_that_outlives_its_steps():
    def work(is_cut_short):
        _validation = torch.ones(M)
        training(blocks())()
        if is_cut_short:
            raise KeyboardInterrupt

    assert "drop" in kinds_for(lambda: work(False))
    with pytest.raises(KeyboardInterrupt), opmem.profile(explain=True) as prof:
        work(True)
    assert "drop" not in {fix.kind for fix in prof.advice()}


def test_a_scripts_own_code_is_read_at_exit(tmp_path):
    source = """
        import sys, torch
        validation = torch.ones(1 << 20)
        spare = torch.ones(1 << 20)
        torch.ones(1 << 21)
        if len(sys.argv) > 1:
            print([each.mean() for each in validation.split(1000)])
    """
    run(
        OPMEM,
        "run",
        "-o",
        tmp_path / "traces",
        "--",
        sys.executable,
        write_script(tmp_path / "job.py", source),
    )
    (fix,) = opmem.load(next((tmp_path / "traces").glob("*.opmem"))).advice()
    assert (fix.kind, fix.target, fix.results) == ("drop", f"{tmp_path}/job.py:3", "same")
