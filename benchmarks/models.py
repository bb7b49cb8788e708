"""Training steps of resnet18 and GPT-2 with every option on, over the same steps unprofiled."""

import functools

import opmem
import torch
import torchvision
import transformers
from ratios import finish, keep_freed_memory, over_baseline, seconds, show

EVERYTHING = dict.fromkeys(("record_shapes", "with_stack", "with_modules", "with_tensors"), True)


def resnet18():
    model, images = torchvision.models.resnet18(), torch.randn(5, 3, 224, 224)
    return model, lambda: model(images).sum()


def gpt2():
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    tokens = torch.randint(50_000, (1, 128))
    return model, lambda: model(tokens, labels=tokens).loss


def measure(make, rounds):
    model, loss = make()
    optimizer = torch.optim.Adam(model.parameters())

    def step():
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    # Each step is a profile's first, which has every name and stack still to learn.
    profile = functools.partial(opmem.profile, **EVERYTHING)
    seconds(step, profile)
    candidates = {"opmem": lambda: seconds(step, profile), "noise": lambda: seconds(step)}
    ratios = over_baseline(lambda: seconds(step), candidates, rounds)
    print(f"{make.__name__}, over the plain step ({seconds(step):.2f} s)")
    show("opmem, with everything on", ratios["opmem"], at_most=1.08)
    show("the plain step again", ratios["noise"])


if __name__ == "__main__":
    keep_freed_memory()
    torch.set_num_threads(1)
    measure(resnet18, rounds=15)
    measure(gpt2, rounds=9)
    finish()
