"""Waste that a library's setting causes."""

import contextlib
import io
import tempfile

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.testing._internal.distributed.fake_pg import FakeStore

from wasteful import wastes
from wasteful.models import llama, mlp


@contextlib.contextmanager
def as_rank(rank, ranks):
    """One rank, whose collectives return at once."""
    dist.init_process_group("fake", rank=rank, world_size=ranks, store=FakeStore())
    try:
        yield
    finally:
        dist.destroy_process_group()


def sharded(device, each_layer=True):
    mesh = dist.device_mesh.init_device_mesh(device, (8,))
    with torch.device("meta"):
        model = nn.Sequential(*[mlp(2048, 2048) for _ in range(32)])
    for layer in model if each_layer else ():
        fully_shard(layer, mesh=mesh)
    return fully_shard(model, mesh=mesh).to_empty(device=device)


def accumulate(model, device, syncs=True, batch=8):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for is_last in (False, True) * 2:
        model.set_requires_gradient_sync(syncs or is_last)
        model(torch.randn(batch, 2048, device=device)).mean().backward()
        if is_last:
            optimizer.step()
            optimizer.zero_grad()


@wastes("proportion", "set_requires_gradient_sync(False)", only="cuda")
def unsharded_gradients(device, fixed):
    with as_rank(0, 8):
        accumulate(sharded(device), device, syncs=fixed)


@wastes("proportion", "fully_shard on each layer", only="cuda")
def one_unit(device, fixed):
    with as_rank(0, 8):
        accumulate(sharded(device, each_layer=fixed), device)


def resuming_on_second_card():
    file = io.BytesIO()
    torch.save(nn.Linear(1024, 1024, device="cuda:0").state_dict(), file)
    file.seek(0)

    def resume(device, fixed):
        with as_rank(1, 2):
            model = nn.Linear(1024, 1024, device="cuda:1")
            model.load_state_dict(torch.load(file, map_location="cpu" if fixed else None))
            loss = model(torch.randn(8, 1024, device="cuda:1")).sum()
            dist.all_reduce(loss.detach())

    return resume


@wastes("accumulation", "preprocess_logits_for_metrics", only="cuda")
def trainer_evaluation(device, fixed):
    import transformers

    rows = [dict.fromkeys(("input_ids", "labels"), torch.arange(64))] * 48
    with tempfile.TemporaryDirectory() as folder:
        trainer = transformers.Trainer(
            llama(device, vocab_size=20_000, num_hidden_layers=1),
            transformers.TrainingArguments(folder, per_device_eval_batch_size=2, report_to=[]),
            compute_metrics=lambda predictions: {},
            preprocess_logits_for_metrics=(lambda x, _: x.argmax(-1)) if fixed else None,
        )
        trainer.evaluate(rows)
        trainer.predict(rows)  # The same peak, with another stack.
