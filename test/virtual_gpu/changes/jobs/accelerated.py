import sys

import torch
from accelerate import Accelerator
from torch import nn

accelerator = Accelerator()
torch.manual_seed(0)
model = nn.TransformerEncoder(nn.TransformerEncoderLayer(256, 4, dropout=0, batch_first=True), 3)
optimizer = torch.optim.AdamW(model.parameters())
data = torch.utils.data.TensorDataset(*torch.randn(2, 16, 128, 256))
loader = torch.utils.data.DataLoader(data, batch_size=8)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
for x, y in loader:
    loss = (model(x) - y).square().mean()
    accelerator.backward(loss)
    optimizer.step()
    optimizer.zero_grad()
if "evaluates" in sys.argv:
    held_out = torch.utils.data.DataLoader(torch.ones(256, 128, 256), batch_size=256)
    with torch.no_grad():
        for x in accelerator.prepare(held_out):
            model(x)
