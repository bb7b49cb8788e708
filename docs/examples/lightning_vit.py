"""Trains a ViT-B/16 with Lightning, on every card that there is."""

import lightning
import torch
import torchvision
from torch.nn import functional
from torch.utils.data import DataLoader


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torchvision.models.vit_b_16()

    def training_step(self, batch):
        return functional.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("loss", self.training_step(batch), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


images = torchvision.datasets.FakeData(10_000, transform=torchvision.transforms.ToTensor())
trainer = lightning.Trainer(
    max_epochs=10, precision="bf16-mixed", accumulate_grad_batches=2, logger=False
)
trainer.fit(Classifier(), DataLoader(images, 32), DataLoader(images, 32))
