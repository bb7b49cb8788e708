"""Seeded random CUDA programs, beside PyTorch's own statistics and its profiler's rows."""

import contextlib
import gc
import inspect
import random
import threading

import opmem
import pytest
import torch
from support import M
from torch.autograd.profiler_util import MemRecordsAcc

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:The CUDA Graph is empty"),
]


class Program:
    def __init__(self, seed, threads):
        self.random = random.Random(seed)
        self.devices = list(range(min(torch.cuda.device_count(), 2)))
        self.streams = [[torch.cuda.Stream(each) for _ in range(2)] for each in self.devices]
        self.tensors, self.graphs = [], []
        with torch.cuda.device(0):
            self.pool = torch.cuda.MemPool()
        self.actions = [self.allocate, self.compute, self.free] * 4 + [self.learn, self.in_scope]
        self.actions += [self.on_stream, self.lend, self.in_pool, self.capture, self.drop_graph]
        self.actions += [self.fail, torch.cuda.empty_cache, self.synchronize, self.move]
        self.actions += [self.on_threads] * threads

    def run(self, count):
        for _ in range(count):
            self.random.choice(self.actions)()

    def size(self):
        return self.random.randint(1, self.random.choice([1000, M // 4, 2 * M, 10 * M]))

    def allocate(self, device=None):
        device = self.random.choice(self.devices) if device is None else device
        self.tensors.append(torch.empty(self.size(), device=device))

    def some(self):
        if not self.tensors:
            self.allocate()
        return self.random.choice(self.tensors)

    def compute(self):
        self.tensors.append(self.some().sin() * 2)

    def move(self):
        self.tensors.append(self.some().to(self.random.choice(self.devices)))

    def free(self):
        for _ in range(min(2, len(self.tensors))):
            del self.tensors[self.random.randrange(len(self.tensors))]

    def learn(self):
        weight = self.some().detach().requires_grad_()
        weight.cos().exp().sum().backward()
        self.tensors.append(weight.grad)

    def in_scope(self):
        with torch.profiler.record_function(f"scope {self.random.randrange(3)}"):
            self.random.choice([self.allocate, self.free, self.learn])()

    def on_stream(self):
        device = self.random.choice(self.devices)
        with torch.cuda.stream(self.random.choice(self.streams[device])):
            self.allocate(device)

    def lend(self):
        tensor = self.some()
        tensor.record_stream(self.random.choice(self.streams[tensor.device.index]))

    def in_pool(self):
        with torch.cuda.use_mem_pool(self.pool, 0):
            self.allocate(0)

    def capture(self):
        self.graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(self.graphs[-1]):
            self.tensors.append(torch.zeros(self.size(), device=0).sin())
        self.graphs[-1].replay()

    def drop_graph(self):
        del self.graphs[:1]

    def fail(self):
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(1 << 40, device=self.random.choice(self.devices))

    def synchronize(self):
        for device in self.devices:
            torch.cuda.synchronize(device)

    def on_threads(self):
        def work(given, sizes, device):
            given += [torch.empty(size, device=device).neg() for size in sizes]
            del given[:2]

        shares = [[self.tensors.pop()] if self.tensors else [] for _ in range(3)]
        threads = [
            threading.Thread(
                target=work,
                args=(share, [self.size() for _ in range(3)], self.random.choice(self.devices)),
            )
            for share in shares
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        self.tensors += [tensor for share in shares for tensor in share]


@contextlib.contextmanager
def program_of(seed, threads):
    gc.collect()
    for device in range(torch.cuda.device_count()):
        torch.cuda.synchronize(device)
    torch.cuda.empty_cache()
    program = Program(seed, threads)
    try:
        yield program
    finally:
        torch.cuda.memory._set_allocator_settings("expandable_segments:False")
        program.tensors.clear()
        program.graphs.clear()
        vars(program).clear()


def assert_figures_equal_torchs(prof, device, with_modules):
    stats, name = torch.cuda.memory_stats(device), f"cuda:{device}"
    lines, totals = prof.live(name).reconciliation, prof.totals(name)
    assert lines.allocated + lines.unseen == stats["allocated_bytes.all.current"]
    assert lines.reserved == stats["reserved_bytes.all.current"]
    assert totals.peak_reserved == stats["reserved_bytes.all.peak"]
    assert totals.allocated == stats["allocated_bytes.all.allocated"]
    assert totals.freed == stats["allocated_bytes.all.freed"]
    assert lines.waiting == stats["active_bytes.all.current"] - stats["allocated_bytes.all.current"]
    in_private_pools = sum(
        segment["total_size"] - segment["active_size"]
        for segment in torch.cuda.memory_snapshot()
        if segment["device"] == device and tuple(segment["segment_pool_id"]) != (0, 0)
    )
    assert lines.in_private_pools == (in_private_pools if torch.__version__ >= "2.8" else 0)
    if with_modules:
        assert lines.unseen == 0
        assert totals.peak == prof.peak(name).bytes == stats["allocated_bytes.all.peak"]


@pytest.mark.parametrize("seed", range(12))
def test_figures_equal_memory_stats(seed, monkeypatch):
    with_modules, expandable, late_events = seed % 4 != 3, seed % 3 == 1, seed % 2 == 0
    if late_events:
        monkeypatch.setenv("OPMEM_VIRTUAL_GPU_REQUEST", '{"late_events": 1}')
    with program_of(seed, threads=2) as program:
        torch.cuda.memory._set_allocator_settings(f"expandable_segments:{expandable}")
        if expandable:  # A MemPool refuses expandable segments.
            program.actions.remove(program.in_pool)
        program.run(30)
        for device in program.devices:
            torch.cuda.reset_peak_memory_stats(device)
            torch.cuda.reset_accumulated_memory_stats(device)
        with opmem.profile(with_modules=with_modules) as prof:
            for _ in range(5):
                program.run(30)
                for device in program.devices:
                    assert_figures_equal_torchs(prof, device, with_modules)
    assert prof.warnings == []


@pytest.mark.parametrize("seed", range(4))
def test_rows_equal_torch_profilers(seed):
    """With no threads of the program's, which torch.profiler does not follow."""

    def rows(profile):
        activities = [torch.profiler.ProfilerActivity.CPU]
        with (
            program_of(seed, threads=0) as program,
            profile(profile_memory=True, activities=activities) as prof,
        ):
            program.run(100)
        return {
            row.key: (row.count, row.self_device_memory_usage, row.device_memory_usage)
            for row in prof.key_averages()
            if row.key != "[OutOfMemory]"
        }

    ours = rows(opmem.profile)
    assert len(ours) > 15
    # An older torch rounds times to 250 ns, and so may give an op's last free to its caller.
    rounds_times = "start_us" in inspect.signature(MemRecordsAcc.in_interval).parameters
    assert ours in (rows(torch.profiler.profile) for _ in range(30 if rounds_times else 1))
