"""Leaks as users have reported them. Each is named, and its remedy frees the reported bytes."""

import gc

import lightning
import opmem
import pytest
import torch
from object_graphs import Plain
from support import M
from torch import nn


def features_of_each_batch(kept, mended):
    kept.features = []
    with torch.no_grad():
        for _ in range(40):
            first = torch.empty(16, 197, 192)[:, 0]
            kept.features.append(first.clone() if mended else first)
            opmem.step()


def energy_in_a_lightning_step(kept, mended):
    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = nn.Linear(256, 1)
            self.probe = nn.Sequential(nn.Linear(256, 256), nn.Tanh())
            self.running = 0

        def training_step(self, batch, _):
            energy = self.probe(batch * 2).square().mean()
            self.running += energy.detach() if mended else energy
            return self.net(batch).mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.net.parameters(), lr=0.1)

    kept.task = Task()
    lightning.Trainer(accelerator="cpu", max_epochs=1, barebones=True).fit(
        kept.task, torch.utils.data.DataLoader([torch.ones(1024, 256)] * 12, batch_size=None)
    )


def objects_that_refer_to_themselves(kept, mended):
    for _ in range(30):
        result = Plain()
        result.me, result.activation = None if mended else result, torch.empty(2 * M)
        opmem.step()


def errors_of_a_request_handler(kept, mended):
    def handle():
        image = torch.empty(M // 2)
        raise ValueError(f"cannot take {image.shape}")

    kept.errors = []
    for _ in range(40):
        try:
            handle()
        except ValueError as error:
            kept.errors.append(str(error) if mended else error)


def outputs_of_inference(kept, mended):
    kept.model = nn.Sequential(nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 1))
    with torch.set_grad_enabled(not mended):
        kept.outputs = [kept.model(torch.ones(1024, 256)) for _ in range(20)]


LEAKS = [
    (features_of_each_batch, "kept.features[*]", "view", ".clone()", 40 * 16 * 197 * 192 * 4),
    (energy_in_a_lightning_step, "kept.task.running.grad_fn", "graph", ".detach()", 24 * M),
    (objects_that_refer_to_themselves, "<Plain>.me.activation", "garbage", "cycle", 240 * M),
    (errors_of_a_request_handler, "kept.errors[*].__traceback__", "exception", "str(e)", 80 * M),
    (outputs_of_inference, "kept.outputs[*].grad_fn", "graph", "torch.no_grad()", 40 * M),
]


def profiled(program, mended):

    kept = Plain()
    gc.collect()
    gc.disable()
    try:
        with opmem.profile(explain=True) as prof:
            program(kept, mended)
    finally:
        gc.enable()
    assert sum(each.bytes for each in prof.retainers()) == prof.live().bytes
    return prof


@pytest.mark.parametrize(("program", "path", "reason", "remedy", "size"), LEAKS)
def test_a_leak_is_named_and_its_remedy_frees_it(program, path, reason, remedy, size):
    leaking, mended = profiled(program, False), profiled(program, True)
    leak = leaking.retainers()[0]
    assert (leak.path.split(": ")[1], leak.reasons, leak.bytes) == (path, {reason}, size)
    assert remedy in repr(leak)
    assert path in str(leaking)
    assert {site.held_by for site in leaking.growth() if site.bytes > size // 10} == {leak.path}

    copies = size // 197 if reason == "view" else 0
    assert leaking.live().bytes - mended.live().bytes == size - copies
    assert not any(each.reasons for each in mended.retainers()), mended.retainers()
    assert sum(site.bytes for site in mended.growth()) <= size // 100
    assert remedy not in str(mended)
