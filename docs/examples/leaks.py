"""Evaluates a model, and keeps more than it means to."""

import torch

model = torch.nn.Linear(1024, 1024)
history, total = [], 0
for _ in range(20):
    output = model(torch.ones(1024, 1024))
    history.append({"sample": output.detach()[0]})
    total += output.mean()
