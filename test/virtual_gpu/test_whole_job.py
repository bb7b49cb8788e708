"""`opmem fit` runs what differs in a job, and skips what repeats."""

import ast
import sys

import pytest
from fitting import fit
from opmem._virtual_gpu.trial import handlers
from support import M, write_script

PRELUDE = """
    import itertools, opmem, torch
    from torch.utils.data import DataLoader

    def block(mib):
        return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")

    def stepper(weights=8):
        weight = torch.ones(weights, device="cuda", requires_grad=True)
        optimizer = torch.optim.SGD([weight])
        return lambda: (weight.sum().backward(), optimizer.step())
"""


def test_a_long_job_runs_its_largest_batch_evaluations_and_second_stage(tmp_path):
    source = """
    def rarely():
        block(9000)

    step, samples = stepper(), ["a"] * 200_000
    samples[123_456] = "a" * 700
    for epoch in range(2):
        for index, batch in enumerate(DataLoader(samples, 2, shuffle=True, num_workers=epoch)):
            block(max(map(len, batch)))
            step()
            if index == 199_000:
                rarely()
            if "--verbose" in samples[0]:
                print("only a message")
        kept = [block(2) for _ in DataLoader(range(300))]
        print("gathered", len(kept), "flat", sum(block(1).dim() for _ in DataLoader(range(10**6))))
        del kept
    second = stepper(16)
    for _ in DataLoader(range(10**6)):
        second()
    print("the end", torch.cuda.max_memory_allocated() >> 20)
    """
    answer, text = fit(tmp_path, PRELUDE + source, status=0)
    assert "the end 700\n" in text
    assert "gathered 300 flat" in text
    assert "flat 1000000" not in text
    assert (answer["complete"], answer["stopped_at"]) == (False, None)
    assert answer["steps"] + answer["skipped_steps"] == pytest.approx(1_200_000, rel=0.5)
    assert answer["phases"] == ["largest_batch"]
    assert answer["shortened"][0] == f"{tmp_path}/train.py:26"
    script = f"{tmp_path}/train.py"
    assert answer["not_run"] == [{"file": script, "lines": [22, 22], "calls": ["rarely"]}]
    assert f"to its end with {answer['skipped_steps']} steps skipped: it reserves" in text


def test_an_evaluation_after_a_long_epoch_runs_out(tmp_path):
    source = """
    for _ in DataLoader(range(10**6)):
        opmem.step()
    on_host = [torch.empty(1 << 18) for _ in DataLoader(range(10**5)) if block(1).dim()]
    with torch.no_grad():
        outputs = [block(10_000) for _ in DataLoader(range(20))]
    """
    answer, _ = fit(tmp_path, PRELUDE + source, status=1)
    assert answer["out_of_memory"]["phase"] == "no_grad"
    assert answer["allocated"] // M == 200_000
    assert answer["host"] == pytest.approx(100_000 * M, rel=0.05)


@pytest.mark.parametrize(("batches", "status"), [(30_000, 0), (50_000, 1)])
def test_growth_counts_through_the_part_of_its_epoch_that_was_skipped(tmp_path, batches, status):
    source = f"""
    for epoch in range(2):
        outputs = []
        for _ in DataLoader(range({batches}), num_workers=2):
            outputs.append(block(2))
            opmem.step()
    """
    answer, _ = fit(tmp_path, PRELUDE + source, status=status)
    assert answer["growth"]["bytes_per_step"] == 2 * M
    assert answer["growth"]["last_step"] == pytest.approx(batches, abs=9)
    assert 38_000 < answer["growth"]["full_by_step"] < 40_600


def test_a_loop_with_no_steps_is_stopped_and_training_after_it_gives_no_verdict(tmp_path):
    source = """
    def learn():
        torch.ones(1).backward()

    for _ in itertools.count():
        block(5)
    learn()
    """
    answer, _ = fit(tmp_path, PRELUDE + source, status=2)
    assert "did not end in time, and the training comes after it" in answer["cause"]
    assert answer["allocated"] == 5 * M


