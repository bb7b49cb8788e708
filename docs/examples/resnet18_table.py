"""The per-op memory table of resnet18's forward pass."""

import opmem
import torch
import torchvision

model = torchvision.models.resnet18()
x = torch.randn(5, 3, 224, 224)

with opmem.profile(profile_memory=True, record_shapes=True) as prof:
    model(x)
print(prof.key_averages(group_by_input_shape=True).table(sort_by="cpu_memory_usage", row_limit=15))
