"""The fine-tunes of fms-acceleration's benchmark, without its libraries.

That is Trainer in pure bfloat16 with AdamW, flash attention, reentrant checkpointing, and FSDP1 on
two ranks. The layers keep the tensors that those of transformers 4.45 to 4.48 and peft 0.13 keep,
for as long, so take care when naming an intermediate result.
"""

import dataclasses
import functools

import torch
from torch import distributed, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


@dataclasses.dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    hidden: int
    heads: int
    key_heads: int
    vocabulary: int
    tokens: int = 4096
    experts: int = 0


def linear(inputs, outputs, bias=False):
    return nn.Linear(inputs, outputs, bias=bias, dtype=torch.bfloat16)


def embedding(rows, width):
    return nn.Embedding(rows, width, dtype=torch.bfloat16)


def attend(query, key, value):
    mixed = functional.scaled_dot_product_attention(
        query, key, value, is_causal=True, enable_gqa=True
    )
    return mixed.transpose(1, 2).flatten(2)


def next_token_loss(logits, tokens):
    return functional.cross_entropy(
        logits[:, :-1].contiguous().flatten(0, 1), tokens[:, 1:].flatten()
    )


def rotated(x, cos, sin):
    half = x.shape[-1] // 2
    return x * cos + torch.cat((-x[..., half:], x[..., :half]), -1) * sin


class Lora(nn.Module):
    """Of rank 16, in float32."""

    def __init__(self, frozen):
        super().__init__()
        self.frozen = frozen
        self.down = nn.Linear(frozen.in_features, 16, bias=False)
        self.up = nn.Linear(16, frozen.out_features, bias=False)

    def forward(self, x):
        y = self.frozen(x)
        x = x.float()
        return (y + self.up(self.down(functional.dropout(x, 0.1))) * 1.0).bfloat16()


class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width, dtype=torch.bfloat16))

    def forward(self, x):
        x = x.float()
        x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)
        return self.weight * x.bfloat16()


