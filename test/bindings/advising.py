"""Small jobs, and the advice for them."""

import opmem
import torch
from torch import nn


def advice_for(work):
    with opmem.profile(explain=True) as prof:
        work()
    return prof.advice()


def kinds_for(work):
    return {fix.kind for fix in advice_for(work)}


def blocks(*middle):
    return nn.Sequential(
        *(nn.Sequential(nn.Linear(32, 128), *middle, nn.GELU(), nn.Linear(128, 32)) for _ in "abcd")
    )


def training(model, loss_of=torch.sum):
    def train():
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        for _ in range(2):
            loss_of(model(torch.ones(512, 32))).backward()
            optimizer.step()
            optimizer.zero_grad()

    return train
