"""`opmem fit` and `opmem tune` on jobs with several cards, loaders, optimizers or processes."""

import json
import sys

import pytest
from fitting import fit
from support import OPMEM, M, run, write_script

START = """
    import collections, os, sys, time, torch
    from torch.utils.data import DataLoader

    def block(mib, card):
        return torch.empty(mib << 20, dtype=torch.uint8, device=card)

    weight = torch.nn.Parameter(torch.ones(1, device="cuda"))
    optimizer, kept = torch.optim.SGD([weight]), []

    def step():
        weight.sum().backward()
        optimizer.step()
        time.sleep(0.02)
"""


@pytest.mark.parametrize(("base", "late_card", "status"), [(12_000, 1, 1), (2000, 0, 0)])
def test_a_late_peak_adds_to_the_growth_of_its_own_card(tmp_path, base, late_card, status):
    source = f"""
    base = block({base}, 0)
    for count in range(2000):
        step()
        kept.append(block(4, 1))
        if count >= 1900:
            block(9000, {late_card})
    """
    environment = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    answer, _ = fit(tmp_path, START + source, gpu="t4:2", status=status, env=environment)
    assert answer["growth"]["bytes_per_step"] == 4 * M


def test_a_bounded_buffer_ends_no_growth_on_another_card(tmp_path):
    source = """
    recent = collections.deque(maxlen=500)
    for _ in range(2000):
        step()
        recent.append(block(16, 0))
        kept.append(block(12, 1))
    """
    answer, _ = fit(tmp_path, START + source, gpu="t4:2", status=1)
    assert answer["growth"]["bytes_per_step"] == 12 * M


def test_each_sampler_of_a_dataset_has_its_largest_batch(tmp_path):
    source = """
    data = [torch.ones(900 if i == 3900 else 10 + i % 7) for i in range(4000)]
    for sampler in (range(40), range(40, 4000)):
        for batch in DataLoader(data, 4, sampler=sampler, collate_fn=list):
            block(max(map(len, batch)), 0)
            step()
    """
    assert fit(tmp_path, START + source, status=0)[0]["allocated"] // M == 900


def test_processes_are_added_up_on_each_card(tmp_path):
    source = """
    kept += [block(int(sys.argv[1]), 0), block(9000, 1)]
    open(sys.argv[1], "w").close()
    while not all(map(os.path.exists, ("1", "11000"))):
        time.sleep(0.05)
    for _ in range(4):
        step()
    """
    write_script(tmp_path / "job.py", START + source)
    both = f"{sys.executable} job.py 11000 & {sys.executable} job.py 1; wait"
    result = run(OPMEM, "fit", "--gpu=t4:2", "--", "bash", "-c", both, cwd=tmp_path, status=2)
    assert "2 processes share the card" in result.stdout + result.stderr


def test_smaller_batches_step_each_optimizer_of_one_class(tmp_path):
    source = """
    weights = [torch.nn.Parameter(torch.ones(1, device="cuda")) for _ in range(2)]
    optimizers = [torch.optim.AdamW([each]) for each in weights]
    for count, x in enumerate(DataLoader(torch.ones(16, 1), 4)):
        (x.cuda() * sum(weights)).mean().backward()
        for each in optimizers * (count % 2 == 0):
            each.step()
    print("states", [len(each.state) for each in optimizers])
    """
    assert "states [1, 1]" in fit(tmp_path, START + source, "--with=micro_batch=2", status=0)[1]


def test_tune_goes_by_the_largest_model(tmp_path):
    source = """
        import torch
        from torch import nn
        blocks = [nn.Sequential(nn.Linear(64, 1024), nn.GELU(), nn.Linear(1024, 64))
                  for _ in range(8)]
        maker, judge = nn.Sequential(*blocks).cuda(), nn.Linear(64, 1).cuda()
        optimizers = torch.optim.AdamW(maker.parameters()), torch.optim.SGD(judge.parameters())
        for _ in range(4):
            judge(maker(torch.ones(16384, 64, device="cuda"))).mean().backward()
            for each in optimizers:
                each.step()
    """
    options = ["--gpu=t4", "--memory=600MiB", "--margin=0", "--max-cards=1", "--same-results"]
    script = write_script(tmp_path / "train.py", source)
    result = run(OPMEM, "tune", *options, "--json", "--", sys.executable, script, cwd=tmp_path)
    assert json.loads(result.stdout)["plans"][0]["changes"][0].startswith("checkpoint")
