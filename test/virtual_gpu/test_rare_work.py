"""`opmem fit` runs what a long job comes to by chance, or once its scores are good."""

import sys

import opmem
import pytest
from fitting import fit
from support import OPMEM, M, run, write_script

PRELUDE = """
    import argparse, numpy as np, opmem, random, time, torch
    from random import choice
    from torch.utils.data import DataLoader

    def block(mib):
        return torch.empty(int(mib) << 20, dtype=torch.uint8, device="cuda")

    def accuracy():
        scores = torch.empty(4096, 4096, device="cuda") @ torch.empty(4096, 2048, device="cuda")
        return (scores.argmax(1) == 7).sum().item() / len(scores)
"""
BRANCHES = "a real run may take other branches"


@pytest.mark.parametrize(
    "draw",
    [
        "2 * random.randint(1, 5000)",
        "random.randrange(2, 10_001, 2)",
        "choice(sizes)",
        "2 * np.random.randint(1, 5001)",
        "2 * np.random.default_rng(index).integers(low=1, high=5000, endpoint=True)",
        "np.random.default_rng(index).choice(sizes)",
        "2 * np.random.RandomState(index).randint(1, 5001)",
        "2 * random.Random(index).randint(1, 5000)",
        "2 * torch.randint(1, 5001, (1,)).item()",
        "10_000 if random.random() < 1e-5 else 2",
    ],
)
def test_a_size_that_is_drawn_now_and_then_reaches_its_highest(tmp_path, draw):
    source = f"""
    sizes, size = [2] * 10**5 + [10_000], 2
    for epoch in range(300):
        for index, _ in enumerate(DataLoader(range(10**4))):
            block(size)
            opmem.step()
            time.sleep(0.02)
            if index % 10 == 9:
                size = {draw}
    """
    answer, text = fit(tmp_path, PRELUDE + source, status=0)
    assert answer["allocated"] / M == pytest.approx(10_000, rel=0.011)
    assert [each.rpartition("/")[2] for each in answer["draws"]] == ["train.py:19"]
    assert "the highest and the lowest random draw at" in text


def test_a_draw_that_is_repeated_until_it_suits_ends(tmp_path):
    source = """
    while True:
        size = 100
        while size > 50:
            size = random.randint(2, 100)
        block(size // 2 * 2)
        opmem.step()
    """
    assert fit(tmp_path, PRELUDE + source, status=0)[0]["allocated"] <= 50 * M


def unfreezing(test, mib, batches=10**4, separator="\n                "):
    return f"""
    def train(args):
        size, is_frozen, patience = 2, True, 0
        for epoch in range(4):
            for _ in DataLoader(range({batches})):
                block(size)
                opmem.step()
            score = accuracy()
            is_good = score > 2
            is_due = args.unfreezes and score > 2
            patience += score < 2
            if {test}:{separator}size, is_frozen = {mib}, False
    train(argparse.Namespace(unfreezes=False, goal=2.0, start=1000, never=np.inf, more={{}}))
    """


@pytest.mark.parametrize(
    "source",
    [
        unfreezing("is_frozen and score > args.goal", 90_000),
        unfreezing("is_good", 90_000, separator=" "),
        unfreezing("not (\n    not is_frozen\n    or score <= 2\n    )", 90_000),
        unfreezing("patience >= 100", 90_000),
        unfreezing("score > 2", 90_000, batches=5),
    ],
    ids=["score", "one line", "in brackets", "count", "complete"],
)
def test_a_branch_that_would_run_out_of_memory_leaves_the_verdict_open(tmp_path, source):
    answer, text = fit(tmp_path, PRELUDE + source, status=2)
    assert "it runs out of memory if it comes to" in answer["cause"]
    assert "  peak  " in text


CURRICULA = {
    "a stage's index": """
        if score > 2 and state["stage"] < len(sizes) - 1:
            state["stage"] += 1
        size = sizes[state["stage"]]
    """,
    "again and again": """
        if score > 2:
            size = min(size + 20_000, 90_000)
    """,
    "a choice": """
        state["score"] = score
        size = 90_000 if state["score"] > 2 else 2
    """,
}


@pytest.mark.parametrize("name", CURRICULA)
def test_a_curriculum_that_follows_a_score_leaves_the_verdict_open(tmp_path, name):
    source = """
    sizes, size, state = [2, 4000, 8000, 90_000], 2, {"stage": 0}
    for epoch in range(1000):
        for _ in DataLoader(range(10**4)):
            block(size)
            opmem.step()
        score = accuracy()"""
    answer, _ = fit(tmp_path, PRELUDE + source + CURRICULA[name], status=2)
    assert "it runs out of memory if it comes to" in answer["cause"]


