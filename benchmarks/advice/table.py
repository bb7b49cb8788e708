"""Follows each kind of fix on several models, and compares the peak with the prediction.

usage: table.py [WORD]   Only the rows whose name has the word.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
import ratios

OPMEM = str(Path(sys.executable).parent / "opmem")
VIRTUAL_GPU = [OPMEM, "run", "--virtual-gpu", "h100", "--", "env", "-u", "OPMEM_RUN_DIR"]
MB = 1 << 20
# On a GPU these then take other kernels with smaller workspaces, which no trace shows.
KNOWN_MISSES = [("no_grad", "ViT"), ("micro_batch, inference", "ResNet")]


def trials(device, word):
    """Each row's name and model, with the peak before, the fix, and the peak after."""
    import programs

    programs.warm_up(device)
    for name, target, program, models in programs.CASES:
        title = f"{name}, {target}" if target else name
        for model in models if word in title else ():
            yield title, model, programs.follow(name, target, program, model, device)
    for model in programs.BUDGETED if word in "half the peak" else ():
        yield "half the peak", model, programs.follow_budget(model, device)
    if device == "cpu" and word in "donate":  # The virtual GPU serves PyTorch only.
        import flax_steps

        for model in flax_steps.MODELS:
            yield "donate", model, flax_steps.follow(model)


def measure(device, word):
    """In a process of its own, where nothing of another device's run is left."""
    command = [*(VIRTUAL_GPU if device != "cpu" else ()), sys.executable, __file__, word, device]
    with tempfile.TemporaryDirectory() as folder:
        child = subprocess.run(command, cwd=folder, text=True, capture_output=True)
    if child.returncode != 0:
        sys.exit(child.stderr)
    return {tuple(key): peaks for key, *peaks in map(json.loads, child.stdout.splitlines())}


def error_of(before, predicted, after):
    return 100 * (predicted - after) / before


def cells(peaks):
    if peaks is None:
        return "| | |"
    before, _, after = peaks
    return f"| {before / MB:.1f} | {after / MB:.1f} | {round(error_of(*peaks), 1) + 0:+.1f}%"


def main(word=""):
    cpu, gpu = measure("cpu", word), measure("cuda:0", word)
    print("| Fix | Model | CPU, before | after | error | Virtual GPU, before | after | error |")
    print("|---|---|---:|---:|---:|---:|---:|---:|")
    for key in cpu:
        print(f"| {' | '.join(key)} {cells(cpu[key])} {cells(gpu.get(key))} |")
    gpu = {key: peaks for key, peaks in gpu.items() if key not in KNOWN_MISSES}
    for name, rows in (("the CPU", cpu), ("the GPU, but for known misses", gpu)):
        worst = max((abs(error_of(*peaks)) for peaks in rows.values()), default=0)
        ratios.show(f"largest error on {name}", [worst], "%", at_most=2)
    ratios.finish()


if __name__ == "__main__":
    if len(sys.argv) < 3:
        main(*sys.argv[1:])
    for title, model, (before, fix, after) in trials(sys.argv[2], sys.argv[1]):
        print(json.dumps([(title, model.__name__), before, fix.peak, after]), flush=True)
