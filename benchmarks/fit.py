"""Measures `opmem fit` on unchanged scripts.

Usage: fit.py [speed | sandbox | save | scripts | sharded | rivals]...

Times are CPU seconds, but the sandbox's are by the clock.
Memory is the largest process's highest resident set.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import ratios

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parent / "docs/examples"
GIB = 2**30
IMPORTS = "from transformers import LlamaForCausalLM, Trainer"
WARM_UP = "import torch; torch.ones(1).cuda()"
SAVE_70B = """
import pathlib, torch, transformers
config = transformers.LlamaConfig(vocab_size=128256, hidden_size=8192, intermediate_size=28672,
    num_hidden_layers=80, num_attention_heads=64, num_key_value_heads=8)
with torch.device("cuda"):
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
model.save_pretrained("out")
torch.save(model.state_dict(), "out/model.pt")
files = [path.stat() for path in pathlib.Path("out").iterdir()]
print([sum(file.st_size for file in files), sum(file.st_blocks * 512 for file in files)])
"""
SCRIPTS = [
    ("--gpu h100", "trainer.py --checkpointing"),
    ("--gpu a100-40gb", "trainer.py --lora"),
    ("--gpu a100-40gb", "generation.py"),
    ("--gpu l4 --ranks 8", "lightning_vit.py"),
    ("--gpu t4", "vision.py 64"),
]


def cost_of(*command):
    """Its output, seconds and bytes. Status 1 is an answer."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as errors:
        pipes = {"stdout": subprocess.PIPE, "stderr": errors}
        with subprocess.Popen([sys.executable, *command], cwd=folder, **pipes) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        if os.waitstatus_to_exitcode(status) not in (0, 1):
            errors.seek(0)
            sys.exit(f"{command} failed:\n{errors.read()[-3000:]}")
    return output, usage.ru_utime + usage.ru_stime, usage.ru_maxrss << 10


def fit(options, script, launcher=""):
    name, *arguments = script.split()
    program = [sys.executable, *launcher.split(), EXAMPLES / name, *arguments]
    output, seconds, rss = cost_of("-m", "opmem", "fit", "--json", *options.split(), "--", *program)
    answer = json.loads(output)
    print(
        f"| `{script}` | `{options}` | {'fits' if answer['fits'] else 'does not fit'} | "
        f"{answer['allocated'] / GIB:.2f} | {answer['reserved'] / GIB:.2f} | {seconds:.0f} | "
        f"{rss / GIB:.2f} |",
        flush=True,
    )
    return seconds, rss


def speed():
    _, imports, _ = cost_of("-c", IMPORTS)
    seconds, _ = fit("--gpu h200 --steps 3", "trainer.py")
    whole, rss = fit("--gpu h200", "trainer.py")
    ratios.show("its imports alone", [imports], " s")
    ratios.show("3 steps beyond 1.5 times that", [seconds - 1.5 * imports], " s", at_most=15)
    ratios.show("the whole job over 3 steps", [whole / seconds], at_most=3)
    ratios.show("host memory", [rss / GIB], " GiB", at_most=2)


def sandbox():
    def timed(*flags):
        script = EXAMPLES / "trainer.py"
        command = ["fit", "--gpu=h200", "--steps=3", *flags, "--", sys.executable, script]
        return lambda: ratios.seconds(lambda: cost_of("-m", "opmem", *command))

    # The script is stopped before its save, so it writes nothing.
    times = ratios.over_baseline(timed("--no-sandbox"), {"time with the sandbox": timed()}, 3)
    for name, values in times.items():
        ratios.show(name, values, at_most=1.5)


def save():
    command = ["run", "--virtual-gpu", "h200", "--", sys.executable, "-c", SAVE_70B]
    output, seconds, rss = cost_of("-m", "opmem", *command)
    size, disk = json.loads(output)
    ratios.show("two saves of Llama-3-70B", [size / GIB], " GiB", at_least=260)
    ratios.show("their disk", [disk / GIB], " GiB", at_most=1)
    ratios.show("their host memory", [rss / GIB], " GiB", at_most=3)
    ratios.show("their time", [seconds], " s")


def scripts():
    for options, script in SCRIPTS:
        fit(options, script)


def sharded():
    torchrun = "-m torch.distributed.run --nnodes 8 --nproc-per-node 8"
    _, rss = fit("--gpu h100", "sharded.py", torchrun)
    ratios.show("host memory", [rss / GIB], " GiB", at_most=24)


def rivals():
    """accelerate's rule is 4 times the weights for training with Adam, and the weights to load."""
    sys.path.insert(0, str(HERE / "calibrate"))
    import measure
    import rows

    print("| Program | Peak | Published | MemTracker | accelerate's rule |\n" + "|---" * 5 + "|")
    for program, machine, figure, value, unit in rows.SINGLE_OPS + rows.FIRST_MODELS:
        if "compiled" in program or (figure, unit) == ("reserved", "MB"):
            continue
        found = measure.peaks(program, script="rivals.py", **machine)
        rule = found["weights"] * (1 if "inference" in program else 4) / machine.get("ranks", 1)
        # That source counts from above the weights.
        base = found["weights"] if figure == "requested" else 0
        errors = [
            f"{(estimate - base) / (value * rows.UNITS[unit]) - 1:+.1%}" if estimate else "none"
            for estimate in (found["peak"], rule)
        ]
        ranks = f" × {machine['ranks']}" if "ranks" in machine else ""
        print(
            f"| {program}{ranks} | {figure} | {value} {unit} | {' | '.join(errors)} |", flush=True
        )


if __name__ == "__main__":
    # Compiles the adapter and the virtual GPU's values, which a user's first run does once.
    cost_of("-m", "opmem", "fit", "--gpu", "t4", "--", sys.executable, "-c", WARM_UP)
    print("| Script | Options | Verdict | Allocated GiB | Reserved GiB | Seconds | Host GiB |")
    for part in sys.argv[1:] or ["speed", "sandbox", "save", "scripts", "sharded"]:
        globals()[part]()
    ratios.finish()
