"""`opmem tune` finds changes that were run, and fit."""

import json
import shlex
import signal
import subprocess
import sys

import opmem
import pytest
from fitting import fit
from support import OPMEM, run, until, write_script

# 1.1 GiB of state with Adam, and about 0.3 GiB of activations for each sample.
LOOP = """
    import torch
    from torch import nn

    def block():
        return nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024))

    with torch.device("cuda"):
        model = nn.Sequential(*(block() for _ in range(8)))
    optimizer = torch.optim.Adam(model.parameters())
    data = torch.utils.data.TensorDataset(torch.zeros(1, 1024, 1).expand(24, -1, -1))
    for (x,) in torch.utils.data.DataLoader(data, batch_size=4):
        model(x.cuda().repeat(1, 1, 1024)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
"""


def card(size):
    return "--memory", size, "--margin", "0"


def tune_command(folder, source, *options):
    script = write_script(folder / "train.py", source)
    return [
        OPMEM,
        "tune",
        "--gpu=a100",
        "--json",
        "--seconds=0.3",
        *options,
        "--",
        sys.executable,
        script,
    ]


def tune(folder, source, *options, status):
    result = run(*tune_command(folder, source, *options), status=status, cwd=folder)
    return json.loads(result.stdout), result.stderr


def weaker_forms(changes):
    for place, change in enumerate(changes):
        others = changes[:place] + changes[place + 1 :]
        kind, _, number = change.partition("=")
        if kind == "micro_batch" and number == "1":
            yield [*others, "micro_batch=2"]
        elif kind == "checkpoint" and number != "1":
            yield [*others, f"checkpoint={int(number or 8) - 1}"]
        elif others:
            yield others


def test_plans_are_ranked_were_run_and_have_no_needless_change(tmp_path):
    found, screen = tune(tmp_path, LOOP, *card("1230MiB"), "--max-cards=2", status=0)
    assert found["fits"] is False
    assert found["left_out"] == []
    plans = found["plans"]
    assert [(plan["results"], plan["cards"]) for plan in plans] == [
        ("same", 1),
        ("same", 2),
        ("changed", 1),
    ]
    assert plans[1]["relative_time"] < 1 < plans[0]["relative_time"] < 1.5
    assert all("train.py:" in plan["edit"] for plan in plans)
    assert "These were run, and fit" in screen

    first = plans[0]
    answer, _ = fit(
        tmp_path, LOOP, *card("1230MiB"), "--with", ",".join(first["changes"]), status=0
    )
    assert (answer["allocated"], answer["reserved"]) == (first["allocated"], first["reserved"])
    for changes in weaker_forms(first["changes"]):
        fit(tmp_path, LOOP, *card("1230MiB"), "--with", ",".join(changes), "--steps=2", status=1)


def test_forked_trials_share_the_imports_and_no_file(tmp_path):
    write_script(
        tmp_path / "settings.py",
        """
        print("imported", file=open("log", "a"), flush=True)
        lines = open("settings.py")
    """,
    )
    source = """
    import os, settings, torch
    print("ran", file=open("log", "a"), flush=True)
    assert settings.lines.read() and not os.path.exists("out")
    os.mkdir("out")
    os.remove("settings.py")
    """
    options = *card("1230MiB"), "--max-cards=1", "--same-results", "--allow-write=log"
    found, _ = tune(tmp_path, source + LOOP, *options, status=0)
    assert [plan["results"] for plan in found["plans"]] == ["same"]
    log = (tmp_path / "log").read_text().split()
    assert log.count("imported") == 1
    assert log.count("ran") >= 4
    assert (tmp_path / "settings.py").exists()


def test_a_forked_trial_keeps_its_garbage_as_long_as_a_real_run(tmp_path):
    source = """
    as_large_libraries_have = [[] for _ in range(500_000)]
    import torch
    weight = torch.ones(8, device="cuda", requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.1)
    for step in range(50):
        cycle = [torch.empty(1 << 20, device="cuda")]
        cycle.append(cycle)
        len([[row] for row in range(20_000)])  # The cycle ages, so only a full collection frees it.
        weight.sum().backward()
        optimizer.step()
    """
    command = [sys.executable, write_script(tmp_path / "train.py", source)]
    forked, unforked = (ask(command, gpu="a100") for ask in (opmem.tune, opmem.fit))
    assert unforked.allocated > 40 << 20
    assert forked.allocated > 0.7 * unforked.allocated


def test_an_interrupt_prints_the_plans_so_far(tmp_path):
    command = tune_command(tmp_path, LOOP, *card("1230MiB"))
    command = ["env", "--default-signal=INT", *command]  # A background job inherits it ignored.
    with (
        open(tmp_path / "screen", "w") as screen,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=screen) as process,
    ):
        until(lambda: "shard=" in (tmp_path / "screen").read_text())
        process.send_signal(signal.SIGINT)
        found = json.load(process.stdout)
    assert process.returncode == -signal.SIGINT
    assert found["complete"] is False
    assert [plan["cards"] for plan in found["plans"]] == [1]
    assert "run before the interrupt" in (tmp_path / "screen").read_text()