def test_tune_and_a_search_heed_such_a_branch(tmp_path):
    script = write_script(tmp_path / "train.py", PRELUDE + unfreezing("score > 2", "SIZE", 5))
    script.write_text(script.read_text().replace("SIZE", "int(__import__('sys').argv[1])"))
    tuning = opmem.tune([sys.executable, script, "90000"], gpu="a100")
    assert "it runs out of memory if it comes to" in tuning.cause
    command = ["--largest=B=90000..90001", "--", sys.executable, script, "{B}"]
    screen = run(OPMEM, "fit", "--gpu=a100", *command, status=2).stderr
    assert "B=90000 does not fit if it comes to" in screen


def test_a_callbacks_metrics_are_scores(tmp_path):
    source = """
    class Callback:
        size = 2

        def on_evaluate(self, metrics):
            if metrics["accuracy"] > 2:
                self.size = 90_000

    callback = Callback()
    for step in range(12):
        block(callback.size)
        opmem.step()
        if step == 5:
            vars(Callback)["on_evaluate"](callback, {"accuracy": accuracy()})
    """
    assert "if it comes to" in fit(tmp_path, PRELUDE + source, status=2, seconds=5)[0]["cause"]


@pytest.mark.parametrize(("start", "status"), [(900_000, 1), (2_000_000, 0)])
def test_a_weight_that_follows_a_count_in_a_dict_is_no_score(tmp_path, start, status):
    source = f"""
    def weight_at(step, start):
        return 0.0 if step < start else 0.5

    state = {{"step": 0}}
    for _ in range(10**6):
        state["step"] += 1
        weight = weight_at(state["step"], {start})
        block(2)
        if weight > 0:
            block(90_000)
        opmem.step()
    """
    assert BRANCHES not in fit(tmp_path, PRELUDE + source, status=status)[1]


def test_a_run_of_luck_is_as_long_as_the_job_may_see(tmp_path):
    source = """
    for step in range(10**6):
        turns = 0
        while random.random() < 0.01:
            turns += 1
        block(2 + 1000 * turns)
        opmem.step()
        time.sleep(0.05)
    """
    assert fit(tmp_path, PRELUDE + source, status=0)[0]["allocated"] // M in (3002, 4002)


def test_a_branch_that_fits_widens_the_range(tmp_path):
    answer, text = fit(tmp_path, PRELUDE + unfreezing("score > 2", 9000), status=0)
    low, high = answer["range"]
    assert low < 200 * M
    assert high // M // 100 == 90
    assert [each.rpartition("/")[2] for each in answer["branches"]] == ["train.py:23"]
    assert "the branches that a real run may take at" in text


@pytest.mark.parametrize(
    "test",
    [
        "args.unfreezes and score > 2",
        "epoch >= args.start and score > 2",
        "args.goal < 1",
        "score > args.never",
        "is_due",
        "args.more.get('unfreezes') and score > 2",
    ],
)
def test_a_branch_that_its_settings_rule_out_is_not_taken(tmp_path, test):
    answer, _ = fit(tmp_path, PRELUDE + unfreezing(test, 90_000), status=0)
    assert answer["branches"] == []


def test_a_branch_that_only_counts_or_saves_costs_no_run(tmp_path):
    source = """
    skipped = 0
    while True:
        opmem.step()
        score = accuracy()
        if score > 2:
            skipped += 1
            torch.save({}, "best.pt")
    """
    assert BRANCHES not in fit(tmp_path, PRELUDE + source, status=0)[1]


def test_a_late_evaluation_on_the_line_of_its_test_runs(tmp_path):
    source = """
    def validate():
        block(9000)

    for epoch in range(10**4):
        for _ in DataLoader(range(10**4)):
            block(2)
            opmem.step()
        if (epoch + 1) % 5000 == 0: validate()
    """
    assert fit(tmp_path, PRELUDE + source, status=0)[0]["allocated"] // M == 9000


def test_it_does_not_stop_just_before_the_end_of_an_epoch_that_is_read_ahead(tmp_path):
    source = """
    def ahead(loader):
        batches = iter(loader)
        batch = next(batches)
        for following in batches:
            yield batch
            batch = following
        yield batch

    for _ in ahead(DataLoader(range(10**4))):
        block(2)
        opmem.step()
        time.sleep(0.05)  # So the time runs out between a step's end and the next batch.
    block(9000)
    """
    assert fit(tmp_path, PRELUDE + source, status=0)[0]["allocated"] // M == 9000
