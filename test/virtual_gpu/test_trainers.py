"""`opmem fit` under the trainers that _virtual_gpu/libraries knows."""

import os
import re

import opmem
import pytest
from fitting import fit
from sandboxed import contents


def test_hugging_faces_trainer_runs_all_its_phases_among_real_checkpoints(tmp_path):
    source = """
        import transformers
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=48))
        options = transformers.TrainingArguments(
            "out", logging_steps=1, eval_strategy="epoch", save_strategy="epoch",
            load_best_model_at_end=True, num_train_epochs=3, dataloader_num_workers=1,
            per_device_train_batch_size=1, disable_tqdm=True, save_total_limit=1,
        )
        data = [{"input_ids": [1] * n, "labels": [1] * n} for n in [3] * 9999 + [900]]
        model.register_forward_pre_hook(
            lambda _, a, named: print("length", named["input_ids"].shape[1]), with_kwargs=True
        )
        trainer = transformers.Trainer(model, options, train_dataset=data, eval_dataset=data[:16])
        trainer.train()
        trainer.save_model()
        transformers.GPT2LMHeadModel.from_pretrained("out").cuda()
    """
    for name in ("checkpoint-1/optimizer.pt", "checkpoint-500/optimizer.pt", "model.safetensors"):
        (tmp_path / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "out" / name).write_text("real")
    before = contents(tmp_path / "out")
    answer, text = fit(tmp_path, source, status=0)
    assert answer["phases"] == ["largest_batch", "evaluation", "save"]
    assert answer["steps"] + answer["skipped_steps"] == 30_000
    assert text.count("length 900\n") >= text.count("eval_runtime") == 1
    assert contents(tmp_path / "out") == before
    assert f"{tmp_path}/out/checkpoint-500" in answer["written"]
    assert re.search(r"would have overwritten out/model.safetensors.*; removed out/check", text)


@pytest.mark.parametrize(
    ("addition", "epochs"),
    [
        ("", 1),
        ("trainer.__class__ = type('Own', (transformers.Trainer,), {'__module__': 'library'})", 2),
        ("trainer.add_callback(type('Own', (transformers.TrainerCallback,), {}))", 2),
        ("model.register_forward_hook(lambda *_: print(trainer.state.epoch))", 2),
        ("trainer.compute_metrics = lambda _: kept.append(torch.empty(1 << 24).cuda()) or {}", 2),
    ],
)
def test_a_trainers_later_epochs_run_only_if_they_may_differ(tmp_path, addition, epochs):
    source = f"""
        import torch, transformers
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=48))
        options = transformers.TrainingArguments(
            "out", eval_strategy="epoch", num_train_epochs=2, per_device_train_batch_size=1,
        )
        data = [{{"input_ids": [1] * n, "labels": [1] * n}} for n in [3] * 9999 + [900]]
        model.register_forward_pre_hook(
            lambda _, a, named: print("length", named["input_ids"].shape[1]), with_kwargs=True
        )
        trainer = transformers.Trainer(model, options, train_dataset=data, eval_dataset=data[:2])
        kept = []
        {addition}
        trainer.train()
    """
    answer, text = fit(tmp_path, source, seconds=2, status=0)
    assert text.count("length 900\n") == epochs
    assert answer["steps"] + answer["skipped_steps"] == 20_000
    assert "never began" not in text


def test_no_save_is_brought_forward_among_checkpoints_that_it_could_remove(tmp_path):
    source = """
        import transformers
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=48))
        options = transformers.TrainingArguments("out", save_steps=9000, save_total_limit=1)
        data = [{"input_ids": [1], "labels": [1]}] * 80_000
        transformers.Trainer(model, options, train_dataset=data).train()
    """
    (tmp_path / "out/checkpoint-1").mkdir(parents=True)
    (tmp_path / "out/checkpoint-1/optimizer.pt").write_text("real")
    before = contents(tmp_path / "out")
    answer, _ = fit(tmp_path, source, "--allow-write", "out", status=0)
    assert answer["phases"] == []
    assert contents(tmp_path / "out") == before


def test_lightning_validates_beside_the_optimizers_state_and_reaches_its_test(tmp_path):
    source = """
        import lightning, torch

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(1, 1)
            def training_step(self, batch):
                return self.layer(batch.float()).sum()
            def validation_step(self, batch):
                print("validated in epoch", self.current_epoch)
            def test_step(self, batch):
                torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
            def configure_optimizers(self):
                return torch.optim.Adam(self.parameters())

        def loader(batches):
            return torch.utils.data.DataLoader(range(batches))

        trainer = lightning.Trainer(
            min_epochs=50, max_epochs=50, check_val_every_n_epoch=10, accumulate_grad_batches=2,
            num_sanity_val_steps=0, enable_progress_bar=False, logger=False,
        )
        trainer.fit(Model(), loader(20_000), loader(1))
        trainer.test(dataloaders=loader(1), ckpt_path="best")
    """
    answer, text = fit(tmp_path, source, status=0)
    assert re.findall(r"validated in epoch (\d+)", text) == ["0"]
    assert answer["steps"] + answer["skipped_steps"] == 500_000
    assert answer["allocated"] >> 30 == 1


