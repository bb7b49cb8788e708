"""How often the cause "fragmentation" is claimed falsely, and how often it is missed.

Each run is a random job, sized to end near the card's limit. If it runs out of memory, it runs
again with expandable_segments, through the batch that failed. A claim is false if that fails too.
`fragmentation.py RUNS FIRST_SEED CARD` takes other jobs.
"""

import collections
import contextlib
import gc
import os
import random
import sys

import opmem
import torch
from torch import nn

BATCHES = 8


class Block(nn.Module):
    """With `attends`, a part of its memory grows with the square of the length."""

    def __init__(self, width, hidden, attends):
        super().__init__()
        self.attends = attends
        self.up, self.down = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def forward(self, x):
        if self.attends:
            x = x + (x @ x.mT).softmax(-1) @ x
        return x + self.down(nn.functional.gelu(self.up(x)))


class Job:
    def __init__(self, seed):
        draw = random.Random(seed)
        self.width = draw.choice([256, 1024, 2048])
        self.hidden = self.width * draw.choice([2, 3, 4])
        self.layers = draw.choice([2, 3, 5, 12])
        self.attends = draw.random() < 0.4
        self.classes = draw.choice([1000, 8000, 30000])
        self.batch = draw.choice([4, 16, 64])
        self.trains = draw.random() < 0.75
        self.rounds = draw.choice([1, 1, 2])
        self.keeps_logits = draw.random() < 0.3
        self.fullness = draw.uniform(0.85, 1.2)
        shortest = draw.choice([0.3, 0.6, 0.85, 1])
        self.shares = [draw.uniform(shortest, 1) for _ in range(BATCHES)]

    def run(self, room, batches=BATCHES):
        """How many batches finish."""
        self.finished = 0
        with contextlib.suppress(torch.OutOfMemoryError):
            self.train(self.longest(room), batches)
        gc.collect()
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()
        return self.finished

    def train(self, longest, batches):
        with torch.device("cuda"):
            blocks = [Block(self.width, self.hidden, self.attends) for _ in range(self.layers)]
            model = nn.Sequential(*blocks, nn.Linear(self.width, self.classes))
        optimizer = torch.optim.AdamW(model.parameters())
        for share in self.shares[:batches]:
            shape = (self.batch, max(int(longest * share), 1), self.width)
            with torch.set_grad_enabled(self.trains):
                logits = model(torch.empty(shape, device="cuda"))
                loss = logits.log_softmax(-1).mean()
            if not self.keeps_logits:
                del logits
            if not self.trains:
                opmem.step()
            else:
                loss.backward()
                if (self.finished + 1) % self.rounds == 0:
                    optimizer.step()
                    optimizer.zero_grad()
            self.finished += 1

    def longest(self, room):
        """The length at which the tensors take about `fullness` of the room."""
        weights = self.layers * 2 * self.width * self.hidden + self.width * self.classes
        fixed = weights * ((3 + (self.rounds > 1)) if self.trains else 1)
        layers = self.layers if self.trains else 1
        linear = layers * (2 * self.hidden + (1 + self.attends) * self.width)
        linear += (2 + self.trains + self.keeps_logits / 2) * self.classes
        square = (layers + 1 + self.trains) * self.attends
        floats = max(room * self.fullness / 4 - fixed, 0) / self.batch
        return int(2 * floats / (linear + (linear**2 + 4 * square * floats) ** 0.5))


def expand(is_on):
    torch.cuda.memory._set_allocator_settings(f"expandable_segments:{is_on}")


def study(seeds, **options):
    """Counts the jobs that run out of memory by (claimed, mended)."""
    counts = collections.Counter()
    room = torch.cuda.mem_get_info()[0]
    gc.freeze()
    for seed in seeds:
        job = Job(seed)
        with opmem.profile(**options) as prof:
            finished = job.run(room)
        if finished == BATCHES:
            continue
        expand(True)
        mended = job.run(room, finished + 1) > finished
        expand(False)
        counts[prof.out_of_memory()[-1].fragmentation, mended] += 1
    gc.unfreeze()
    return counts


def main(runs=250, first=1000):
    counts = study(range(first, first + runs))
    print(f"{counts.total()} of {runs} jobs ran out of memory")
    print(f"  false claims  {counts[True, False]}  target 0")
    print(f"  named         {counts[True, True]} of {counts[True, True] + counts[False, True]}")
    sys.exit(counts[True, False] > 0)


if __name__ == "__main__":
    if "OPMEM_VIRTUAL_GPU" not in os.environ:
        card = sys.argv[3] if len(sys.argv) > 3 else "t4"
        # Without that variable, `opmem run` starts no profile of its own in the process.
        launcher = ["-m", "opmem", "run", "--virtual-gpu", card, "--", "env", "-uOPMEM_RUN_DIR"]
        os.execv(sys.executable, [sys.executable, *launcher, sys.executable, *sys.argv])
    main(*map(int, sys.argv[1:3]))
