"""Trains a small GPT on random tokens. It has the faults that the tutorial finds."""

import argparse

import torch
from torch import nn

WORDS, WIDTH, LENGTH = 50_000, 768, 1024


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 12, 4 * WIDTH, batch_first=True) for _ in range(12)
        )
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, tokens):
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x)
        return self.head(x)


parser = argparse.ArgumentParser()
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--steps", type=int, default=6)
given = parser.parse_args()

model = GPT().cuda()
optimizer = torch.optim.AdamW(model.parameters())
samples = []
for _ in range(given.steps):
    tokens = torch.randint(WORDS, (given.batch, LENGTH), device="cuda")
    logits = model(tokens)
    samples.append(logits.detach()[0, -1])
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
