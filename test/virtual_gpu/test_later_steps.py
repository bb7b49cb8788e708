"""`opmem fit` does not take what it skips for a repeat, where the job shows that it is none."""

import pytest
from fitting import fit
from support import M

PRELUDE = """
    import collections, opmem, time, torch
    from torch.utils.data import DataLoader

    def block(mib):
        return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")
"""
AGAIN = "its later steps may differ"


def test_a_curriculum_reaches_its_last_length_and_no_further(tmp_path):
    source = """
    def train():
        step = 0
        for epoch in range(3):
            for _ in DataLoader(range(10**4)):
                block(1 + step // 1000 * 10_000)
                time.sleep(0.001)
                opmem.step()
                step += 1
    train()
    """
    answer, text = fit(tmp_path, PRELUDE + source, status=1)
    assert answer["allocated"] // M // 10_000 == 29
    assert "runs out     in a later step, near" in text


def test_a_length_that_rises_to_a_limit_is_no_endless_growth(tmp_path):
    source = """
    for step in range(10**6):
        block(min(2 + 2 * step, 9000))
        time.sleep(0.002)
        opmem.step()
    """
    answer, _ = fit(tmp_path, PRELUDE + source, status=0)
    assert (answer["allocated"], answer["growth"]) == (9000 * M, None)


@pytest.mark.parametrize(("late", "status"), [(20_000, 0), (50_000, 1), (90_000, 1)])
def test_a_late_peak_comes_on_top_of_what_has_grown(tmp_path, late, status):
    source = f"""
    kept = []
    for step in range(20_000):
        kept += [block(1), block(1)]
        if step > 19_000:
            block({late})
        time.sleep(0.01)
        opmem.step()
    """
    answer, text = fit(tmp_path, PRELUDE + source, gpu="h100", status=status)
    assert answer["growth"]["last_step"] == 20_000
    assert ("it keeps growing, and fills the card by step 20000" in text) == (late == 50_000)
    assert "it would fit on" not in text


def test_a_rare_evaluation_and_a_late_epoch_count_in_a_job_that_fits(tmp_path):
    source = """
    class Loop:
        every = 40_000

        def evaluate(self, done):
            if done % self.every:
                return
            self.results = block(300)

        def run(self):
            for epoch in range(5000):
                for index, _ in enumerate(DataLoader(range(10**5))):
                    block([2, 700][epoch // 2500])
                    opmem.step()
                    self.evaluate(index + 1)
    Loop().run()
    """
    answer, _ = fit(tmp_path, PRELUDE + source, status=0)
    assert answer["allocated"] // M == 1000
    assert answer["later_steps"] == {"index": 10**5 - 1, "epoch": 4999}


@pytest.mark.parametrize(
    ("test", "then", "mib"),
    [
        ("time.time() - last > 3600", "last = time.time()", 1050),
        ("now >= due", "due += 600", 1050),
        ("elapsed > datetime.timedelta(hours=2)", "saved = datetime.datetime.now()", 1050),
        ("time.time() - last > 3600", "break", 50),
        ("tokens >= next_eval", "next_eval += 1e9", 1050),
        ("tokens >= 1e12", "pass", 50),
        ("scheduler.last_epoch % 900_000 == 0", "pass", 1050),
    ],
)
def test_work_that_is_due_by_the_clock_by_tokens_or_by_a_librarys_count_runs(
    tmp_path, test, then, mib
):
    source = f"""
    import datetime

    def train():
        optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 10)
        last, due, saved = time.time(), time.monotonic() + 600, datetime.datetime.now()
        tokens, next_eval, kept = 0, 1e9, []
        for _ in range(10**6):
            batch = block(50)
            optimizer.step()
            scheduler.step()
            tokens += 4096
            now = time.monotonic()
            elapsed = datetime.datetime.now() - saved
            del batch
            if {test}:
                kept = kept or [block(1000)]
                {then}
    train()
    """
    answer, _ = fit(tmp_path, PRELUDE + source, status=0)
    assert answer["allocated"] // M == mib


