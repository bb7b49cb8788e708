"""Trains a ResNet-50 as torchvision's recipe does. Usage: vision.py BATCH"""

import sys

import torch
import torchvision
from torch.utils.data import DataLoader

torch.backends.cudnn.benchmark = True
images = torchvision.datasets.FakeData(100_000, transform=torchvision.transforms.ToTensor())
loader = DataLoader(images, int(sys.argv[1]), shuffle=True, num_workers=1, pin_memory=True)
model = torchvision.models.resnet50().cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 30)
scaler = torch.amp.GradScaler()
for _ in range(90):
    for image, target in loader:
        with torch.autocast("cuda"):
            loss = torch.nn.functional.cross_entropy(model(image.cuda()), target.cuda())
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        print(loss.item())
    schedule.step()
    torch.save(model.state_dict(), "checkpoint.pth")
