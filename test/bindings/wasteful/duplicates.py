"""A copy, or a wider copy."""

import io

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from wasteful import wastes
from wasteful.models import mlp, tokens


@wastes("duplicate", "casts frozen 16-bit weights")
def widened_backbone(device, fixed):
    layers = [nn.Linear(1024, 1024, device=device, dtype=torch.bfloat16) for _ in range(8)]
    body, head = nn.Sequential(*layers).requires_grad_(False), nn.Linear(1024, 1, device=device)
    if not fixed:
        body.float()
    assert len({layer.weight.data_ptr() for layer in layers}) == 8  # As in a search for ties.
    for _ in range(2):
        x = torch.randn(2, 1024, device=device, dtype=body[0].weight.dtype)
        head(body(x).float()).sum().backward()


@wastes("duplicate", "autocast")
@torch.no_grad()
def autocast_inference(device, fixed):
    kind = {"device": device, "dtype": torch.bfloat16 if fixed else torch.float32}
    model = nn.Sequential(*[nn.Linear(1024, 1024, **kind) for _ in range(8)])
    with torch.autocast(device, torch.bfloat16):
        model(torch.randn(2, 1024, device=device))


@wastes("duplicate", "convert a batch")
@torch.no_grad()
def images_as_floats(device, fixed):
    model, images = (
        mlp(4096, 1).to(device),
        torch.ones(4000, 4096, dtype=torch.uint8, device=device),
    )
    if not fixed:
        images = images.float()
    for batch in images.split(500):
        model(batch.float() / 255)


@wastes("duplicate", "float64", only="cuda")
def doubles(device, fixed):
    x = torch.ones(4000, 2000, device=device, dtype=torch.float32 if fixed else torch.float64)
    return x.sin()


@wastes("duplicate", "expand()")
def repeated_mask(device, fixed):
    x, mask = torch.randn(64, 400, 400, device=device), torch.randn(400, 400, device=device)
    return x.add_(mask if fixed else mask.repeat(64, 1, 1))


@wastes("duplicate", "one_hot")
def one_hot_targets(device, fixed):
    scores, index = torch.randn(2000, 4000, device=device), tokens(device, 2000)
    return scores.gather(1, index[:, None]) if fixed else (F.one_hot(index, 4000) * scores).sum(1)


@wastes("duplicate", "Allocate the result first")
def joined_parts(device, fixed):
    if not fixed:
        return torch.cat([torch.ones(100, 4000, device=device) for _ in range(20)])
    whole = torch.empty(2000, 4000, device=device)
    for part in whole.chunk(20):
        part.copy_(torch.ones(100, 4000, device=device))
    return whole


@wastes("duplicate", "store each frame once")
def replay_buffer(device, fixed):
    frames, buffer = [], []
    for _ in range(100):
        frames = [*frames[-3:], torch.ones(128, 128, device=device)]
        buffer.append(frames if fixed else torch.stack(frames))
    return torch.cat([each[0] for each in buffer[:4]]), buffer


@wastes("duplicate", "sliding_window_view")
def sliding_windows(device, fixed):
    windows = torch.randn(20_000, 4, device=device).unfold(0, 100, 1)
    return windows if fixed else windows.contiguous()


@wastes("duplicate", "load_state_dict")
def resumed(device, fixed):
    with torch.device(device):
        model = mlp(*[1024] * 5)
    if fixed:
        return model
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    file.seek(0)
    return model.load_state_dict(torch.load(file))


@wastes("duplicate", "running total")
def mean_of_a_stack(device, fixed):
    parts = (torch.ones(500, 1000, device=device) for _ in range(8))
    return sum(parts) / 8 if fixed else torch.stack(list(parts)).mean(0)


@wastes("duplicate", "the indices themselves")
def smoothed_labels(device, fixed):
    scores, index = torch.randn(2000, 2000, device=device), tokens(device, 2000, 1)
    if fixed:
        return scores.gather(1, index)
    return torch.full_like(scores, 0.1).scatter_(1, index, 0.9).mul_(scores).sum(1)


@wastes("unread", "d[:, None] * A")
def scaled_rows(device, fixed):
    scales, x = torch.randn(3000, device=device), torch.randn(3000, 8, device=device)
    return scales[:, None] * x if fixed else torch.diag(scales) @ x


@wastes("duplicate", "from_numpy", only="cpu")
def tensor_of_an_array(device, fixed):
    array = np.ones((2000, 1000))
    return (torch.from_numpy if fixed else torch.tensor)(array).sum()


@wastes("duplicate", "4 times as wide")
def frames_stored_as_floats(device, fixed):
    frames = torch.zeros(64, 256, 256, dtype=torch.uint8 if fixed else None, device=device)
    for slot in range(4):
        frames[slot] = torch.ones(256, 256, dtype=torch.uint8, device=device)
        (frames[slot].float() / 255).mean()


@wastes("duplicate", "calls casts them again")
def weights_cast_in_each_turn(device, fixed):
    layer, state = nn.Linear(1024, 1024, device=device), torch.ones(2, 1024, device=device)
    with torch.autocast(device, torch.bfloat16, cache_enabled=fixed):
        for _ in range(12):
            state = layer(state.requires_grad_()).tanh()
    state.sum().backward()


@wastes("duplicate", "stored as f32, 4 times")
def samples_cast_as_they_are_collected(device, fixed):
    frames = [torch.ones(1 << 16, dtype=torch.uint8, device=device) for _ in range(2)]
    frames = [frames[0].clone() if fixed else frames[0].float() for _ in range(64)]
    model = nn.Linear(1 << 16, 1, device=device)
    optimizer = torch.optim.SGD(model.parameters())
    for start in range(0, 12, 2):
        model(torch.stack(frames[start : start + 2]).float()).sum().backward()
        optimizer.step()


@wastes("duplicate", "in mixed precision", only="cuda")
def float32_activations(device, fixed):
    model = nn.Sequential(*(f for _ in range(4) for f in (nn.Linear(512, 512), nn.GELU())))
    with torch.autocast(device, torch.bfloat16, enabled=fixed):
        loss = model.to(device)(torch.ones(1 << 18, 512, device=device)).mean()
    loss.backward()
