"""A small GPT that runs out of memory under a limit, and fits once its logits are dropped.

usage: python out_of_memory.py [--limit] [--fixed] [--html FILE]
"""

import argparse
import ctypes
import resource
from pathlib import Path

import opmem
import torch
from torch import nn

VOCABULARY, WIDTH, BATCH, LENGTH = 16384, 256, 8, 256


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.Sequential(
            *(nn.TransformerEncoderLayer(WIDTH, 4, 1024, 0.0, batch_first=True) for _ in range(4))
        )
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, tokens, targets):
        logits = self.head(self.blocks(self.embedding(tokens)))
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
        return logits, loss


def train_step(model, optimizer, tokens, fixed):
    logits, loss = model(tokens, tokens)
    if fixed:
        del logits
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def limit_memory(megabytes):
    """Lets the process map only this much more, as a small machine would."""
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + (megabytes << 20), resource.RLIM_INFINITY))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--limit", action="store_true")
    parser.add_argument("--fixed", action="store_true")
    parser.add_argument("--html")
    arguments = parser.parse_args()

    ctypes.CDLL(None).mallopt(-3, 65536)  # As MALLOC_MMAP_THRESHOLD_: freed tensors are unmapped.
    torch.set_num_threads(1)
    model = GPT()
    optimizer = torch.optim.Adam(model.parameters())
    tokens = torch.randint(VOCABULARY, (BATCH, LENGTH))
    train_step(model, optimizer, tokens[:1, :8], fixed=True)  # Makes the optimizer's state.

    with opmem.profile(with_stack=True, with_modules=True, with_tensors=True) as prof:
        if arguments.limit:
            limit_memory(550)
        for _ in range(4 if arguments.html else 1):
            train_step(model, optimizer, tokens, arguments.fixed)
    print(prof.peak())
    if arguments.html:
        prof.export(arguments.html)


if __name__ == "__main__":
    main()