def test_one_long_call_runs_to_its_end_and_next_gets_no_end_of_a_stream(tmp_path):
    source = """
    import time
    end = time.monotonic() + 2
    any(block(5) is None for _ in itertools.takewhile(end.__gt__, iter(time.monotonic, 0)))
    block(50)
    batches = iter(DataLoader(range(10**9)))
    while True:
        next(batches)
        opmem.step()
    """
    answer, _ = fit(tmp_path, PRELUDE + source, status=0)
    assert (answer["allocated"], answer["steps"] >= 3) == (50 * M, True)


def test_epochs_too_short_to_cut_still_end(tmp_path):
    source = """
    while True:
        for batch in DataLoader(samples, shuffle=True, num_workers=1):
            block(len(batch[0]))
            opmem.step()
    """
    answer, _ = fit(tmp_path, PRELUDE + "    samples = ['a', 'abc']" + source, status=0)
    assert answer["stopped_at"] == f"{tmp_path}/train.py:15"
    assert answer["phases"] == ["largest_batch"]


def test_an_optimizer_that_never_steps_gives_no_verdict(tmp_path):
    answer, _ = fit(tmp_path, PRELUDE + "    step = stepper()", status=2)
    assert answer["cause"].startswith(f"the optimizer from {tmp_path}/train.py:9 took no step")


def test_a_program_that_retries_with_a_smaller_batch_fits(tmp_path):
    source = """
    from accelerate.utils.memory import find_executable_batch_size

    @find_executable_batch_size(starting_batch_size=100)
    def train(batch):
        step = stepper()
        while True:
            block(batch << 10)
            step()
    train()
    """
    answer, text = fit(tmp_path, PRELUDE + source, status=0)
    assert answer["out_of_memory"]["recovered"]
    assert answer["allocated"] >> 30 == 72
    assert "the program ran out of memory, tried again at" in text


@pytest.mark.parametrize(
    ("retries", "source"),
    [
        (False, "for batch in data:\n try:\n  fail()\n except RuntimeError:\n  continue"),
        (False, "while step < 9:\n try:\n  fail()\n except RuntimeError:\n  pass\n step += 1"),
        (False, "for batch in data:\n try:\n  fail()\n except RuntimeError:\n  break"),
        (False, "while 1:\n try:\n  fail()\n except RuntimeError:\n  if step > 9: break"),
        (False, "try:\n fail()\nexcept Exception:\n print('no evaluation')"),
        (True, "for size in data:\n try:\n  fail()\n  break\n except RuntimeError:\n  pass"),
        (True, "while not step:\n try:\n  fail()\n  step = 1\n except RuntimeError:\n  pass"),
        (True, "while True:\n try:\n  fail()\n except RuntimeError:\n  break"),
        (True, "try:\n fail(8)\nexcept RuntimeError:\n fail(4)"),
        (None, "try:\n fail()\nexcept RuntimeError:\n raise"),
        (None, "try:\n fail()\nexcept KeyError:\n pass"),
    ],
)
def test_a_retry_is_told_from_skipped_work(tmp_path, retries, source):
    def fail(*_):
        raise SystemExit(handlers.around(sys._getframe(1)))

    script = write_script(tmp_path / "program.py", source)
    with pytest.raises(SystemExit) as found:
        exec(compile(ast.parse(source), script, "exec"), {"fail": fail, "data": [1], "step": 0})
    assert getattr(found.value.code, "retries", None) is retries


@pytest.mark.parametrize(
    ("ending", "options", "status", "is_finalized"),
    [
        ("pass", (), 0, False),
        ("pass", ("-o", "kept"), 0, True),
        ("pass", ("--allow-write", "log"), 0, True),
        ("raise SystemExit(3)", (), 2, True),
    ],
)
def test_python_is_finalized_only_where_that_can_show(
    tmp_path, ending, options, status, is_finalized
):
    source = f"""
    import atexit, os, torch
    class Last:
        def __del__(self, write=os.write):
            write(2, b"finalized")
    last = Last()
    atexit.register(print, "its exit handler ran")
    torch.ones(1, device="cuda")
    {ending}
    """
    _, text = fit(tmp_path, source, *options, status=status)
    assert ("its exit handler ran" in text, "finalized" in text) == (True, is_finalized)
