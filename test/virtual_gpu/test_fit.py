"""`opmem fit` on PyTorch programs. test_fit_command.py has what needs no framework."""

import importlib.metadata

import opmem
from fitting import fit
from support import M


def test_it_stops_after_whole_cycles_of_every_optimizer_and_runs_no_handler(tmp_path):
    source = """
        import atexit, torch
        from torch import nn

        class Derived(torch.optim.Adam):
            def step(self):
                super().step()

        torch.backends.cudnn.benchmark = True
        critic, maker = nn.Conv2d(8, 8, 3).cuda(), nn.Linear(2048, 2048).cuda()
        often, seldom = torch.optim.Adam(critic.parameters()), Derived(maker.parameters())
        images = torch.utils.data.DataLoader(torch.ones(100, 8, 64, 64), num_workers=1)
        atexit.register(open, "at exit", "w")
        try:
            for index, image in enumerate(images, 1):
                loss = critic(image.cuda()).sum() + maker(image.cuda().view(-1, 2048)).sum()
                loss.backward()
                often.step()
                loss.item()
                print("batch", index, torch.cuda.max_memory_allocated())
                if index % 4 == 0:
                    seldom.step()
        finally:
            open("finally", "w")
    """
    answer, text = fit(tmp_path, source, "--steps", 3, "-o", "kept", status=0)
    [trace] = (tmp_path / "kept").iterdir()
    totals = opmem.load(trace).totals("cuda:0")
    peaks = {"allocated": totals.peak, "reserved": totals.peak_reserved}
    assert {name: value for name, value in answer.items() if value not in (None, [], 0)} == {
        "fits": True,
        "capacity": 85_100_068_864,
        "margin": 512 * M,
        "high_margin": 2304 * M,
        "fits_high_margin": True,
        "torch_version": answer["torch_version"],
        **peaks,
        "cards": [{"device": "cuda:0", **peaks}],
        "host": opmem.load(trace).totals("cpu").peak,
        "host_ranks": 1,
        "host_total": answer["host"],
        "ranks": 1,
        "steps": 3,
        "stopped_at": f"{tmp_path}/train.py:21",
        "guesses": answer["guesses"],
    }
    assert answer["complete"] is False
    assert f"batch 12 {totals.peak}\n" in text
    assert "batch 13" not in text
    assert answer["torch_version"].startswith(importlib.metadata.version("torch"))
    assert f"torch {answer['torch_version']}" in text
    assert {guess["kind"] for guess in answer["guesses"]} == {"cudnn_benchmark", "time"}
    assert "uses cudnn.benchmark" in text
    assert "It fits on a virtual a100, for its first 3 steps" in text
    assert {path.name for path in tmp_path.iterdir()} == {"train.py", "kept"}


def test_an_error_in_a_spawned_rank_is_not_said_to_be_caught(tmp_path):
    source = """
        import torch

        def main(rank):
            torch.empty(100 << 30, dtype=torch.uint8, device="cuda")

        if __name__ == "__main__":
            torch.multiprocessing.spawn(main)
    """
    assert fit(tmp_path, source, status=1)[0]["out_of_memory"]["caught_at"] is None


def test_a_caught_error_is_no_fit_and_fragmentation_has_its_remedy(tmp_path):
    source = """
        import torch

        def block(mib):
            return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")

        block(800), torch.OutOfMemoryError("out of resource: shared memory")
        pin = block(100)
        try:
            large = block(850)
        except torch.OutOfMemoryError:
            open("went on", "w")
    """
    answer, text = fit(tmp_path, source, "--memory", "1100MiB", "--margin", "100MiB", status=1)
    assert (answer["fits"], answer["allocated"], answer["reserved"]) == (False, 950 * M, 1650 * M)
    assert f"{tmp_path}/train.py:10 may catch that error" in text
    assert answer["out_of_memory"]["caught_at"] == f"{tmp_path}/train.py:10"
    assert answer["expandable_segments"]["fits"]
    assert answer["other_cards"]["might_fit"] == ["t4"]
    assert "expandable_segments:True it fits" in text
    assert answer["other_cards"]["would_fit"][:2] == ["rtx3060-12gb", "rtx4060ti-16gb"]
    assert answer["written"] == []


def test_a_tight_fit_with_expandable_segments_is_called_tight(tmp_path):
    source = """
        import torch

        def block(mib):
            return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")

        block(8000)
        kept = block(100), block(14_600)
    """
    _, text = fit(tmp_path, source, gpu="t4", status=1)
    assert "reserves 14.36 GiB, which leaves less than the high margin" in " ".join(text.split())


def test_the_failure_of_a_trial_points_neither_to_fit_nor_to_nvml(tmp_path):
    source = """
        import torch

        def block(mib):
            return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")

        block(980)
        kept = [block(20) for _ in range(49)]
        del kept[30], kept[20], kept[10]
        block(50)
        raise ValueError  # So the run with no limit gives no figure, and the failure is shown.
    """
    _, text = fit(tmp_path, source, "--memory", "1100MiB", "--margin", "100MiB", status=1)
    assert "the trace does not show what follows it\n" in text
    assert "NVML" not in text


def test_a_leak_gets_further_steps_and_its_holder(tmp_path):
    source = """
        import torch
        weight = torch.ones(8, device="cuda", requires_grad=True)
        optimizer = torch.optim.SGD([weight])
        kept = []
        while True:
            kept.append(torch.empty(1 << 30, dtype=torch.uint8, device="cuda"))
            optimizer.step()
    """
    answer, text = fit(tmp_path, source, "--memory", "21.5GiB", status=1, seconds=0)
    assert answer["steps"] == 6
    assert (answer["growth"]["bytes_per_step"], answer["growth"]["full_by_step"]) == (1 << 30, 21)
    assert "it keeps growing, and fills the card by step 21" in text
    assert "kept[*]" in text


