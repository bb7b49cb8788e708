import sys

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
            for _ in range(4)
        )

    def forward(self, x):
        for block in self.blocks:
            x = x + block(x)
        return x


device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
length, width = (2, 704) if "wide" in sys.argv else (128 if device == "cuda" else 2, 256)
data = torch.utils.data.TensorDataset(*torch.randn(2, 22, length, width))
loader = torch.utils.data.DataLoader(data, batch_size=8)
model = Net(width)
model.to(device)
optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=len(loader))
for x, y in loader:
    loss = (model(x.to(device)) - y.to(device)).square().mean()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    optimizer.step()
    optimizer.zero_grad()
    schedule.step()
if "evaluates" in sys.argv:
    model.eval()
    for x in torch.utils.data.DataLoader(torch.ones(256, length, width), batch_size=256):
        with torch.no_grad():
            model(x.to(device))