def test_a_job_that_ends_before_its_timed_evaluation_here_would_reach_it_on_a_card(tmp_path):
    source = """
    last = time.time()
    for _ in range(200):
        opmem.step()
        block(50)
        if time.time() - last > 60:
            block(1000)
            last = time.time()
    """
    answer, _ = fit(tmp_path, PRELUDE + source, status=0, seconds=10)
    assert answer["allocated"] // M == 1000


@pytest.mark.parametrize(
    ("head", "tail"), [("tokens < 2e12", "pass"), ("True", "if tokens >= 2 * 10**12: break")]
)
def test_a_count_of_tokens_goes_to_its_loops_limit_and_over_a_boundary(tmp_path, head, tail):
    source = f"""
    tokens, kept = 0, None
    while {head}:
        block(2 + 100 * (tokens // 10**11))
        opmem.step()
        before = tokens
        tokens += 4096
        if tokens // 5e10 > before // 5e10:
            kept = kept if kept is not None else block(5000)
        {tail}
    """
    answer, _ = fit(tmp_path, PRELUDE + source, status=0)
    assert answer["allocated"] // M == 5000 + 1902


@pytest.mark.parametrize(("start", "mib"), [(750_000, 1050), (2_000_000, 50)])
def test_a_helpers_own_count_of_updates_is_set_forward_within_the_job(tmp_path, start, mib):
    source = f"""
    class Average:
        def __init__(self, start):
            self.start, self.updates, self.copy = start, 0, None

        def update(self):
            self.updates += 1
            if self.updates <= self.start:
                return
            if self.copy is None:
                self.copy = block(1000)

    callbacks = [Average({start})]
    for _ in range(10**6):
        block(50)
        opmem.step()
        callbacks[0].update()
    """
    answer, _ = fit(tmp_path, PRELUDE + source, status=0)
    assert answer["allocated"] // M == mib


def test_a_branch_that_only_the_later_run_takes_is_not_listed_as_not_run(tmp_path):
    source = """
    for step in range(10**7):
        block(50)
        opmem.step()
        if step == 9_000_000:
            block(2)
        if step == 20_000_000:
            block(90_000)
    """
    answer, text = fit(tmp_path, PRELUDE + source, status=0)
    assert [each["lines"] for each in answer["not_run"]] == [[13, 13]]
    assert "some later steps, the last near step=9999999" in text


def test_a_program_that_cannot_bear_the_jump_keeps_its_verdict(tmp_path):
    source = """
    seen = []
    for step in range(10**7):
        seen.append(block(5).dim())
        assert len(seen) == step + 1
        opmem.step()
    """
    answer, text = fit(tmp_path, PRELUDE + source, status=0)
    assert AGAIN in text
    assert (answer["later_steps"], "AssertionError" in text) == (None, False)


@pytest.mark.parametrize("options", [(), ("--no-sandbox",)])
def test_there_is_no_second_run_for_a_log_or_with_real_writes(tmp_path, options):
    source = f"""
    for step in range(10**7):
        block({"step % 2 + 1" if options else 1})
        opmem.step()
        if step % 10**6 == 5 * 10**5:
            print("at", step)
    """
    assert AGAIN not in fit(tmp_path, PRELUDE + source, *options, status=0)[1]


LOOPS = {
    "a local counter starts anew for each seed": """
    def train():
        step = 0
        for _ in DataLoader(range(10**5)):
            block(2 + step // 1000 * 2)
            opmem.step()
            step += 1
    for seed in range(5):
        train()
    """,
    "a counter has a cap": """
    size = 0
    for step in range(10**6):
        block(200 if step > 900_000 else 2 + size // 1000)
        opmem.step()
        if size < 5000:
            size += 1
    """,
    "a range stands for no end": """
    for step in range(10**9):
        block(200 if step == 50_000 else 2 + step // 1000)
        time.sleep(0.001)
        opmem.step()
        if time.time() < 0:
            break
    """,
    "milestones change the batch": """
    batch = 800
    for step in range(300_000):
        if step in (100_000, 200_000):
            batch //= 2
        block(batch * 4 ** (step // 100_000) // 16)
        time.sleep(0.001)
        opmem.step()
    """,
    "a step has two optimizers": """
    weight, step = torch.ones(1, device="cuda", requires_grad=True), 0
    first, second = torch.optim.SGD([weight]), torch.optim.SGD([weight])
    while True:
        first.step(), second.step()
        if step % 50_000 == 0 and step:
            block(200)
        step += 1
    """,
}