def test_a_loop_that_accumulates_is_timed_by_the_sample_and_is_told_of_its_leak(tmp_path):
    source = """
        import torch
        model = torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.ReLU()).cuda()
        optimizer, kept = torch.optim.SGD(model.parameters()), []
        for i, x in enumerate(torch.utils.data.DataLoader(torch.zeros(1024, 1, 1), 64)):
            model(x.cuda().expand(-1, 1024, 1024)).mean().backward()
            if i % 2 == 1:
                optimizer.step()
                optimizer.zero_grad()
                kept.append(torch.empty(1 << 20, device="cuda"))
    """
    found, screen = tune(tmp_path, source, *card("600MiB"), "--max-cards=1", status=0)
    [plan] = [each for each in found["plans"] if each["changes"][0].startswith("micro_batch")]
    assert plan["relative_time"] == pytest.approx(1, abs=0.1)
    assert "train.py: kept[*]" in screen


def test_a_job_that_fits_gets_its_headroom(tmp_path):
    script = write_script(tmp_path / "train.py", LOOP)
    tuning = opmem.tune([sys.executable, script], gpu="a100", memory="4GiB", margin=0)
    assert tuning.fits
    assert tuning.plans == []
    assert tuning.headroom == (4 << 30) - tuning.reserved
    assert "It needs no change" in str(tuning)


def test_fit_ends_with_a_tune_command_which_may_find_no_plan(tmp_path):
    folder = tmp_path / "my job"
    folder.mkdir()
    _, screen = fit(folder, LOOP, *card("8MiB"), status=1)
    assert "out of reach" not in screen
    words = shlex.split(screen.splitlines()[-1])
    assert words[:2] == ["opmem", "tune"]
    result = run(OPMEM, *words[1:2], "--max-cards=1", "--same-results", *words[2:], status=1)
    assert "No plan with the same results was found on up to 1 card" in result.stdout


def test_a_script_that_fails_is_inconclusive_and_shows_its_error(tmp_path):
    found, screen = tune(tmp_path, "import torch\nraise KeyError('no data')", status=2)
    assert (found["fits"], found["plans"]) == (None, [])
    assert screen.count("KeyError: 'no data'") == 1


def test_an_evaluation_that_runs_out_gets_only_its_own_change(tmp_path):
    source = """
        import transformers
        config = transformers.GPT2Config(n_layer=1, n_embd=48)
        options = transformers.TrainingArguments(
            "out", eval_strategy="epoch", num_train_epochs=1, per_device_train_batch_size=1,
            per_device_eval_batch_size=2,
        )
        data = [{"input_ids": [1] * 512, "labels": [1] * 512}] * 24
        transformers.Trainer(
            transformers.GPT2LMHeadModel(config), options, train_dataset=data[:4],
            eval_dataset=data, compute_metrics=lambda outputs: {},
        ).train()
    """
    found, screen = tune(tmp_path, source, *card("2GiB"), status=0)
    assert [plan["changes"] for plan in found["plans"]] == [["eval_offload"]]
    assert "eval_batch" not in screen


EVALUATING_LOOP = """
    import torch
    from torch import nn
    from torch.utils.data import DataLoader

    model = nn.Sequential(nn.Linear(64, 16384), nn.ReLU(), nn.Linear(16384, 1)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    train = DataLoader(torch.ones(32, 64, 64), batch_size=4)
    held_out = DataLoader(torch.ones(512, 64, 64), batch_size=256)
    for epoch in range(2):
        for x in train:
            model(x.cuda()).mean().backward()
            optimizer.step()
        with torch.no_grad():
            for x in held_out:
                model(x.cuda())
"""


def test_a_plain_loops_evaluation_gets_a_smaller_batch_and_its_training_stays(tmp_path):
    found, screen = tune(tmp_path, EVALUATING_LOOP, *card("2GiB"), status=0)
    assert [plan["changes"] for plan in found["plans"]] == [["eval_batch=128"]]
    assert "train.py:8: pass to DataLoader:\n      batch_size=128," in screen


def test_a_loader_that_is_trained_on_later_keeps_its_batch(tmp_path):
    source = EVALUATING_LOOP + "        train = held_out\n"
    answer, _ = fit(tmp_path, source, "--with", "eval_batch=2", status=2)
    assert "train.py:8 is trained on too" in answer["cause"]


@pytest.mark.parametrize("option", ["--max-cards=0", "--max-cards=many"])
def test_a_bad_count_of_cards_is_named(option):
    result = run(OPMEM, "tune", "--gpu=t4", option, "--", "true", status=2)
    assert "--max-cards takes a whole number" in result.stderr
