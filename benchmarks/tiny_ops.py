"""The tiny-op loop, an op profiler's worst case, under opmem and under torch.profiler.

Eight pairs of Linear(32, 32) and ReLU, batch 8, one thread, Adam. The candidates take turns, and
each ratio is a median over rounds, with the range of its middle half. Exits with 1 if a target is
missed.
"""

import contextlib
import resource
import statistics
import sys
import time
from pathlib import Path

import opmem
import torch
from torch import nn

STEPS = 100
ROUNDS = 21
EVERYTHING = {"record_shapes": True, "with_stack": True, "with_modules": True}

torch.set_num_threads(1)
model = nn.Sequential(*(layer for _ in range(8) for layer in (nn.Linear(32, 32), nn.ReLU())))
optimizer = torch.optim.Adam(model.parameters())
batch = torch.randn(8, 32)


def train(steps):
    for _ in range(steps):
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def table_of(prof):
    rows = prof.key_averages(group_by_input_shape=True)
    return rows.table(sort_by="cpu_memory_usage", row_limit=15)


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def recording_ratios():
    """Each mode's time for the loop, over the plain loop's on either side of it."""
    modes = {
        "ops=False": {"ops": False},
        "ops": {},
        "shapes": {"record_shapes": True},
        "shapes, stacks and modules": EVERYTHING,
        "the same with tensors": {**EVERYTHING, "with_tensors": True},
    }

    def loop(context):
        with context:
            return seconds(lambda: train(STEPS))

    ratios = {name: [] for name in modes}
    before = loop(contextlib.nullcontext())
    for _ in range(ROUNDS):
        for name, options in modes.items():
            profiled = loop(opmem.profile(**options))
            after = loop(contextlib.nullcontext())
            ratios[name].append(2 * profiled / (before + after))
            before = after
    print(f"recording, over the plain loop ({before / STEPS * 1e3:.2f} ms a step)")
    for name, values in ratios.items():
        low, median, high = statistics.quantiles(values)
        print(f"  {name:<28} {median:.2f}x ({low:.2f} to {high:.2f})")
    return {name: statistics.median(values) for name, values in ratios.items()}


def start_to_table(profile, steps=STEPS):
    """Seconds from the start to the printed table, seconds for the table alone, and added MB."""
    before = resident_megabytes()
    start = time.perf_counter()
    with profile(record_shapes=True, profile_memory=True) as prof:
        train(steps)
    table = seconds(lambda: table_of(prof))
    return time.perf_counter() - start, table, resident_megabytes() - before


def main():
    train(20)
    start_to_table(opmem.profile, 1)  # Builds the adapter, if this is its first use.

    print("opmem's own cost as the run grows")
    for steps in (1_000, 10_000):
        _, table, added = start_to_table(opmem.profile, steps)
        print(f"  {steps:>6} steps: {added:.0f} MB added, table in {table * 1e3:.1f} ms")
    ratios = recording_ratios()

    print(f"start to printed table, {STEPS} steps")
    speedups = []
    for _ in range(3):
        ours, our_table, _ = start_to_table(opmem.profile)
        plain = seconds(lambda: train(STEPS))
        theirs, their_table, added = start_to_table(torch.profiler.profile)
        speedups.append(theirs / ours)
        print(
            f"  opmem {ours:.2f} s, torch.profiler {theirs:.1f} s (+{added:.0f} MB): "
            f"{theirs / ours:.0f}x faster, where no profiler at all is {theirs / plain:.0f}x; "
            f"the table alone {their_table / our_table:.0f}x"
        )

    met = statistics.median(speedups) >= 40 and ratios["shapes"] <= 1.6
    print("targets (40x to the table, 1.6x with shapes):", "met" if met else "MISSED")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
