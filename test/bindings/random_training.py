"""Small training programs, drawn from a grammar, that can follow a fix to the letter."""

import contextlib
import functools
import random
import re

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

WIDTH, CLASSES = 16, 192


def heads(h):
    return h.unflatten(2, (2, -1)).transpose(1, 2)


def attend(layer, h):
    return (
        F.scaled_dot_product_attention(*[heads(h)] * 3, is_causal=True).transpose(1, 2).flatten(2)
    )


def attend_by_hand(layer, h):
    future = torch.ones(h.shape[1], h.shape[1], dtype=torch.bool).triu(1)
    return (h @ h.mT).masked_fill(future, -1e9).softmax(-1) @ h


def track_mean(layer, h):
    layer.mean.lerp_(h.detach().mean((0, 1)), 0.5)
    return h * layer.mean.clone()


def replace_scale(layer, h):
    layer.scale = layer.scale * 0.5 + 1
    return h * layer.scale


def write_first_token(layer, h):
    h = h.clone()
    h[:, 0] = h[:, -1] * 2
    return h


class Doubled(torch.autograd.Function):
    """Its backward, which no forward op shows, centres the gradient over the batch."""

    @staticmethod
    def forward(ctx, h):
        return h * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient - gradient.mean(0)


# Each takes a Layer and its activations, which are [batch, tokens, WIDTH].
PLAIN_LAYERS = {
    "gelu": lambda layer, h: F.gelu(h),
    "layer_norm": lambda layer, h: F.layer_norm(h, (WIDTH,)),
    "rms_by_hand": lambda layer, h: h * (h.pow(2).mean(-1, keepdim=True) + 0.1).rsqrt(),
    "attention": attend,
    "attention_by_hand": attend_by_hand,
    "einsum": lambda layer, h: torch.einsum(
        "bij,bjd->bid", torch.einsum("bid,bjd->bij", h, h).tanh(), h
    ),
    "convolution": lambda layer, h: layer.convolution(h.mT).mT,
    "tokens_first": lambda layer, h: h.transpose(0, 1).contiguous().softmax(0).transpose(0, 1),
    "flat": lambda layer, h: h.reshape(-1, WIDTH).softmax(1).view_as(h),
    "positions": lambda layer, h: h + torch.arange(h.shape[1])[:, None].sin(),
    "shift_tokens": lambda layer, h: h + h.roll(1, 1),
    "write_first_token": write_first_token,
    "no_dropout": lambda layer, h: F.dropout(h, 0.5, training=False),
}
OTHER_LAYERS = {
    "batch_norm": lambda layer, h: layer.batch_norm(h.mT).mT,
    "centre": lambda layer, h: h - h.mean(0),
    "centre_all": lambda layer, h: h / h.std().detach(),
    "centre_by_python": lambda layer, h: h / h.abs().max().item(),
    "centre_by_list": lambda layer, h: h / max(h[:, 0, 0].abs().tolist()),
    "softmax_of_samples": lambda layer, h: h.softmax(0),
    "softmax_of_flat": lambda layer, h: h.reshape(-1, WIDTH).softmax(0).view_as(h),
    "attention_of_samples": lambda layer, h: attend(layer, h.transpose(0, 1)).transpose(0, 1),
    "shift_samples": lambda layer, h: h + h.roll(1, 0),
    "flip_samples": lambda layer, h: h * h[torch.arange(len(h)).flip(0)],
    "first_sample": lambda layer, h: h * h[0],
    "sample_positions": lambda layer, h: h + torch.arange(len(h))[:, None, None],
    "fourier": lambda layer, h: torch.fft.fftn(h).real / 8,
    "function": lambda layer, h: Doubled.apply(h),
    "dropout": lambda layer, h: F.dropout(h, 0.5),
    "noise": lambda layer, h: h * torch.rand(WIDTH),
    "own_generator": lambda layer, h: h * torch.rand(WIDTH, generator=layer.generator),
    "python_random": lambda layer, h: h * random.uniform(1, 2),
    "own_python_random": lambda layer, h: h * torch.tensor(layer.random.uniform(1, 2)),
    "numpy_random": lambda layer, h: h * torch.from_numpy(np.random.rand(WIDTH)),
    "spectral_norm": lambda layer, h: layer.spectral(h),
    "track_mean": track_mean,
    "replace_scale": replace_scale,
}


def entropy(logits, y, **options):
    return F.cross_entropy(logits.flatten(0, 1), y.flatten(), **options)


def per_token(logits, y):
    return entropy(logits, y, reduction="none").view_as(y)


def contrast(pair):
    def loss(logits, y):
        scores = pair(logits[:, 0], logits[:, 1])
        return F.cross_entropy(scores, torch.arange(len(scores)))

    return loss


