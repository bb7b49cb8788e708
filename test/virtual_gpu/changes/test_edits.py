"""Each change gives the peak that its printed edit gives, and "same" ones keep the results."""

import json
import sys
from pathlib import Path

import pytest
from support import on_virtual_gpu, run

# The last change of each must move the peak.
CHANGED = {
    "trainer.py": [
        *("micro_batch=1", "checkpoint", "checkpoint=2"),
        *("fused_loss", "optimizer=8bit", "bf16", "shard=2", "shard=2,offload", "lora", "qlora"),
    ],
    "trainer.py wide": ["micro_batch=1,optimizer=fused"],
    "trainer.py evaluates": ["eval_batch=2"],
    "trainer.py evaluates gathers": ["eval_batch=2,eval_offload"],
    "parsed.py": ["shard=2"],
    "sft.py": ["qlora"],
    "preferences.py": ["lora,checkpoint", "shard=2"],
    "lightning_job.py": ["micro_batch=1", "checkpoint=3", "optimizer=8bit", "bf16", "shard=2"],
    "loop.py": [
        *("micro_batch=1", "checkpoint", "optimizer=8bit"),
        *("shard=2,micro_batch=2", "offload"),
    ],
    "loop.py evaluates": ["eval_batch=4"],
    "lightning_job.py evaluates": ["eval_batch=4"],
    "accelerated.py evaluates": ["eval_batch=4"],
    "loop.py wide": ["optimizer=fused"],
    "loop.py wide reserved": ["expandable_segments"],
    "own_batches.py": ["bf16", "shard=2,offload"],
    "ddp.py": ["shard=4"],
    "two_models.py": ["shard=2", "bf16"],
    "accelerated.py": ["micro_batch=2", "shard=2"],
}
REFUSED = {
    ("trainer.py", "micro_batch=3"): "3 does not divide the 8 samples",
    ("trainer.py", "checkpoint=4"): "only 3 repeated blocks",
    ("trainer.py", "shard=2,optimizer=8bit"): "bitsandbytes do not take FSDP2",
    ("lightning_job.py", "offload"): "Lightning",
    ("loop.py", "lora"): "only under Hugging Face's Trainer",
    ("own_batches.py", "micro_batch=2"): "no trainer or DataLoader sets the size",
    ("ddp.py", "checkpoint"): "no repeated blocks",
}
SAME = {
    "trainer.py": [
        *("micro_batch=2,checkpoint=2,optimizer=fused", "checkpoint", "fused_loss"),
        "shard=2",  # Accelerate runs DDP on the CPU, so this tests how the batch is divided.
    ],
    "trainer.py evaluates gathers": ["eval_batch=2,eval_offload"],
    "lightning_job.py": ["micro_batch=2,checkpoint,optimizer=fused"],
    "loop.py": ["micro_batch=2,checkpoint=2,optimizer=fused", "shard=2,micro_batch=2,offload"],
}


def pairs(cases):
    return [(job, changes) for job in cases for changes in cases[job]]


def results_of(cases, folder, *before, **named):
    runner = Path(__file__).parent / "forked_runs.py"
    done = run(*before, sys.executable, runner, json.dumps(cases), cwd=folder, **named)
    return dict(zip(cases, json.loads(done.stdout.splitlines()[-1]), strict=True))


def without_error(result):
    assert "error" not in result, result["error"]
    return result


# One test for each process, since xdist would repeat a fixture in each of its workers.
def test_an_edit_gives_the_peak_of_its_change(tmp_path, subtests):
    results = results_of([*pairs(CHANGED), *REFUSED], tmp_path, *on_virtual_gpu("a100"))
    for case in pairs(CHANGED):
        with subtests.test(case=case):
            result = without_error(results[case])
            assert without_error(result["edited"])["peak"] == pytest.approx(result["peak"], 0.01)
            assert without_error(result["before"])["peak"] != pytest.approx(result["peak"], 0.02)
            assert result["facts"]["global_batch"] == result["before"]["facts"]["global_batch"]
    for case, reason in REFUSED.items():
        with subtests.test(case=case):
            assert reason in results[case]["error"]
    facts = results["sft.py", "qlora"]["facts"]
    assert (facts["trainer"], facts["batch"], facts["checkpointed_blocks"]) == ("trl", 8, 3)
    assert facts["is_quantized"]
    assert not results["own_batches.py", "shard=2,offload"]["facts"]["keeps_global_batch"]
    unchanged = results["sft.py", "qlora"]["before"]["facts"]
    assert facts["parameters"] - facts["trainable_parameters"] == unchanged["parameters"]


def test_changes_that_keep_the_results_do_so_on_the_cpu(tmp_path, subtests):
    control = ("trainer.py", "bf16")
    environment = {"CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": 1}  # For Liger's kernel.
    results = results_of([*pairs(SAME), control], tmp_path, env=environment)
    for case in pairs(SAME):
        with subtests.test(case=case):
            result = without_error(results[case])
            assert max(result["losses"] + result["gradients"]) < 1e-5
    assert min(without_error(results[control])["gradients"]) > 1e-3
