"""Runs on the virtual GPU. Leaves PyTorch's own files in a folder, each with its own counters."""

import contextlib
import inspect
import json
import random
import sys
import threading
from pathlib import Path

import torch
from torch.cuda import memory

M = 1 << 20
FOLDER = Path(sys.argv[1])
COUNTERS = {}


def begin():
    for device in range(2):
        torch.cuda.reset_peak_memory_stats(device)


def count(name):
    COUNTERS[name] = {
        f"cuda:{device}": {
            "peak": torch.cuda.max_memory_allocated(device),
            "reserved": torch.cuda.max_memory_reserved(device),
            "live": torch.cuda.memory_allocated(device),
        }
        for device in range(2)
    }


def clean_up():
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()


@contextlib.contextmanager
def snapshot(name, **options):
    memory._record_memory_history(**{"stacks": "python", "clear_history": True, **options})
    begin()
    yield
    memory._dump_snapshot(FOLDER / f"{name}.pickle")
    count(name)
    memory._record_memory_history(None)


@contextlib.contextmanager
def traced(name, **options):
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True, **options) as profile:
        begin()
        yield profile
        count(name)
    profile.export_chrome_trace(str(FOLDER / f"{name}.json"))


def block(size, device=0):
    return torch.empty(size, dtype=torch.uint8, device=f"cuda:{device}")  # block


def churn(held, seed, rounds=600):
    """Sizes of both pools that are no multiple of anything, on both devices."""
    chance = random.Random(seed)
    for _ in range(rounds):
        if held and chance.random() < len(held) / 60:
            held.pop(chance.randrange(len(held)))
        else:
            size = chance.randrange(1, chance.choice([2000, M, 4 * M, 12 * M, 50 * M]))
            held.append(block(size, chance.randrange(2)))
        if chance.random() < 0.01:
            torch.cuda.empty_cache()


def make_model():
    layers = torch.nn.Linear(700, 900), torch.nn.ReLU(), torch.nn.Linear(900, 300)
    return torch.nn.Sequential(*layers).cuda()  # weights


def train(model, kept, steps=8):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        with torch.profiler.record_function("my forward"):
            output = model(torch.ones(2048, 700, device="cuda"))  # forward
        kept.append(output.detach() * 2)  # leak
        output.sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def training():
    with snapshot("training", stacks="all"):
        train(make_model(), kept := [])
    model = make_model()
    with snapshot("late"):
        train(model, kept)
    with traced("profiled", with_stack=True, record_shapes=True) as profile:
        train(model, kept)
    rows = {
        r.key: [r.count, r.device_memory_usage, r.cpu_time_total] for r in profile.key_averages()
    }
    (FOLDER / "rows").write_text(json.dumps(rows))
    with traced("plain"):
        kept.clear()
        torch.ones(M)
        block(3 * M, 1)


def churning(name, seed, **options):
    with snapshot(name, **options):
        churn(held := [], seed)
    del held


def older():
    churn(held := [], 7)
    with snapshot("older"):
        churn(held, 8)
        held.append(block(900 * M))
        held.append(block(900 * M, 1))
    with snapshot("falling"):
        held.clear()


def ring():
    with snapshot("ring", max_entries=30):
        first = block(40 * M)
        block(500 * M)
        for _ in range(30):
            block(M)
    with snapshot("no_events", enabled=None):
        pass
    del first


def streams():
    side = torch.cuda.Stream()
    with snapshot("streams"):
        for size in range(3 * M, 20 * M, M + 5):
            block(size).record_stream(side)
        memory._set_memory_metadata("side")
        with torch.cuda.stream(side):
            kept = block(5 * M)
        memory._set_memory_metadata("")
        with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
            private = block(30 * M)
            block(60 * M)
        memory._annotate_tensor(private, "mine")
    del kept, private, pool


def failure():
    with snapshot("failure"), contextlib.suppress(torch.OutOfMemoryError):
        block(12 << 30)
        pieces = [block(1 << 30) for _ in range(12)][::2]
        pieces.append(block(3 << 30))
    del pieces
    with traced("traced_failure"), contextlib.suppress(torch.OutOfMemoryError):
        block(100 << 30)


def one_forward():
    layers = [layer for _ in range(20) for layer in (torch.nn.Linear(64, 64), torch.nn.ReLU())]
    model = torch.nn.Sequential(*layers).cuda()
    with snapshot("forward", stacks="all"):
        output = model(torch.ones(4096, 64, device="cuda"))
    del output


def pinned():
    def pin(size):
        return torch.empty(size, dtype=torch.uint8, pin_memory=True)  # pin

    held = [pin(3 * M), pin(M + 1)]
    with snapshot("pinned", record_pinned_host_memory=True):
        held += [block(M), pin(5 * M), pin(100), pin(17 * M)]
        del held[1], held[-1]
    COUNTERS["pinned"]["cpu"] = torch.cuda.host_memory_stats()


def unfollowed():
    with traced("unfollowed"):
        held = [block(M)]
        thread = threading.Thread(target=lambda: held.append(block(64 * M)))
        thread.start()
        thread.join()
        block(M)


torch.cuda.init()
for scenario in [
    training,
    lambda: churning("random", 1),
    lambda: churning("no_requests", 2, skip_actions=["free_requested"]),
    lambda: churning("no_completions", 3, skip_actions=["free_completed"]),
    lambda: churning("no_frees", 4, skip_actions=["free_requested", "free_completed"]),
    older,
    ring,
    failure,
    one_forward,
    unfollowed,
    streams,
]:
    scenario()
    clean_up()
for name, settings in {
    "divisions": "roundup_power2_divisions:[2:4,16:2,>:8]",
    "max_split": "max_split_size_mb:24",
    "expandable": "expandable_segments:True",
}.items():
    torch._C._accelerator_setAllocatorSettings(settings)
    churning(name, 5)
    clean_up()
if "record_pinned_host_memory" in inspect.signature(memory._record_memory_history_impl).parameters:
    pinned()
(FOLDER / "counters").write_text(json.dumps(COUNTERS))
