"""Programs for a real card or a virtual one. Usage: programs.py NAME [ARGUMENT...]

Each prints torch's own peaks, in bytes, as one line of JSON.
"""

import json
import os
import sys

import torch
from torch import nn
from torch.nn import functional


def train(model, loss_of, optimizer, steps=3):
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of(model).backward()
        optimizer.step()


def conv3d(dtype):
    """The sizes of pytorch's issue 166643. Each result lives until the next has been made."""

    def drawn(*shape):
        return torch.randn(shape, device="cuda").to(getattr(torch, dtype))

    video, kernel, bias = drawn(1, 96, 6, 626, 626), drawn(96, 96, 3, 3, 3), drawn(96)
    results = []
    for _ in range(3):
        results = [functional.conv3d(video, kernel, bias)]
    del results


def gpt2(checkpointing):
    """PyTorch's Mosaic tutorial, which counts requested bytes above the weights."""
    import transformers

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).cuda().train()
    if checkpointing == "checkpointed":
        model.gradient_checkpointing_enable()
    optimizer = torch.optim.AdamW(model.parameters())
    weights = torch.cuda.memory_stats()["requested_bytes.all.current"]
    for _ in range(5):
        tokens, labels = (torch.randint(model.config.vocab_size, (4, 512)).cuda() for _ in "ab")
        optimizer.zero_grad()
        output = model(input_ids=tokens, labels=labels)  # The last step's logits are still alive.
        output.loss.backward()
        optimizer.step()
    return {"requested": torch.cuda.memory_stats()["requested_bytes.all.peak"] - weights}


def resnet50_inference():
    import timm

    model = timm.create_model("resnet50").eval().cuda()
    image = torch.randn(1, 3, 224, 224).cuda()
    with torch.inference_mode():
        for _ in range(3):
            model(image)


def resnet50_training(precision):
    import torchvision

    is_mixed = precision == "mixed"
    layout = torch.channels_last if is_mixed else torch.contiguous_format
    model = torchvision.models.resnet50().to("cuda", memory_format=layout)
    images = torch.randn(32, 3, 224, 224, device="cuda").contiguous(memory_format=layout)
    classes = torch.randint(1000, (32,), device="cuda")

    @torch.autocast("cuda", enabled=is_mixed)
    def loss_of(model):
        return functional.cross_entropy(model(images), classes)

    train(model, loss_of, torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9))


def lstm():
    model = nn.LSTM(512, 1024, num_layers=2).cuda()
    sequences = torch.randn(256, 64, 512, device="cuda")
    train(model, lambda model: model(sequences)[0].mean(), torch.optim.Adam(model.parameters()))


def attention(backend):
    shape = (4, 16, 4096, 64)
    inputs = [torch.randn(shape, device="cuda", dtype=torch.half).requires_grad_() for _ in "qkv"]
    with nn.attention.sdpa_kernel(getattr(nn.attention.SDPBackend, backend)):
        functional.scaled_dot_product_attention(*inputs, is_causal=True).sum().backward()


def llama(mode):
    import llama_fsdp

    llama_fsdp.train(compiled=mode == "compiled")


def fine_tune(model, method, batch):
    import fine_tune

    fine_tune.train(model, method, int(batch), is_sharded="WORLD_SIZE" in os.environ)


def backward(model, attention, batch, tokens):
    import eager_and_sdpa

    eager_and_sdpa.train(model, attention == "eager", int(batch), int(tokens))


def timm_inference(name, pixels, batch):
    """As timm's benchmark.py does with --amp."""
    import timm

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = True
    model = timm.create_model(name).cuda().eval()
    with torch.inference_mode():
        images = torch.randn(int(batch), 3, int(pixels), int(pixels), device="cuda")
        for _ in range(2):
            with torch.autocast("cuda", torch.float16):
                model(images)


if __name__ == "__main__":
    own = globals()[sys.argv[1]](*sys.argv[2:]) or {}
    peaks = {
        "allocated": torch.cuda.max_memory_allocated(),
        "reserved": torch.cuda.max_memory_reserved(),
    }
    print(json.dumps(peaks | own))