def test_memory_that_is_not_modelled_gives_no_verdict(tmp_path):
    source = """
        import torch
        torch.nn.LSTM(8, 8).cuda()(torch.ones(4, 2, 8, device="cuda"))
    """
    answer, text = fit(tmp_path, source, status=2)
    assert answer["fits"] is None
    assert f"Cannot tell whether it fits: {tmp_path}/train.py:2 runs a cuDNN RNN" in text


def test_saves_cost_no_memory_or_disk_and_what_they_take_on_the_card_counts(tmp_path):
    source = """
        import os, resource, safetensors.torch, torch
        weights = {i: torch.empty(1 << 14, 1 << 13, device="cuda").bfloat16() for i in "01234567"}
        safetensors.torch.save_file(weights, "model.safetensors")
        on_host = {name: weight.to("cpu", torch.half).clone() for name, weight in weights.items()}
        torch.save(on_host, "model.pt")
        assert torch.load("model.pt", mmap=True)["7"].shape == (1 << 14, 1 << 13)
        on_host["0"].numpy()[5, 5] = 3
        assert on_host["0"][:8].float().sum() == 3
        torch.save(torch.cat(list(weights.values()))[:1].clone(), "gathered.pt")
        print("disk", sum(os.stat(name).st_blocks * 512 for name in os.listdir()) >> 20)
        print("rss", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 20)
    """
    answer, text = fit(tmp_path, source, status=0)
    assert "disk 0\n" in text
    assert "rss 0\n" in text
    assert answer["allocated"] >> 20 == 4096


def test_torchrun_plays_the_first_rank_of_each_kind_of_parallelism(tmp_path):
    source = """
        import os, torch
        from torch import distributed, nn
        from torch.distributed import fsdp
        from torch.distributed.tensor import parallel

        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        distributed.init_process_group("cpu:gloo,cuda:nccl", device_id=device)
        distributed.barrier(distributed.new_group(backend="gloo"))
        mesh = distributed.init_device_mesh("cuda", (4, 4), mesh_dim_names=("data", "tensor"))
        layers = [nn.Linear(1024, 1024, bias=False).cuda() for _ in range(4)]
        models = [
            nn.parallel.DistributedDataParallel(layers[0]),
            fsdp.FullyShardedDataParallel(layers[1]),
            fsdp.fully_shard(layers[2]),
            parallel.parallelize_module(layers[3], mesh["tensor"], parallel.ColwiseParallel()),
        ]
        weights = [next(model.parameters()) for model in models]
        shares = [(1 << 20) // getattr(w, "_local_tensor", w).numel() for w in weights]
        names = [None] * 4
        distributed.all_gather_object(names, "rank", mesh["tensor"].get_group())
        half = distributed.split_group(split_ranks=[[0, 2, 4], [1, 3]])
        backend = half._get_backend(device)
        with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool(backend.mem_allocator)):
            gathered = torch.zeros(3, device=device)
        backend.register_mem_pool(pool)
        distributed.all_gather_into_tensor(gathered, torch.ones(1, device=device), group=half)
        print("gathered", gathered.tolist())
        print("shares", *shares, "cards", torch.cuda.device_count(), names.count("rank"))
        optimizer = torch.optim.AdamW([{"params": weight} for weight in weights])
        while True:
            sum(model(torch.ones(4, 1024).cuda()).sum() for model in models).backward()
            optimizer.step()
    """
    torchrun = ["-m", "torch.distributed.run", "--nnodes=4", "--nproc_per_node", 4]
    answer, text = fit(tmp_path, source, "--steps", 2, launcher=torchrun, status=0)
    assert text.count("shares 1 16 16 4 cards 4 4\n") == 1
    assert "as rank 0 of 16" in text
    assert "gathered [1.0, 1.0, 1.0]\n" in text
    # The world, two groups of the mesh, and the split one.
    assert answer["margin"] == (512 + 1024 + 3 * 512) * M
    assert (answer["outside"], answer["stages"], text.count("\n  ran  ")) == (0, [], 1)
    assert answer["steps"] == 2


def test_a_model_in_training_is_not_freed_because_its_evaluation_ran_out(tmp_path):
    source = """
    import torch
    from torch import nn
    with torch.device("cuda"):
        model = nn.Sequential(nn.Linear(16384, 16384))
        decoder = nn.Sequential(nn.Upsample(scale_factor=2**18), nn.Softmax(2))
    optimizer = torch.optim.SGD(model.parameters())
    for step in range(1, 100):
        model(torch.ones(4, 16384, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 4 == 0:
            with torch.no_grad():
                decoder(torch.ones(1, 1, 1024, device="cuda"))
            raise SystemExit(1)  # So the run with no limit gives no figure.
    """
    _, text = fit(tmp_path, source, "--memory=2560MiB", "--margin=0", status=1)
    assert "runs out     in an evaluation" in text
    assert "free the weights" not in text


def test_ddps_own_timers_are_no_guess(tmp_path):
    source = """
    import torch
    torch.distributed.init_process_group("nccl")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8).cuda())
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(5):
        model(torch.ones(8, device="cuda")).sum().backward()
        optimizer.step()
    """
    assert fit(tmp_path, source, "--ranks", "2", status=0)[0]["guesses"] == []
