import sys

import lightning
import torch
from torch import nn


class Net(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        blocks = (
            nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256)) for _ in range(4)
        )
        self.blocks = nn.Sequential(*blocks)

    def forward(self, x):
        return self.blocks(x)

    def training_step(self, batch):
        return (self(batch) - batch).square().mean()

    def validation_step(self, batch):
        self.log("loss", self(batch).mean())

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


torch.manual_seed(0)
data = torch.randn(16, 128 if torch.cuda.is_available() else 2, 256)
loader = torch.utils.data.DataLoader(data, batch_size=8)
model = Net()
trainer = lightning.Trainer(max_epochs=1, logger=False, enable_progress_bar=False)
held_out = torch.utils.data.DataLoader(data[:2])
if "evaluates" in sys.argv:
    held_out = torch.utils.data.DataLoader(data.repeat(16, 1, 1), batch_size=256)
trainer.fit(model, loader, held_out)
