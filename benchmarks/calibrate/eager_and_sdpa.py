"""The training tables in transformers' manual, which compare eager attention with SDPA.

That is forward and backward in float16 with no optimizer, while the last step's logits, keys and
values are still alive. The layers keep the tensors that they kept when each table was made: OPT's
in transformers 4.45, and GPT-NeoX's in 4.42.
"""

import torch
from fine_tune import rotated
from torch import nn
from torch.nn import functional

LAYERS, WIDTH, HEADS, POSITIONS = 24, 1024, 16, 2048
HEAD = WIDTH // HEADS
LOWEST = torch.finfo(torch.half).min


def merged(heads):
    return heads.transpose(1, 2).flatten(2)


def feed_forward(activation):
    return nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), activation, nn.Linear(4 * WIDTH, WIDTH))


class OptLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.inputs = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in "qkv")
        self.output = nn.Linear(WIDTH, WIDTH)
        self.feed_forward = feed_forward(nn.ReLU())
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in "ab")

    @staticmethod
    def attend(query, key, value, mask):
        if mask is None:
            return functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        scores = torch.max(query @ key.mT + mask, torch.tensor(LOWEST, device="cuda"))
        return scores.softmax(-1, dtype=torch.float32).half() @ value

    def forward(self, x, mask):
        query, key, value = (
            each(x).unflatten(-1, (HEADS, HEAD)).transpose(1, 2).contiguous()
            for each in self.inputs
        )
        mixed = self.output(merged(self.attend(query, key, value, mask)))
        x = self.norms[0](x + functional.dropout(mixed, 0.1))
        return self.norms[1](x + functional.dropout(self.feed_forward(x), 0.1)), (key, value)


class Opt(nn.Module):
    def __init__(self, is_eager):
        super().__init__()
        self.is_eager = is_eager
        self.embedding = nn.Embedding(50272, 512)
        self.positions = nn.Embedding(POSITIONS + 2, WIDTH)
        self.widen, self.narrow = nn.Linear(512, WIDTH, False), nn.Linear(WIDTH, 512, False)
        self.layers = nn.ModuleList(OptLayer() for _ in range(LAYERS))

    def forward(self, tokens):
        batch, length = tokens.shape
        x = self.widen(self.embedding(tokens)) + self.positions.weight[:length]
        mask, cache = x.new_zeros(batch, 1, length, length) if self.is_eager else None, []
        for layer in self.layers:
            x, keys_and_values = layer(x, mask)
            cache.append(keys_and_values)
        del mask
        return functional.linear(self.narrow(x), self.embedding.weight), cache


class PythiaLayer(nn.Module):
    """Its angles are float32, and so are its rotated queries and keys."""

    def __init__(self, is_eager):
        super().__init__()
        self.is_eager = is_eager
        self.inputs, self.output = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.feed_forward = feed_forward(nn.GELU())
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in "ab")
        self.is_past = nn.Buffer(torch.empty(POSITIONS, POSITIONS, dtype=torch.bool))
        # Not a buffer, which would be cast with the model.
        self.angles = torch.empty(2, POSITIONS, HEAD // 4, device="cuda")

    def turned(self, x):
        angles = self.angles[:, : x.shape[2]]
        return torch.cat((rotated(x[..., : HEAD // 4], *angles), x[..., HEAD // 4 :]), -1)

    def attend(self, query, key, value):
        if not self.is_eager:
            return functional.scaled_dot_product_attention(
                query.half(), key.half(), value, is_causal=True
            )
        length = key.shape[2]
        scores = torch.where(self.is_past[:length, :length], query @ key.mT, LOWEST)
        return scores.softmax(-1).half() @ value

    def forward(self, x):
        heads = self.inputs(self.norms[0](x)).unflatten(-1, (HEADS, 3 * HEAD)).transpose(1, 2)
        query, key, value = (heads[..., at : at + HEAD] for at in (0, HEAD, 2 * HEAD))
        query, key = self.turned(query), self.turned(key)
        mixed = self.output(merged(self.attend(query, key, value)))
        return self.feed_forward(self.norms[1](x)) + mixed + x, (key, value)


class Pythia(nn.Module):
    def __init__(self, is_eager):
        super().__init__()
        self.embedding = nn.Embedding(50304, WIDTH)
        self.layers = nn.ModuleList(PythiaLayer(is_eager) for _ in range(LAYERS))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 50304, False)

    def forward(self, tokens):
        x, cache = self.embedding(tokens), []
        for layer in self.layers:
            x, keys_and_values = layer(x)
            cache.append(keys_and_values)
        x = self.norm(x)
        return self.head(x), cache


def train(name, is_eager, batch, length):
    with torch.device("meta"):
        model = {"opt-350m": Opt, "pythia-410m": Pythia}[name](is_eager).half()
    model.to_empty(device="cuda")
    tokens = torch.randint(50000, (batch, length)).cuda()
    for _ in range(2):
        model.zero_grad()
        outputs = model(tokens)
        outputs[0].sum().backward()
