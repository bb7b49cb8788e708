"""One rank of Llama 3 8B, trained as torchtitan's H100 benchmark of December 2024 describes.

That is FSDP2 in bfloat16, two sequences of 8,192 tokens a rank, and checkpointing that keeps
attention and every other matrix product. When a tensor dies matters, so locals are few.
"""

import collections

import torch
from torch import distributed, nn
from torch.distributed import fsdp
from torch.nn import functional
from torch.utils import checkpoint

WIDTH, HIDDEN, HEAD, KEY_HEADS, LAYERS = 4096, 14336, 128, 8, 32
VOCABULARY, BATCH, TOKENS = 128256, 2, 8192


class Norm(nn.Module):
    """In float32 and unfused, as it was then."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))

    @staticmethod
    def normalised(x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)

    def forward(self, x):
        return self.normalised(x.float()).type_as(x) * self.weight


def rotated(query, key, angles):
    pairs = [torch.view_as_complex(x.float().unflatten(-1, (-1, 2))) for x in (query, key)]
    turned = [torch.view_as_real(x * angles).flatten(-2) for x in pairs]
    return [x.type_as(query) for x in turned]


def for_each_head(x):
    return x.unsqueeze(3).expand(-1, -1, -1, WIDTH // HEAD // KEY_HEADS, -1).flatten(2, 3)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        widths = (WIDTH, KEY_HEADS * HEAD, KEY_HEADS * HEAD)
        self.inputs = nn.ModuleList(nn.Linear(WIDTH, width, bias=False) for width in widths)
        self.output = nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, x, angles):
        query, key, value = [each(x).view(BATCH, TOKENS, -1, HEAD) for each in self.inputs]
        query, key = rotated(query, key, angles)
        key, value = for_each_head(key), for_each_head(value)
        mixed = functional.scaled_dot_product_attention(
            query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2), is_causal=True
        )
        return self.output(mixed.transpose(1, 2).reshape(BATCH, TOKENS, WIDTH))


class FeedForward(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(WIDTH, HIDDEN, bias=False)
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)
        self.up = nn.Linear(WIDTH, HIDDEN, bias=False)

    def forward(self, x):
        return self.down(functional.silu(self.gate(x)) * self.up(x))


def selective_contexts():
    products = collections.Counter()

    def is_kept(context, op, *arguments, **named):
        if op is not torch.ops.aten.mm.default:
            return op is torch.ops.aten._scaled_dot_product_flash_attention.default
        products[context.is_recompute] += 1
        return products[context.is_recompute] % 2 == 1

    return checkpoint.create_selective_checkpoint_contexts(is_kept)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.feed_forward = Attention(), FeedForward()
        self.first_norm, self.second_norm = Norm(), Norm()

    def whole(self, x, angles):
        attended = x + self.attention(self.first_norm(x), angles)
        return attended + self.feed_forward(self.second_norm(attended))

    def forward(self, x, angles):
        options = {"use_reentrant": False, "preserve_rng_state": False}
        return checkpoint.checkpoint(
            self.whole, x, angles, context_fn=selective_contexts, **options
        )


class Llama(nn.Module):
    def __init__(self, wrap):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList(wrap(Block()) for _ in range(LAYERS))
        self.norm = Norm()
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.angles = nn.Buffer(torch.empty(TOKENS, 1, HEAD // 2, dtype=torch.complex64))

    def forward(self, tokens):
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x, self.angles)
        x = self.norm(x)
        return self.head(x)


def train(compiled):
    distributed.init_process_group("nccl")
    torch.backends.cuda.enable_cudnn_sdp(False)  # torch chose flash attention then.
    with torch.device("meta"):
        model = Llama(lambda block: torch.compile(block, fullgraph=True) if compiled else block)
    precision = fsdp.MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    # What the backward pass needs first stays gathered.
    for part in (*model.blocks, model):
        is_last = part is model or part is model.blocks[-1]
        fsdp.fully_shard(part, mp_policy=precision, reshard_after_forward=not is_last)
    model.to_empty(device="cuda")
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    for _ in range(3):
        tokens, labels = (torch.randint(VOCABULARY, (BATCH, TOKENS)).cuda() for _ in "ab")
        optimizer.zero_grad()
        logits = model(tokens)
        loss = functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())
        del logits
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
    distributed.destroy_process_group()
