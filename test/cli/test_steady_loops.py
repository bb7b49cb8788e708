"""Ordinary training loops under `opmem run` end with no warning, no growth and no false hint."""

import json
import re
import sys

import opmem
import pytest
from support import OPMEM, M, run, write_script

PHASES = ["setup", "forward", "backward", "optimizer", "inference"]
STEPS = 12

TRAINER = """
    import torch, transformers

    def train():
        config = transformers.LlamaConfig(
            vocab_size=1000, hidden_size=64, intermediate_size=128, num_hidden_layers=2,
            num_attention_heads=4,
        )
        transformers.LlamaForCausalLM(config).save_pretrained("model")
        model = transformers.AutoModelForCausalLM.from_pretrained("model")
        data = [{"input_ids": row, "labels": row} for row in torch.randint(1000, (32, 64))]
        arguments = transformers.TrainingArguments(
            "out", max_steps=12, eval_strategy="steps", eval_steps=4, logging_steps=3, save_steps=6,
            use_cpu=True, report_to=[],
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data)
        trainer.train()
        return model, trainer
"""

LIGHTNING = """
    import lightning, torch
    from torch import nn

    class Coder(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.encoder = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 16))
            self.decoder = nn.Linear(16, 256)

        def training_step(self, batch):
            return nn.functional.mse_loss(self.decoder(self.encoder(batch)), batch)

        def validation_step(self, batch):
            self.log("loss", self.training_step(batch))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    def train():
        model = Coder()
        loader = torch.utils.data.DataLoader(torch.randn(3 * 512, 256), batch_size=512)
        trainer = lightning.Trainer(max_epochs=4, accelerator="cpu")
        trainer.fit(model, loader, loader)
        return model, trainer
"""

WORKERS = """
    import sys, torch, torchvision
    from torchvision import transforms

    def train():
        start_method, name, side = sys.argv[1:]
        transform = transforms.Compose([transforms.RandomHorizontalFlip(), transforms.ToTensor()])
        data = torchvision.datasets.FakeData(4 * 16, (3, int(side), int(side)), 10, transform)
        loader = torch.utils.data.DataLoader(
            data, 16, shuffle=True, num_workers=2, multiprocessing_context=start_method,
            persistent_workers=start_method == "spawn",
        )
        model = torchvision.models.get_model(name, num_classes=10)
        optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
        for epoch in range(3):
            for images, labels in loader:
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(images), labels).backward()
                optimizer.step()
        with torch.no_grad():
            model.eval()(images)
        return model, optimizer
"""

# What the program itself knows to be true.
ENDING = """
    if __name__ == "__main__":
        import json, os, re

        def status(name):
            return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10

        after_imports = status("VmRSS")
        model, kept = train()
        root = type(model).__name__
        facts = {
            "pid": os.getpid(),
            "modules": [f"{root}.{name}".rstrip(".") for name, _ in model.named_modules()],
            "parameters": sum(each.nbytes for each in model.parameters()),
            "after_imports": after_imports,
            "last_rss": status("VmRSS"),
            "peak_rss": status("VmHWM"),
        }
        with open("facts.json", "w") as file:
            json.dump(facts, file)
"""


def record(folder, source, arguments, flags, **env):
    """Returns the program's own facts, and all that opmem prints about its run."""
    folder.mkdir()
    script = write_script(folder / "train.py", source + ENDING)
    command = [sys.executable, script, *arguments]
    env = {"OMP_NUM_THREADS": 1, **env}
    summary = run(OPMEM, "run", *flags, "-o", "traces", "--", *command, cwd=folder, env=env).stderr
    text = summary[summary.index("opmem:") :] + run(OPMEM, "report", folder / "traces").stdout
    return json.loads((folder / "facts.json").read_text()), text


def hints_in(text):
    return re.findall(r"^hint +(.*)", text, re.MULTILINE)


@pytest.mark.parametrize("flags", [["--light"], []], ids=["light", "explained"])
@pytest.mark.parametrize(
    ("source", "arguments", "workers", "states_per_weight"),
    [
        (TRAINER, [], 0, 2),
        (LIGHTNING, [], 0, 2),
        (WORKERS, ["fork", "shufflenet_v2_x0_5", 32], 6, 1),
        (WORKERS, ["spawn", "shufflenet_v2_x0_5", 32], 2, 1),
    ],
    ids=["trainer", "lightning", "fork", "spawn"],
)
def test_a_steady_loop_raises_no_alarm_and_has_true_labels(
    source, arguments, workers, states_per_weight, flags, tmp_path
):
    facts, text = record(tmp_path / "run", source, arguments, flags)
    traces = tmp_path / "run" / "traces"
    run(OPMEM, "check", traces, "--max-peak", "200M", "--max-rss", "4G", "--max-growth", "0")
    assert text.count(f"no growth in {STEPS} steps") == 2
    assert "copy-on-write" not in text
    assert hints_in(text) == []

    [trace] = traces.glob(f"*-{facts['pid']}.opmem")
    main = opmem.load(trace)
    others = [opmem.load(path) for path in traces.glob("*.opmem") if path != trace]
    assert len(others) == workers
    for process in [main, *others]:
        assert (process.warnings, process.growth()) == ([], [])
    assert all(0 < worker.peak().bytes < M for worker in others)

    exported = json.loads(run(OPMEM, "export", trace, "-o", "-").stdout)
    assert exported["steps"] == STEPS
    # With explain, a walk may raise the kernel's record, and opmem leaves a walk's memory out.
    least = facts["peak_rss" if flags else "last_rss"]
    assert least - 8 * M <= exported["process"]["peak_rss"] <= facts["peak_rss"] + 8 * M
    peak = main.peak()
    lines = peak.reconciliation
    # A library also imports as it goes.
    assert lines.held_at_start + lines.imports > facts["after_imports"] - 8 * M
    assert lines.held_at_start + lines.imports < facts["peak_rss"] - peak.bytes

    assert list(peak.phases) == PHASES
    assert {phase: main.peak(phase=phase).bytes for phase in PHASES} == peak.phases
    # One worker's batch may come early, and wait for the other's.
    early = 16 * (3 * 32 * 32 * 4 + 8) if workers else 0
    last, middle = (main.peak(step=step).bytes for step in (STEPS, STEPS // 2))
    assert last in [pytest.approx(middle - waiting, rel=0.01) for waiting in (0, early)]
    if not flags:
        update = main.peak(step=STEPS, phase="optimizer").by("role")
        assert update["parameter"] == update["gradient"] == facts["parameters"]
        # Adam also counts each weight's steps.
        states = states_per_weight * facts["parameters"]
        assert update["optimizer_state"] == pytest.approx(states, abs=100)
        assert set(peak.by("module")) - {"[unknown]"} <= set(facts["modules"])
        assert len(peak.by("module")) > 3


def test_acting_on_the_hint_about_malloc_lowers_the_resident_set(tmp_path):
    larger = ["fork", "resnet18", 64]
    before, text = record(tmp_path / "before", WORKERS, larger, [])
    assert "run with MALLOC_MMAP_THRESHOLD_=65536" in hints_in(text)[0]
    after, text = record(tmp_path / "after", WORKERS, larger, [], MALLOC_MMAP_THRESHOLD_=65536)
    assert hints_in(text) == []
    assert after["peak_rss"] < before["peak_rss"] - 16 * M