@pytest.mark.parametrize("name", LOOPS)
def test_it_visits_only_states_that_the_job_reaches(tmp_path, name):
    assert fit(tmp_path, PRELUDE + LOOPS[name], status=0)[0]["allocated"] // M == 200


def test_reading_the_counters_leaves_the_programs_objects_alone(tmp_path):
    source = """
    def train(size):
        settings, counts = locals(), collections.defaultdict(int)
        for step in range(8):
            block(settings["size"])
            opmem.step()
            if step < 0:
                counts["skipped"] += 1
        assert not counts
    train(2)
    """
    assert fit(tmp_path, PRELUDE + source, status=0)[0]["complete"]


def test_each_setting_of_a_sweep_runs(tmp_path):
    source = """
    def train(size):
        for _ in range(10**7):
            block(size)
            opmem.step()
        return size
    best = max([train(size) for size in (2, 900, 40)])
    """
    assert fit(tmp_path, PRELUDE + source, status=0)[0]["allocated"] == 900 * M


def test_a_trainers_late_phase_counts_and_made_up_scores_do_not_stop_it(tmp_path):
    source = """
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def training_step(self, batch):
            print("epoch", self.current_epoch)
            is_late = self.global_step > 300_000
            if is_late and not hasattr(self, "late"):
                self.late = block(500)
            if self.current_epoch >= 900:
                block(40)
            self.log("score", 1.0)
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    stop = lightning.pytorch.callbacks.EarlyStopping("score", patience=1)
    quiet = {"enable_progress_bar": False, "enable_checkpointing": False, "logger": False}
    trainer = lightning.Trainer(max_epochs=1000, callbacks=[stop], **quiet)
    trainer.fit(Model(), DataLoader(range(10**5)))
    """
    answer, text = fit(tmp_path, PRELUDE + source, status=0, seconds=2)
    assert "epoch 3" in text
    assert answer["allocated"] // M == 540


def test_a_loops_own_early_stop_does_not_hide_its_later_epochs(tmp_path):
    source = """
    weight, best, bad = torch.empty(4096, 4096, device="cuda"), 1e9, 0
    for size in [1] * 6 + [600]:
        block(size)
        opmem.step()
        loss = (weight @ weight).sum().item()
        best, bad = (loss, 0) if loss < best else (best, bad + 1)
        if bad == 2:
            break
    """
    assert fit(tmp_path, PRELUDE + source, status=0)[0]["allocated"] > 600 * M


GATHERS = """
    def embed(_):
        time.sleep(0.002)
        return torch.ones(16, 16, device="cuda").cpu()

    rows = torch.cat([embed(each) for each in DataLoader(range(1000))])
"""


def test_an_evaluation_runs_whole_if_its_outputs_come_to_the_card(tmp_path):
    source = GATHERS + "    rows = rows.cuda(); rows @ rows.T"
    answer, _ = fit(tmp_path, PRELUDE + source, status=0)
    assert (answer["allocated"] >= 16_000**2 * 4, answer["shortened"]) == (True, [])


def test_an_evaluation_runs_whole_if_the_program_fails_with_a_part(tmp_path):
    answer, _ = fit(tmp_path, PRELUDE + GATHERS + "    assert len(rows) == 16_000", status=0)
    assert answer["complete"]


def test_the_run_with_the_high_margin_goes_as_far_as_the_first(tmp_path):
    source = """
    import itertools

    free, total = torch.cuda.mem_get_info()
    is_slow = total - free > 2**30
    for mib in itertools.chain([1] * 30, [(total >> 20) - 1000], itertools.repeat(1)):
        block(mib)
        time.sleep(0.2 if is_slow else 0.001)
        opmem.step()
    """
    answer, _ = fit(tmp_path, PRELUDE + source, status=0)
    assert answer["fits_high_margin"] is False
