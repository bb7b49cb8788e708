"""A job on several ranks saves and loads, though only one rank runs."""

from fitting import fit
from support import M


def test_fsdp1_saves_and_loads_the_state_of_parameters_in_other_ranks_shards(tmp_path):
    source = """
        import torch
        from torch.distributed import fsdp

        FSDP = fsdp.FullyShardedDataParallel
        torch.distributed.init_process_group("nccl")
        layers = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(8)))
        model = FSDP(layers.cuda(), use_orig_params=True)
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(2):
            model(torch.ones(4, 64).cuda()).sum().backward()
            optimizer.step()
            saved = FSDP.optim_state_dict(model, optimizer)
            last = saved["state"]["7.weight"]
            print("saved", len(saved["state"]), *sorted(last), *last["exp_avg"].shape)
            optimizer.load_state_dict(FSDP.optim_state_dict_to_load(model, optimizer, saved))
    """
    _, text = fit(tmp_path, source, "--ranks", 8, status=0)
    assert text.count("saved 16 exp_avg exp_avg_sq step 64 64\n") == 2


def test_zero_redundancy_optimizer_gathers_the_other_ranks_states_through_the_card(tmp_path):
    source = """
        import torch
        from torch.distributed.optim import ZeroRedundancyOptimizer

        torch.distributed.init_process_group("nccl")
        weights = [torch.ones(n << 20, device="cuda", requires_grad=True) for n in (9, 8, 7, 6)]
        optimizer = ZeroRedundancyOptimizer(weights, torch.optim.AdamW)
        sum(map(torch.sum, weights)).backward()
        optimizer.step()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        optimizer.consolidate_state_dict()
        print("took", (torch.cuda.max_memory_allocated() - before) >> 20)
        saved = optimizer.state_dict()
        print("saved", *(each["exp_avg"].numel() >> 20 for each in saved["state"].values()))
        optimizer.load_state_dict(saved)
    """
    _, text = fit(tmp_path, source, "--ranks", 4, status=0)
    assert "saved 9 8 7 6\n" in text
    assert f"took {8 * (8 + 2 * 7)}\n" in text  # One rank's state, and the next with its pickle.


def test_deepspeed_loads_the_checkpoint_that_it_saved(tmp_path):
    source = """
        import deepspeed, torch

        model = torch.nn.Linear(64, 64)
        config = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": 2}}
        optimizer = torch.optim.AdamW(model.parameters())
        engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
        for _ in range(2):
            engine.backward(engine(torch.ones(1, 64).cuda()).sum())
            engine.step()
            engine.save_checkpoint("saved")
            print("loaded", engine.load_checkpoint("saved")[0] is not None)
    """
    _, text = fit(tmp_path, source, "--ranks", 4, status=0)
    assert text.count("loaded True\n") == 2


def test_lightning_starts_one_of_its_own_ranks_and_its_checkpoint_takes_no_real_memory(tmp_path):
    source = """
        import lightning, resource, torch

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(1 << 14, 1 << 14)

            def training_step(self, batch):
                return self.layer(batch).sum()

            def configure_optimizers(self):
                return torch.optim.AdamW(self.parameters())

        trainer = lightning.Trainer(max_epochs=1, logger=False, enable_progress_bar=False)
        trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(16, 1 << 14)))
        print("ranks", trainer.world_size, "GiB", resource.getrusage(0).ru_maxrss >> 20 < 3)
    """
    answer, text = fit(tmp_path, source, gpu="h100:4", status=0)
    assert (answer["ranks"], text.count("ranks 4 GiB True\n")) == (4, 1)
    assert answer["host"] > 3 * 1024 * M


def test_a_rank_that_dies_for_want_of_anothers_file_is_not_simply_blamed(tmp_path):
    source = """
        import torch

        torch.distributed.init_process_group("nccl")
        torch.save(torch.ones(1).cuda(), f"{torch.distributed.get_rank()}.pt")
        torch.load("1.pt")
    """
    _, text = fit(tmp_path, source, "--ranks", 2, status=2)
    assert "FileNotFoundError, as shown above. Only one rank ran, so it may lack" in text