class Attention(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.head = shape.width // shape.heads
        keys = shape.key_heads * self.head
        widths = (shape.width, keys, keys, shape.width)
        self.maps = nn.ModuleList(linear(shape.width, each) for each in widths)

    def forward(self, x, angles):
        *inputs, output = self.maps
        query, key, value = (f(x).unflatten(-1, (-1, self.head)).transpose(1, 2) for f in inputs)
        query, key = rotated(query, *angles), rotated(key, *angles)
        return output(attend(query, key, value))


class FeedForward(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.gate, self.up = (linear(shape.width, shape.hidden) for _ in "ab")
        self.down = linear(shape.hidden, shape.width)

    def forward(self, x):
        return self.down(functional.silu(self.gate(x)) * self.up(x))


class Experts(nn.Module):
    """Each token goes to two."""

    def __init__(self, shape):
        super().__init__()
        self.router = linear(shape.width, shape.experts)
        self.experts = nn.ModuleList(FeedForward(shape) for _ in range(shape.experts))

    def forward(self, x):
        rows = x.flatten(0, 1)
        shares, chosen = self.router(rows).softmax(-1, dtype=torch.float32).topk(2)
        shares = (shares / shares.sum(-1, keepdim=True)).bfloat16()
        total = torch.zeros_like(rows)
        for number, expert in enumerate(self.experts):
            token, place = torch.where(chosen == number)
            total.index_add_(0, token, expert(rows[token]) * shares[token, place, None])
        return total.view_as(x)


class LlamaLayer(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.first_norm, self.second_norm = Norm(shape.width), Norm(shape.width)
        self.attention = Attention(shape)
        self.feed_forward = (Experts if shape.experts else FeedForward)(shape)

    def forward(self, x, angles):
        x = x + self.attention(self.first_norm(x), angles)
        return x + self.feed_forward(self.second_norm(x))


class Llama(nn.Module):
    """Also Mistral and Mixtral. The loss is transformers 4.48's, beside the logits in bfloat16."""

    def __init__(self, shape):
        super().__init__()
        self.shape = shape
        self.embedding = embedding(shape.vocabulary, shape.width)
        self.layers = nn.ModuleList(LlamaLayer(shape) for _ in range(shape.layers))
        self.norm = Norm(shape.width)
        self.head = linear(shape.width, shape.vocabulary)

    def features(self, tokens):
        x = self.embedding(tokens).requires_grad_()
        angles = tuple(x.new_ones(x.shape[1], x.shape[2] // self.shape.heads) for _ in "ab")
        for layer in self.layers:
            x = checkpoint(layer, x, angles, use_reentrant=True)
        return self.norm(x)

    def forward(self, tokens):
        x = self.features(tokens)
        logits = self.head(x)
        return next_token_loss(logits.float(), tokens)


class Granite(Llama):
    """The head is the embedding. The loss is transformers 4.45's, with only float32 logits."""

    def __init__(self, shape):
        super().__init__(shape)
        del self.head

    def forward(self, tokens):
        x = self.features(tokens)
        logits = (functional.linear(x, self.embedding.weight) / 9).float()
        return next_token_loss(logits, tokens)


class BigCodeLayer(nn.Module):
    def __init__(self, shape):
        super().__init__()
        width, self.head = shape.width, shape.width // shape.heads
        self.norms = nn.ModuleList(nn.LayerNorm(width, dtype=torch.bfloat16) for _ in "ab")
        self.inputs = linear(width, width + 2 * self.head, bias=True)
        self.output = linear(width, width, bias=True)
        self.feed_forward = nn.Sequential(
            linear(width, shape.hidden, bias=True),
            nn.GELU("tanh"),
            linear(shape.hidden, width, bias=True),
            nn.Dropout(0.1),
        )

    def forward(self, x):
        heads = self.inputs(self.norms[0](x)).unflatten(-1, (-1, self.head)).transpose(1, 2)
        mixed = attend(heads[:, :-2], heads[:, -2:-1], heads[:, -1:])
        x = x + functional.dropout(self.output(mixed), 0.1)
        return x + self.feed_forward(self.norms[1](x)), heads[:, -2:]


class BigCode(nn.Module):
    """It keeps its cache of keys and values under checkpointing too, and its loss is bfloat16."""

    def __init__(self, shape):
        super().__init__()
        self.embedding = embedding(shape.vocabulary, shape.width)
        self.positions = embedding(shape.tokens, shape.width)
        self.layers = nn.ModuleList(BigCodeLayer(shape) for _ in range(shape.layers))
        self.norm = nn.LayerNorm(shape.width, dtype=torch.bfloat16)

    def forward(self, tokens):
        x, cache = functional.dropout(self.embedding(tokens) + self.positions.weight, 0.1), []
        for layer in self.layers:
            x, keys_and_values = checkpoint(layer, x, use_reentrant=True)
            cache.append(keys_and_values)
        x = self.norm(x)
        return next_token_loss(functional.linear(x, self.embedding.weight), tokens)


MODELS = {
    "santacoder": (BigCode, Shape(24, 2048, 8192, 16, 1, 49280, tokens=2048)),
    "powerlm-3b": (Granite, Shape(40, 2304, 9216, 36, 36, 49152)),
    "mistral-7b": (Llama, Shape(32, 4096, 14336, 32, 8, 32000)),
    "mixtral-8x7b": (Llama, Shape(32, 4096, 14336, 32, 8, 32000, experts=8)),
    "llama-2-70b": (Llama, Shape(80, 8192, 28672, 64, 8, 32000)),
}


def add_lora(model):
    model.requires_grad_(False)
    for layer in model.layers:
        layer.attention.maps = nn.ModuleList(map(Lora, layer.attention.maps))


def sharded(model):
    """Each layer is a unit, and so is each matrix of an adapter."""
    from torch.distributed import fsdp

    adapters = [each for each in model.modules() if isinstance(each, Lora)]
    units = {*model.layers, *(each.down for each in adapters), *(each.up for each in adapters)}
    distributed.init_process_group("nccl")
    return fsdp.FullyShardedDataParallel(
        model,
        auto_wrap_policy=fsdp.wrap.CustomPolicy(units.__contains__),
        param_init_fn=functools.partial(nn.Module.to_empty, device="cuda", recurse=False),
        device_id=0,
        use_orig_params=True,
    )


def train(name, method, batch, is_sharded):
    torch.backends.cuda.enable_cudnn_sdp(False)
    kind, shape = MODELS[name]
    with torch.device("meta"):
        model = kind(shape)
        if method == "lora":
            add_lora(model)
    model = sharded(model) if is_sharded else model.to_empty(device="cuda")
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad])
    for _ in range(2):
        model(torch.randint(shape.vocabulary, (batch, shape.tokens)).cuda()).backward()
        optimizer.step()
        model.zero_grad()
    if is_sharded:
        distributed.destroy_process_group()
