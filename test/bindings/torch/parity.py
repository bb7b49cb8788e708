"""Runs workloads under opmem and under torch.profiler, and prints both sets of rows as JSON.

Each line of input names a workload and a device, and gets a line of output. Each has a forked
process to itself: torch's profiler keeps stale sizes for reused addresses.
"""

import json
import multiprocessing
import os
import sys
from fractions import Fraction

import opmem
import torch
import torchvision
from torch import nn


def resnet18_forward(device):
    model, x = torchvision.models.resnet18().to(device), torch.randn(5, 3, 224, 224, device=device)
    return lambda: model(x)


def training(model, x):
    def step():
        output = model(x)
        (output[0] if isinstance(output, tuple) else output).sum().backward()
        torch.optim.Adam(model.parameters()).step()
        model.zero_grad()

    return step


def resnet18_training(device):
    x = torch.randn(5, 3, 224, 224, device=device)
    return training(torchvision.models.resnet18().to(device), x)


def transformer_training(device):
    layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    return training(
        nn.TransformerEncoder(layer, 2).to(device), torch.randn(4, 16, 64, device=device)
    )


def lstm_training(device):
    return training(nn.LSTM(16, 32, 2).to(device), torch.randn(7, 3, 16, device=device))


def assorted_ops(device):
    older = torch.empty(0, device=device)

    def work():
        with torch.profiler.record_function("user scope"):
            x = torch.rand(10, 10, dtype=torch.float64).to(device)
        torch.arange(1000, device=device)
        torch.cat([x, x]).to_sparse().coalesce().to_dense()[torch.tensor([0, 3])].sort()
        torch.rand(10, 10).to_mkldnn().to_dense()
        torch.ones(1000).share_memory_()
        older.resize_(500)
        older.set_()

    return work


def rows(profile, work):
    with profile(record_shapes=True, profile_memory=True, activities=ACTIVITIES) as prof:
        work()
    table = {}
    for by_shape in (False, True):
        for row in prof.key_averages(group_by_input_shape=by_shape):
            table[f"{row.key} {row.input_shapes}" if by_shape else row.key] = {
                "calls": row.count,
                "self": [row.self_cpu_memory_usage, row.self_device_memory_usage],
                "total": [row.cpu_memory_usage, row.device_memory_usage],
            }
    return prof, table


def recursive_rows(prof):
    """The totals that torch adds more than once: those of calls inside a call of their own row."""
    excess = {}
    for event in prof.events():
        for key_of in (lambda e: e.key, lambda e: f"{e.key} {e.input_shapes}"):
            above = event.cpu_parent
            while above is not None and key_of(above) != key_of(event):
                above = above.cpu_parent
            if above is not None:
                sums = excess.setdefault(key_of(event), [0, 0])
                sums[0] += event.cpu_memory_usage
                sums[1] += event.device_memory_usage
    return excess


def mend_rounding():
    """Older torches match memory to ops by times that a float has rounded to 256 ns."""
    records = torch.autograd.profiler_util.MemRecordsAcc
    in_interval = records.in_interval
    if "start_us" not in in_interval.__code__.co_varnames:
        return

    def exactly(self, *_):
        event = sys._getframe(1).f_locals["kineto_event"]
        return in_interval(self, Fraction(event.start_ns(), 1000), Fraction(event.end_ns(), 1000))

    records.in_interval = exactly


ACTIVITIES = [torch.profiler.ProfilerActivity.CPU]


def compare(workload, device, output):
    work = globals()[workload](device)
    work()  # Fills the caches of oneDNN and cuBLAS.
    our_profile, ours = rows(opmem.profile, work)
    their_profile, theirs = rows(torch.profiler.profile, work)
    excess = recursive_rows(their_profile)
    warnings = [warning.kind for warning in our_profile.warnings]
    result = {"ours": ours, "theirs": theirs, "excess": excess, "warnings": warnings}
    print(json.dumps(result), file=output, flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    mend_rounding()
    with open(os.dup(1), "w") as output:
        os.dup2(2, 1)  # What libraries print stays out of the results.
        for line in sys.stdin:
            fork = multiprocessing.get_context("fork")
            child = fork.Process(target=compare, args=[*line.split(), output])
            child.start()
            child.join()
            if child.exitcode != 0:
                print("null", file=output, flush=True)