def cox(logits, y):
    risk = logits[:, 0, 0] * 10
    return (risk.logcumsumexp(0) - risk).mean()


# Each takes logits of [batch, tokens, CLASSES], and their targets.
MEAN_LOSSES = {
    "entropy": entropy,
    "shifted": lambda logits, y: entropy(logits, F.pad(y, (0, 1), value=-100)[:, 1:]),
    "smoothed": functools.partial(entropy, label_smoothing=0.5),
    "squares": lambda logits, y: F.mse_loss(logits[..., 0], y.double()),
    "sum_of_tokens": lambda logits, y: per_token(logits, y).sum(1).mean(),
    "two_terms": lambda logits, y: entropy(logits, y) + 0.3 * logits.square().mean(),
    "gathered": lambda logits, y: -logits.log_softmax(-1).gather(2, y[..., None]).mean(),
    "last_token": lambda logits, y: logits[torch.arange(len(y)), y[:, 0] % 2].exp().mean(),
}
OTHER_LOSSES = {
    "sum": functools.partial(entropy, reduction="sum"),
    "ignored": lambda logits, y: entropy(logits, y.masked_fill(y > y[:, :1], -100)),
    "weighted": lambda logits, y: entropy(
        logits, y, weight=torch.arange(1.0, CLASSES + 1).double()
    ),
    "masked": lambda logits, y: (per_token(logits, y) * (y > 99)).sum() / ((y > 99).sum() + 1),
    "selected": lambda logits, y: per_token(logits, y)[y >= y[:, :1]].mean(),
    "root": lambda logits, y: logits.square().mean().sqrt(),
    "product": lambda logits, y: logits.square().mean() * logits.exp().mean(),
    "worst": lambda logits, y: per_token(logits, y).max(),
    "times_size": lambda logits, y: entropy(logits, y) * len(y),
    "centred_targets": lambda logits, y: F.mse_loss(logits[..., 0], y - y.double().mean()),
    "contrast": contrast(lambda a, b: a @ b.T),
    "contrast_by_einsum": contrast(lambda a, b: torch.einsum("id,jd->ij", a, b)),
    "contrast_by_distance": contrast(torch.cdist),
    "contrast_by_cosine": contrast(lambda a, b: F.cosine_similarity(a[:, None], b[None], dim=-1)),
    "cox": cox,
}
LAYERS = PLAIN_LAYERS | OTHER_LAYERS
LOSSES = MEAN_LOSSES | OTHER_LOSSES

# What else the program holds. In `make`, "DROP" is where a fix would let go of `spare`, and
# "VIEW" is what it would clone. With `is_long`, the branches run that a profile did not see.
LATER_USES = {
    "none": "pass",
    "deleted": "if step == 1: spare = None",
    "shape": "outputs.append(torch.tensor(len(spare)))",
    "rare_branch": "if is_long: outputs.append(spare.sum())",
    "comprehension": "if is_long: outputs += [spare[i].sum() for i in range(2)]",
    "closure": "if is_long: outputs.append(total_of_spare())",
}
SOURCE = """
def run(program, is_long, outputs):
    spare = torch.ones(1 << 14, 4)
    outputs.append(spare.mean())
    {drop}
    {closure}
    for step in range(2):
        base = torch.zeros(64, 256)
        outputs.append(base[0]{clone})
        {write}
        with {grad_mode}:
            extra = program.side_loss()
        if is_long: extra.backward()
        program.step()
        {later_use}
"""


class Layer(nn.Module):
    def __init__(self, middles):
        super().__init__()
        self.middles = [LAYERS[name] for name in middles]
        self.up, self.down = nn.Linear(WIDTH, 8 * WIDTH), nn.Linear(8 * WIDTH, WIDTH)
        self.convolution = nn.Conv1d(WIDTH, WIDTH, 3, padding=1)
        self.batch_norm = nn.BatchNorm1d(WIDTH)
        self.spectral = nn.utils.parametrizations.spectral_norm(nn.Linear(WIDTH, WIDTH))
        self.generator, self.random = torch.Generator().manual_seed(0), random.Random(0)
        self.register_buffer("mean", torch.ones(WIDTH))
        self.scale = torch.ones(WIDTH)

    def forward(self, x):
        h = self.down(self.up(x).tanh())
        for middle in self.middles:
            h = middle(self, h)
        return x + h


class Model(nn.Module):
    def __init__(self, middles):
        super().__init__()
        self.layers = nn.Sequential(*(Layer(middles) for _ in range(3)))
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, x, with_head=True):
        return self.head(self.layers(x)) if with_head else self.layers(x)