def test_deepspeeds_launcher_and_offload_show_the_hosts_need_without_taking_it(tmp_path):
    source = """
        import resource, sys, deepspeed, torch
        assert sys.argv[1:] == ["--local_rank=0"]
        model = torch.nn.Sequential(*[torch.nn.Linear(16384, 16384, bias=False) for _ in range(4)])
        config = {
            "train_micro_batch_size_per_gpu": 1, "bf16": {"enabled": True}, "gradient_clipping": 1,
            "optimizer": {"type": "AdamW"},
            "zero_optimization": {
                "stage": 3, "sub_group_size": 100,
                "offload_optimizer": {"device": "cpu", "pin_memory": True},
            },
        }
        engine = deepspeed.initialize(model=model, config=config)[0]
        while True:
            print("a step begins")
            engine.backward(engine(torch.ones(1, 16384).cuda().bfloat16()).sum())
            assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 2 << 20
            engine.step()
    """
    launcher = ["-c", "from deepspeed.launcher.runner import main; main()", "--num_gpus=2"]
    answer, text = fit(tmp_path, source, "--steps", 2, "-o", "kept", launcher=launcher, status=0)
    assert answer["ranks"] == answer["host_ranks"] == 2
    # For half of 2**30 parameters: weights, gradients and two moments in float32, and the
    # gradients' sum in bfloat16.
    assert answer["host"] == pytest.approx(18 << 29, rel=0.05)
    assert answer["host_total"] == 2 * answer["host"]
    # One step holds all four of its inner optimizer's, in the profile too.
    assert answer["steps"] == text.count("a step begins") == 2
    report = opmem.load(max((tmp_path / "kept").glob("*.opmem"), key=os.path.getmtime))
    assert report.peak("cuda:0", step=2).bytes > 0
    with pytest.raises(ValueError, match="the profile has 2"):
        report.peak("cuda:0", step=4)
    assert answer["guesses"] == []


def test_under_accelerates_fsdp2_only_the_first_rank_holds_the_whole_model(tmp_path):
    source = """
        import resource, accelerate, torch
        from torch.distributed import checkpoint
        plugin = accelerate.FullyShardedDataParallelPlugin(
            fsdp_version=2, cpu_ram_efficient_loading=True
        )
        accelerator = accelerate.Accelerator(fsdp_plugin=plugin, mixed_precision="bf16")
        model = torch.nn.Linear(32768, 32768, bias=False, dtype=torch.bfloat16)
        model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 2 << 20
        assert accelerate.utils.gather_object(["w" * 100_000]) == ["w" * 100_000] * 8
        sharding = {"device_mesh": model.weight.device_mesh, "placements": model.weight.placements}
        state = {"rows": torch.distributed.tensor.ones(64, 8, **sharding)}
        checkpoint.save(state, checkpoint_id="state")  # It has only rank 0's shards.
        checkpoint.load(state, checkpoint_id="state")
        while True:
            accelerator.backward(model(torch.ones(1, 32768).cuda()).sum())
            optimizer.step()
    """
    answer, _ = fit(tmp_path, source, "--ranks", 8, "--steps", 1, "--host-memory=7GiB", status=0)
    assert answer["host"] == pytest.approx(6 << 30, rel=0.01)  # It is cast to float32.
    assert answer["host_total"] == pytest.approx(answer["host"], rel=0.01)


def test_passes_of_accumulation_are_skipped_only_where_they_repeat(tmp_path):
    source = """
        import sys, torch, transformers
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=48))
        kept = []
        for leaks in (False, True):
            lengths = []
            def watch(_, arguments, named):
                lengths.append(named["input_ids"].shape[1])
                kept.append(torch.empty(leaks << 20, device="cuda"))
            hook = model.register_forward_pre_hook(watch, with_kwargs=True)
            options = transformers.TrainingArguments(
                "out", per_device_train_batch_size=1, gradient_accumulation_steps=8, max_steps=2,
                train_sampling_strategy="sequential", disable_tqdm=True, save_strategy="no",
            )
            data = [{"input_ids": [1] * n, "labels": [1] * n} for n in [9, 5, 4, 6, 6, 9, 3, 2] * 2]
            transformers.Trainer(model, options, train_dataset=data).train()
            print("second step", leaks, lengths[8:], file=sys.stderr)
            hook.remove()
    """
    answer, text = fit(tmp_path, source, seconds=0.01, status=0)
    assert "second step False [9, 5, 6, 9, 2]" in text
    assert "second step True [9, 5, 4, 6, 6, 9, 3, 2]" in text
    assert (answer["skipped_passes"], answer["complete"]) == (3, False)
    assert "3 passes of gradient accumulation" in text


def test_adams_state_is_not_called_idle_in_the_middle_of_an_accumulation(tmp_path):
    source = """
    import torch

    model = torch.nn.Linear(1 << 15, 1 << 16, device="cuda")
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for turn in range(20):
        rows = 1 << 18 if turn == 15 else 1
        model(torch.empty(1, 1 << 15, device="cuda").expand(rows, -1)).sum().backward()
        assert turn < 15  # So that the run with no limit gives no figure.
        if turn % 4 == 3:
            optimizer.step()
            optimizer.zero_grad()
    """
    _, text = fit(tmp_path, source, status=1)
    assert "optimizer_state" in text
    assert "on the CPU" not in text


def test_a_model_that_a_trainer_moves_to_the_host_at_its_end_is_no_garbage(tmp_path):
    source = """
    import lightning, torch

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1 << 15, 1 << 15, device="cuda")

        def training_step(self, batch, index):
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    data = torch.utils.data.DataLoader(torch.ones(4, 1 << 15))
    lightning.Trainer(max_epochs=1, logger=False).fit(Task(), data)
    """
    _, text = fit(tmp_path, source, status=0)
    assert "  host  " in text
    assert "free the garbage" not in text
