"""`opmem fit` plays the other ranks, if each may have its own share of the data."""

import ast
import json
import sys

import pytest
from fitting import fit
from opmem._virtual_gpu.trial.shares import rank_uses
from support import OPMEM, M, run, write_script

START = """
    import os, opmem, torch
    from torch.utils.data import DataLoader, IterableDataset

    torch.distributed.init_process_group("nccl")
    rank, world = torch.distributed.get_rank(), torch.distributed.get_world_size()
    data = [torch.ones(100 + i % 50) for i in range(400)]
    data[201] = torch.ones(LONGEST)

    def work(batch):
        torch.empty(max(map(len, batch)) << 20, dtype=torch.uint8, device="cuda")
"""
LOADER = """
    for batch in DataLoader(data[rank::world], 4, collate_fn=list):
        work(batch)
"""


def job(body, longest=900):
    return START.replace("LONGEST", str(longest)) + body


def test_a_long_sample_on_another_rank_does_not_fit(tmp_path):
    answer, text = fit(tmp_path, job(LOADER, 20_000), "--ranks", 4, status=1, gpu="t4")
    assert (answer["rank"], answer["allocated"] // M) == (1, 20_000)
    assert "on rank 1, asking for 19.53 GiB" in text
    assert "so 4 of 4 were played. Rank 1 needs the most" in text


SPLITS = {
    "a list loop, stopped by the clock": """
    mine = data[rank::world]
    for i in range(10**9):
        work([mine[i % len(mine)]])
        opmem.step()
""",
    "a loop with no steps": """
    mine = data[rank::world]
    while True:
        for sample in mine:
            work([sample])
""",
    "a file for each rank, which rank 0 writes": """
    if rank == 0:
        for other in range(world):
            torch.save(data[other::world], f"part{other}.pt")
    torch.distributed.barrier()
    work(torch.load(f"part{rank}.pt"))
""",
    "a broadcast list": """
    lengths = [list(map(len, data)) if rank == 0 else None]
    torch.distributed.broadcast_object_list(lengths)
    work([range(each) for i, each in enumerate(lengths[0]) if i % world == rank])
""",
    "a scattered list": """
    mine = [None]
    torch.distributed.scatter_object_list(mine, [data[0::2], data[1::2]] if rank == 0 else None)
    for sample in mine[0]:
        work([sample])
        opmem.step()
""",
    "a branch on the rank": """
    for batch in DataLoader(data[:200] if rank == 0 else data[200:], 4, collate_fn=list):
        work(batch)
        opmem.step()
""",
    "outputs that it would skip": """
    is_done = os.path.exists("0.out")
    torch.distributed.barrier()
    for sample in [] if is_done else data[rank::world]:
        work([sample])
    open(f"{rank}.out", "w").close()
    torch.distributed.barrier()
""",
    "a file that rank 0 makes on the card": """
    if rank == 0:
        for sample in data[:100]:
            work([sample])
        torch.save(data, "all.pt")
    torch.distributed.barrier()
    work(torch.load("all.pt")[rank::world])
""",
    "a streamed evaluation that a library splits": """
    exec("def share(items): return items[rank::world]")

    class Stream(IterableDataset):
        def __iter__(self):
            return iter(share(data))

    for batch in DataLoader(Stream(), 4, collate_fn=list):
        work(batch)
""",
    "a library's sampler of uneven batches": """
    exec("batches = [list(range(i, i + 1 + i % 3)) for i in range(0, 396, 3)][rank::world]")
    for batch in DataLoader(data, batch_sampler=batches * 1, collate_fn=list):
        work(batch)
        opmem.step()
""",
}


@pytest.mark.parametrize("split", SPLITS)
def test_the_rank_with_the_long_sample_decides(tmp_path, split):
    answer, _ = fit(tmp_path, job(SPLITS[split]), "--ranks", 2, status=0)
    assert (answer["rank"], answer["allocated"] // M) == (1, 900)


def test_ranks_from_a_launcher_need_no_process_group(tmp_path):
    source = """
        import os, torch
        place, count = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        for size in [10, 20, 900, 40][place::count]:
            torch.empty(size << 20, dtype=torch.uint8, device="cuda")
    """
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", 3]
    answer, _ = fit(tmp_path, source, status=0, launcher=launcher)
    assert [each["allocated"] // M for each in answer["stages"]] == [40, 20, 900]


def test_a_launchers_shell_script_may_pick_the_ranks_data(tmp_path):
    source = """
        import opmem, sys, torch
        for size in range(10, 26, 2):
            torch.empty(size + int(sys.argv[1]) << 20, dtype=torch.uint8, device="cuda")
            opmem.step()
    """
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--no-python"]
    launcher += ["sh", "-c", '"$@" "${RANK}00"', "sh", sys.executable]
    answer, _ = fit(tmp_path, source, status=0, launcher=launcher)
    assert (answer["rank"], answer["allocated"] // M) == (1, 124)


def test_a_sampler_s_shares_are_not_played(tmp_path):
    body = """
    torch.manual_seed(rank)
    sampler = torch.utils.data.DistributedSampler(data, world, rank)
    for batch in DataLoader(data, 4, sampler=sampler, collate_fn=list):
        work(batch)
        opmem.step()
"""
    answer, _ = fit(tmp_path, job(body), "--ranks", 8, status=0)
    assert (answer["stages"], answer["allocated"] // M) == ([], 900)


def test_a_job_of_thousands_of_ranks_waits_for_no_other_s_nccl_id(tmp_path):
    answer, _ = fit(tmp_path, job("    work(data)"), "--ranks", 2048, status=0)
    assert (answer["ranks"], answer["stages"]) == (2048, [])


def test_uneven_data_on_too_many_ranks_is_inconclusive(tmp_path):
    source = job(LOADER.replace("data[rank", "(data * 100)[rank"))
    answer, _ = fit(tmp_path, source, "--ranks", 4097, status=2)
    assert "Only 3 of 4097 ranks were played. --all-samples plays the others" in answer["cause"]


def test_even_data_on_too_many_ranks_fits_and_says_what_was_not_read(tmp_path):
    source = job("    work(([range(7)] * 5000)[rank::world])")
    _, text = fit(tmp_path, source, "--ranks", 4096, status=0)
    assert "not read     some ranks' data" in text


RESUMES = """
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1, device="cuda"))])
    done = sorted(map(int, os.listdir("out"))) if os.path.isdir("out") else []
    mine = data[200:208][rank::world]
    for step in range(done[-1] + 1 if done else 0, len(mine)):
        work(mine[step : step + 1])
        optimizer.step()
        if rank == 0 and step < 3:
            os.makedirs(f"out/{step}")
            open(f"out/{step}/model", "w").close()
    torch.distributed.barrier()
    open("out/2/model").close()
"""


def test_a_rank_starts_before_rank_0_s_checkpoints_and_ends_after_them(tmp_path):
    answer, _ = fit(tmp_path, job(RESUMES), "--ranks", 2, status=0)
    assert (answer["rank"], answer["steps"], answer["allocated"] // M) == (1, 4, 900)
    assert answer["written"] == [f"{tmp_path}/out/{step}/model" for step in range(3)]


def test_a_rank_that_resumes_from_a_real_checkpoint_of_rank_0_s_gives_no_verdict(tmp_path):
    options = ["--ranks", 2, "--allow-write", tmp_path]
    answer, _ = fit(tmp_path, job(RESUMES), *options, status=2)
    assert "Played after rank 0 had ended, rank 1 took only 1 steps" in answer["cause"]


def test_what_another_rank_cannot_be_given_ends_only_that_rank(tmp_path):
    body = """
    order = [list(range(10**5)) if rank == 0 else None]
    torch.distributed.broadcast_object_list(order)
    work([range(2048) for _ in order[0][rank::world]])
"""
    _, text = fit(tmp_path, job(body), "--ranks", 2, status=0)
    assert "takes an object from another rank" in text
    assert "not read     some ranks' data" in text


def test_ranks_that_turn_out_to_have_the_same_data_are_not_all_played(tmp_path):
    body = """
    for batch in DataLoader(data, 4, collate_fn=list):
        work(batch)
        opmem.step()
"""
    answer, text = fit(tmp_path, job(body), "--ranks", 4096, status=0)
    assert len(answer["stages"]) == 3
    assert "each rank    has the same data" in text


def test_a_rare_evaluation_is_visited_on_every_rank(tmp_path):
    body = """
    for step, _ in enumerate(DataLoader(range(10**7), 2)):
        work([range(200)])
        opmem.step()
        if (step + 1) % 10**6 == 0:
            work(data[rank::world])
"""
    answer, _ = fit(tmp_path, job(body), "--ranks", 4, status=0)
    assert (answer["rank"], answer["allocated"] // M) == (1, 900)


def test_tune_s_plan_holds_for_the_rank_with_the_long_sample(tmp_path):
    body = """
    model = torch.nn.Linear(1, 1 << 20, device="cuda")
    optimizer = torch.optim.SGD(model.parameters())

    def pad(batch):
        return torch.nn.utils.rnn.pad_sequence(batch, batch_first=True)[..., None]

    for batch in DataLoader(data[rank::world], 8, collate_fn=pad):
        model(batch.cuda()).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
"""
    script = write_script(tmp_path / "train.py", job(body, 600))
    options = [
        "--gpu",
        "t4",
        "--ranks",
        2,
        "--max-cards",
        2,
        "--same-results",
        "--json",
        "--seconds",
        0.3,
    ]
    result = run(OPMEM, "tune", *options, "--", sys.executable, script, cwd=tmp_path)
    plan = json.loads(result.stdout)["plans"][0]
    assert plan["changes"] == ["micro_batch=4"]
    assert plan["allocated"] == pytest.approx(4 * 600 * 4 * M, rel=0.02)


@pytest.mark.parametrize(
    "code",
    [
        "part = data[rank::world]",
        "part = data.shard(world, dist.get_rank())",
        "part = split_dataset_by_node(data, rank=args.local_rank, world_size=8)",
        "part = Subset(data, range(accelerator.process_index, n, world))",
        "with state.split_between_processes(prompts) as part: pass",
        "me = int(os.environ['SLURM_PROCID']); start = me * per; part = data[start : start + per]",
        "part = [x for i, x in enumerate(data) if i % world == self.rank]",
        "part = [x for i, x in enumerate(data) if rank * n <= i < (rank + 1) * n]",
        "path = os.path.join(root, f'train-{rank:03}.jsonl'); rows = list(open(path))",
        "def part(items, k): return items[k::8]\nmine = part(data, rank)",
        "part = np.array_split(data, world)[rank]",
        "part = frame.iloc[rank::world]",
        "init_process_group('nccl', rank=gpu); part = data[gpu::n]",
        "dataset = Shards(files, rank, world)",
        "lower = rank * n; part = data[lower:][:n]",
        "part = file_groups[rank]",
        "part = parallel_corpus[rank::world]",
        "part = random_files[rank::world]",
    ],
)
def test_code_that_picks_by_rank_is_found(code):
    assert rank_uses.uses_in(ast.parse(code).body)


@pytest.mark.parametrize(
    "code",
    [
        "dist.init_process_group('nccl', rank=rank); torch.cuda.set_device(rank)",
        "model = DDP(Net().to(rank), device_ids=[rank]); x = x.cuda(args.gpus[local_rank])",
        "device = torch.device(f'cuda:{rank}'); x = load(path, device)",
        "offset = rank; torch.manual_seed(1337 + offset); g = np.random.default_rng(1 + rank)",
        "is_main = rank == 0; bar = tqdm(loader, disable=rank != 0, position=rank)",
        "if rank in (-1, 0) or rank % 8 == 0: print(f'rank {rank}')",
        "sampler = DistributedSampler(data, num_replicas=world, rank=rank)",
        "log = open(f'{rank}.log', 'w'); torch.save(state, f'{rank}.pt')",
        "state = torch.load(path, map_location=f'cuda:{rank}'); x = torch.ones(1, device=rank)",
        "def setup(rank, world): return 1\nready = setup(rank, world)",
        "a = nn.Linear(width, args.lora_rank); b = weight[:, :lora_rank]",
        "class Loop:\n def __init__(self, gpu_id): self.net = Net().to(gpu_id)\nloop = Loop(rank)",
        "card = device_ids[rank]; mine = dp_groups[rank // 2]; state = saved.rng_states[rank]",
        "a = nn.Linear(width, low_rank)",
        "losses[rank] = loss; place = int(os.environ['RANK'])",
    ],
)
def test_other_uses_of_the_rank_are_not(code):
    assert not rank_uses.uses_in(ast.parse(code).body)
