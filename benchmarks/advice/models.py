"""Small models of four families, behind the one interface that the programs use."""

import functools
import re

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

TOKENS, WIDTH, VOCABULARY = 96, 128, 2000


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        q, k, v = self.qkv(self.norms[0](x)).unflatten(2, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(self.norms[1](x))


class GPT(nn.Module):
    def __init__(self, layers=4, width=WIDTH):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(layers))
        self.head = nn.Linear(width, VOCABULARY, bias=False)

    def forward(self, tokens, with_head=True):
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x)
        return self.head(x) if with_head else x


class Subject:
    """A model, its data and its loss."""

    width = WIDTH

    def __init__(self, device):
        torch.manual_seed(0)
        self.device = device
        self.model = self.build().to(device)

    def batch(self, size):
        tokens = torch.randint(VOCABULARY, (size, TOKENS), device=self.device)
        return tokens, tokens.roll(-1, 1)

    def logits(self, x):
        return self.model(x)

    def loss(self, x, y):
        return functional.cross_entropy(self.logits(x).flatten(0, -2), y.flatten())

    def chunked_loss(self, x, y, chunks):
        def loss_of(hidden, targets):
            return functional.cross_entropy(self.head(hidden), targets, reduction="sum")

        hidden, targets = self.hidden(x).flatten(0, 1), y.flatten()
        parts = zip(hidden.chunk(chunks), targets.chunk(chunks), strict=True)
        return sum(checkpoint(loss_of, *part, use_reentrant=False) for part in parts) / len(targets)

    def checkpoint(self, pattern, count):
        wanted = re.compile(pattern.partition(".")[2].replace("*", r"\d+"))
        layers = [each for name, each in self.model.named_modules() if wanted.fullmatch(name)]
        for layer in layers[:count]:
            layer.forward = functools.partial(checkpoint, layer.forward, use_reentrant=False)


class PlainGPT(Subject):
    def build(self):
        return GPT(width=self.width)

    def layers(self):
        return self.model.blocks

    def hidden(self, x):
        return self.model(x, with_head=False)

    def head(self, hidden):
        return self.model.head(hidden)


class Transformers(Subject):
    def logits(self, x):
        return self.model(input_ids=x, use_cache=False).logits

    def loss(self, x, y):
        return self.model(input_ids=x, labels=y, use_cache=False).loss

    def hidden(self, x):
        return self.model.base_model(input_ids=x, use_cache=False).last_hidden_state

    def head(self, hidden):
        return self.model.lm_head(hidden)

    def checkpoint(self, pattern, count):
        self.model.activation_checkpointing_enable()
        for layer in self.layers()[count:] if count else ():
            layer.gradient_checkpointing = False


class Llama(Transformers):
    def build(self):
        from transformers import LlamaConfig, LlamaForCausalLM

        sizes = {"hidden_size": self.width, "intermediate_size": self.width * 43 // 16}
        return LlamaForCausalLM(
            LlamaConfig(vocab_size=VOCABULARY, num_hidden_layers=4, num_attention_heads=4, **sizes)
        )

    def layers(self):
        return self.model.model.layers


class GPT2(Transformers):
    def build(self):
        from transformers import GPT2Config, GPT2LMHeadModel

        sizes = {"n_embd": self.width, "n_layer": 4, "n_head": 4, "n_positions": TOKENS}
        return GPT2LMHeadModel(
            GPT2Config(vocab_size=VOCABULARY, bos_token_id=0, eos_token_id=0, **sizes)
        )

    def layers(self):
        return self.model.transformer.h


class Vision(Subject):
    def batch(self, size):
        images = torch.randn(size, 3, 64, 64, device=self.device)
        return images, torch.randint(10, (size,), device=self.device)


class ResNet(Vision):
    def build(self):
        from torchvision.models.resnet import Bottleneck, ResNet

        model = ResNet(Bottleneck, [3, 3, 1, 1], num_classes=10, width_per_group=32)
        model.layer3 = model.layer4 = nn.Identity()  # They are nearly all weights.
        model.fc = nn.Linear(512, 10)
        return model

    def layers(self):
        return [*self.model.layer1, *self.model.layer2]


class ViT(Vision):
    def build(self):
        from torchvision.models import VisionTransformer

        return VisionTransformer(64, 8, 4, 4, self.width, 4 * self.width, num_classes=10)

    def layers(self):
        return self.model.encoder.layers


def widened(subject):
    """Its weights outweigh the 32 MB of cuBLAS's workspace, so an update can be the peak."""
    return type(f"{subject.__name__}, wide", (subject,), {"width": 4 * WIDTH})
