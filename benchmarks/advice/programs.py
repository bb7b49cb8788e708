"""For each kind of fix, a program that has the fault, and that follows a fix if it is given one."""

import contextlib
import gc
import re

import opmem
import torch
from models import GPT2, Llama, PlainGPT, ResNet, ViT, widened

BATCH = 16


def train(subject, *fixes, batch=BATCH, optimizer=torch.optim.SGD, **options):
    """Two steps of a plain loop."""
    size, chunks, to_none = batch, None, options.pop("set_to_none", True)
    for fix in fixes:
        if fix.kind == "micro_batch":
            size = int(fix.target)
        elif fix.kind == "chunk":
            chunks = int(re.search(r"in (\d+) chunks", fix.text)[1])
        elif fix.kind == "checkpoint":
            pattern, _, count = fix.target.rstrip("]").partition("[:")
            subject.checkpoint(pattern, int(count) if count else None)
        elif fix.target == "set_to_none=True":
            to_none = True
        else:
            options = {**options, "foreach": False, "fused": fix.target == "fused=True"}
    optimizer = optimizer(subject.model.parameters(), lr=1e-4, **options)
    for _ in range(2):
        for _ in range(batch // size):
            x, y = subject.batch(size)
            (subject.chunked_loss(x, y, chunks) if chunks else subject.loss(x, y)).backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=to_none)


def train_with_foreach(subject, *fixes):
    train(subject, *fixes, batch=1, optimizer=torch.optim.AdamW, foreach=True)


def train_and_zero(subject, *fixes):
    train(subject, *fixes, batch=4, set_to_none=False)


def train_and_zero_late(subject, fix=None):
    optimizer = torch.optim.SGD(subject.model.parameters(), lr=1e-4)
    for _ in range(2):
        loss = subject.loss(*subject.batch(4))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if fix:
            optimizer.zero_grad()


def train_beside_raw_data(subject, fix=None):
    raw = torch.ones(4 << 20, device=subject.device)
    mean = raw.mean()
    if fix:
        del raw
    train(subject)
    return mean


def evaluate(subject, fix=None):
    subject.model.eval()
    total = 0
    for _ in range(2):
        with torch.no_grad() if fix else contextlib.nullcontext():
            total = total + subject.loss(*subject.batch(BATCH))
    return total


@torch.no_grad()
def infer(subject, fix=None):
    size = int(fix.target) if fix else BATCH
    return [subject.logits(subject.batch(size)[0]).argmax(-1) for _ in range(2 * BATCH // size)]


@torch.no_grad()
def keep_features(subject, fix=None):
    features = []

    def keep(module, inputs, output):
        features.append(output[:, 0].clone() if fix else output[:, 0])

    subject.layers()[1].register_forward_hook(keep)
    for _ in range(12):
        subject.logits(subject.batch(4)[0])
    return features


class Result:
    def __init__(self, value):
        self.value, self.whole = value, self


@torch.no_grad()
def leave_cycles(subject, fix=None):
    subject.layers()[1].register_forward_hook(lambda module, inputs, output: Result(output).value)
    for _ in range(12):
        subject.logits(subject.batch(4)[0])
        if fix:
            gc.collect(0)


LANGUAGE = [PlainGPT, Llama, GPT2]
BUDGETED = [*LANGUAGE, ResNet, ViT]
MIXED = [PlainGPT, Llama, ResNet]
TRANSFORMERS = [PlainGPT, Llama, ViT]
# A row's name, which begins with its kind; the fix's target if there are several; and what to run.
CASES = [
    ("drop", None, train_beside_raw_data, MIXED),
    ("checkpoint", None, train, [*LANGUAGE, ResNet, ViT]),
    ("micro_batch", None, train, [*LANGUAGE, ResNet, ViT]),
    ("micro_batch, inference", None, infer, [*LANGUAGE, ResNet]),
    ("no_grad", None, evaluate, [*LANGUAGE, ResNet, ViT]),
    ("optimizer", "foreach=False", train_with_foreach, [*map(widened, TRANSFORMERS)]),
    ("optimizer", "set_to_none=True", train_and_zero, TRANSFORMERS),
    ("optimizer", "zero_grad()", train_and_zero_late, TRANSFORMERS),
    ("chunk", None, train, LANGUAGE),
    ("copy", None, keep_features, MIXED),
    ("collect", None, leave_cycles, MIXED),
]


def profiled(program, model, device, *fixes):
    subject = model(device)
    gc.collect()
    gc.disable()  # Cycles must not go at a moment that differs between two runs.
    try:
        with opmem.profile(explain=True) as results:
            kept = program(subject, *fixes)
    finally:
        gc.enable()
    del kept
    return results


def follow(name, target, program, model, device):
    """The peak before the fix, the fix, and the peak after it."""
    before = profiled(program, model, device)
    kind = name.split(",")[0]
    fixes = [
        fix for fix in before.advice(device) if fix.kind == kind and target in (None, fix.target)
    ]
    assert fixes, f"no {name} for {model.__name__}, only {before.advice(device)}"
    after = profiled(program, model, device, fixes[0])
    return before.totals(device).peak, fixes[0], after.totals(device).peak


def follow_budget(model, device):
    """The same for all the fixes that halve the peak, with the last of them."""
    before = profiled(train, model, device)
    budget = before.totals(device).peak // 2
    fixes = before.advice(device, budget=budget)
    after = profiled(train, model, device, *fixes).totals(device).peak
    assert after <= budget or fixes[-1].peak > budget, f"{model.__name__} missed {fixes}"
    return before.totals(device).peak, fixes[-1], after


def warm_up(device):
    """cuBLAS keeps a workspace for each thread, which both runs should start with."""
    train(PlainGPT(device), batch=1)
