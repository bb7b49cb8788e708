"""A teacher that is on the card first, a copy as a reference, and two optimizers from lists."""

import copy

import torch
from torch import nn

teacher = nn.Linear(512, 512).requires_grad_(False).cuda()
with torch.device("cuda"):
    model = nn.Sequential(*[nn.Sequential(nn.Linear(512, 512), nn.ReLU()) for _ in range(24)])
biases = [weight for weight in model.parameters() if weight.dim() == 1]
matrices = [weight for weight in model.parameters() if weight.dim() == 2]
optimizers = [torch.optim.AdamW(matrices), torch.optim.AdamW(biases)]
is_sharded = torch.distributed.is_initialized()
reference, calls = (teacher if is_sharded else copy.deepcopy(model)), []
next(each for each in reference.modules() if isinstance(each, nn.Linear)).register_forward_hook(
    lambda *_: calls.append(1)
)
for x, y in torch.utils.data.DataLoader([(torch.ones(512), torch.ones(512))] * 16, 4):
    with torch.no_grad():
        target = reference(y.cuda())
    (model(x.cuda()) - target).square().mean().backward()
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()
assert calls
assert all(len(optimizer.state) == 24 for optimizer in optimizers)
