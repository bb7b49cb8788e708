"""Tries each way to save, in a child of its own, inside the folder of that name.

The children are forked, so that the libraries are imported once.
"""

import io
import os
import pickle
import shutil
import sys
from pathlib import Path

import lightning
import safetensors.torch
import torch
import torch.distributed.checkpoint
import transformers


def through_a_buffer(model):
    buffer = io.BytesIO()
    torch.save(model.state_dict(), buffer)
    Path("new").write_bytes(buffer.getvalue())


def opened_first(name):
    def save(model):
        with open(name, "wb") as file:
            torch.save(model.state_dict(), file)

    return save


def with_a_handler(model):
    try:
        torch.save(model, "old.pt")
    finally:
        os.remove("notes.txt")


def language_model():
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=48))


def trainer(model):
    options = transformers.TrainingArguments(".", max_steps=3, save_steps=2, save_total_limit=1)
    data = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 8
    transformers.Trainer(language_model(), options, train_dataset=data).train()


def with_lightning(model):
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return self.model(batch).sum()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    saver = lightning.pytorch.callbacks.ModelCheckpoint(".", save_last=True)
    fit = lightning.Trainer(max_epochs=2, callbacks=[saver], logger=False).fit
    fit(Module(), torch.utils.data.DataLoader(torch.ones(4, 8)))


SAVERS = {
    "torch.save": lambda model: torch.save(model.state_dict(), "old.pt"),
    "from the CPU": lambda model: torch.save(model.cpu().state_dict(), "new"),
    "no weights, over weights": lambda model: torch.save({"epoch": 1}, "weights"),
    "buffer": through_a_buffer,
    "pickle": lambda model: Path("new").write_bytes(pickle.dumps(model)),
    "opened first": opened_first("weights"),
    "new file opened first": opened_first("new.pt"),
    "handler": with_a_handler,
    "safetensors": lambda model: safetensors.torch.save_model(model, "model.safetensors"),
    "distributed": lambda model: torch.distributed.checkpoint.save(
        model.state_dict(), checkpoint_id="checkpoint-1"
    ),
    "export": lambda model: torch.export.save(torch.export.export(model, (model.bias,)), "new"),
    "save_pretrained": lambda model: language_model().save_pretrained("."),
    "Trainer": trainer,
    "Lightning": with_lightning,
    "remove": lambda model: Path("old.pt").unlink(),
    "rename": lambda model: os.rename("checkpoint-1", "backup"),
    "replace": lambda model: os.replace("notes.txt", "weights"),
    "rmtree": lambda model: shutil.rmtree("checkpoint-1"),
}

if __name__ == "__main__":
    transformers.Trainer, transformers.GPT2LMHeadModel  # noqa: B018 (They are imported on first use.)
    for name, save in SAVERS.items():
        folder = Path(sys.argv[1], name)
        if os.fork() == 0:
            os.dup2(os.open(f"{folder}.log", os.O_WRONLY | os.O_CREAT), 2)
            os.chdir(folder)
            save(torch.nn.Linear(8, 8).cuda())
            sys.exit("it went on")
        os.wait()