class Program:
    """Two steps, in double precision so that rounding hides no change."""

    def __init__(self, seed, middles=None, loss=None):
        draw = random.Random(seed)
        pools = [PLAIN_LAYERS, draw.choice([PLAIN_LAYERS, LAYERS])]
        self.middles = middles or [draw.choice(list(pool)) for pool in pools]
        draw.shuffle(self.middles)
        self.loss = loss or draw.choice(list(draw.choice([MEAN_LOSSES, LOSSES])))
        # A length or a width that equals the batch size must not be taken for it.
        self.batch, self.tokens = draw.choice([(8, 8), (8, 12), (16, 6)])
        self.has_walk = seed % 6 == 0  # Only `copy` needs one, and it takes most of the time.
        self.later_use = draw.choice(list(LATER_USES))
        self.writes_base, self.trains_extra, self.zeroes, self.has_unused = (
            draw.random() < 0.4 for _ in range(4)
        )

    def __repr__(self):
        return f"{self.middles}, {self.loss}, {self.later_use}"

    def prepare(self, fix=None):
        """Returns a function that runs the program, and gives all that it computed."""
        torch.manual_seed(0)
        random.seed(0)
        np.random.seed(0)
        self.fix = fix
        self.model, self.side = (
            Model(self.middles).double(),
            nn.Sequential(nn.Linear(8, 2048), nn.Tanh(), nn.Linear(2048, 1)).double(),
        )
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.01, weight_decay=0.1)
        self.x = torch.randn(self.batch, self.tokens, WIDTH, dtype=torch.double)
        self.y = torch.randint(CLASSES, (self.batch, self.tokens))
        self.gradients = []
        if self.follows("checkpoint"):
            for layer in self.model.layers:
                layer.forward = functools.partial(checkpoint, layer.forward, use_reentrant=False)
        drops_spare = self.follows("drop") and fix.target.endswith("program.py:3")
        source = SOURCE.format(
            drop="del spare" if drops_spare else "pass",
            closure="total_of_spare = lambda: spare.sum()" * (self.later_use == "closure"),
            clone=".clone()" * self.follows("copy"),
            write="base.add_(step + 1)" * self.writes_base,
            grad_mode="torch.no_grad()" if self.follows("no_grad") else "contextlib.nullcontext()",
            later_use=LATER_USES[self.later_use],
        )
        if not self.trains_extra:
            source = source.replace("extra.backward()", "outputs.append(extra.detach())")
        names = {"torch": torch, "contextlib": contextlib}
        exec(compile(source, "program.py", "exec"), names)
        return functools.partial(names["run"], self)

    def results(self, fix=None):
        outputs = []
        self.prepare(fix)(True, outputs)
        return [*outputs, *self.gradients, *self.model.state_dict().values()]

    def follows(self, kind):
        return self.fix is not None and self.fix.kind == kind

    def side_loss(self):
        return self.side(torch.ones(8, 8, dtype=torch.double)).mean()

    def step(self):
        size = int(self.fix.target) if self.follows("micro_batch") else self.batch
        for x, y in zip(self.x.split(size), self.y.split(size), strict=True):
            (self.loss_of(x, y) / (self.batch // size)).backward()
        if self.has_unused and not self.gradients:  # It has a gradient in the first step alone.
            self.model.layers[0].convolution.bias.grad = torch.ones(WIDTH, dtype=torch.double)
        self.gradients.append(self.model.layers[0].up.bias.grad.clone())
        self.optimizer.step()
        follows = self.follows("optimizer") and self.fix.target == "set_to_none=True"
        self.optimizer.zero_grad(set_to_none=follows or not self.zeroes)

    def loss_of(self, x, y):
        if not self.follows("chunk"):
            return LOSSES[self.loss](self.model(x), y)
        # The program's own targets go to the code that the fix gives.
        targets = self.targets_of_entropy(y)
        chunks = int(re.search(r"in (\d+) chunks", self.fix.text)[1])
        hidden = self.model(x, with_head=False).flatten(0, 1)
        total = sum(
            checkpoint(self.summed_entropy, *part, use_reentrant=False)
            for part in zip(hidden.chunk(chunks), targets.chunk(chunks), strict=True)
        )
        loss = total / (targets != -100).sum() if "and divide" in self.fix.text else total
        return loss * len(y) if self.loss == "times_size" else loss

    def summed_entropy(self, hidden, targets):
        return F.cross_entropy(self.model.head(hidden), targets, reduction="sum")

    def targets_of_entropy(self, y):
        if self.loss == "shifted":
            y = F.pad(y, (0, 1), value=-100)[:, 1:]
        return (y.masked_fill(y > y[:, :1], -100) if self.loss == "ignored" else y).flatten()
