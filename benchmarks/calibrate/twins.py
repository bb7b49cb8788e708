"""Runs programs on this machine's card and on its virtual twin, and prints both.

Usage: twins.py [CARD]. With a card named, only the virtual half runs.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import measure

PROGRAMS = [
    "resnet50_training float32",
    "resnet50_training mixed",
    "lstm",
    "conv3d float32",
    "attention EFFICIENT_ATTENTION",
]
FROM_SM80 = ["conv3d bfloat16", "attention FLASH_ATTENTION", "attention CUDNN_ATTENTION"]
# By compute capability and multiprocessors. The twin takes the real card's memory.
TWINS = {
    (9, 0, 132): "h100",
    (8, 0, 108): "a100",
    (8, 9, 58): "l4",
    (8, 6, 80): "a10g",
    (7, 5, 40): "t4",
    (8, 9, 128): "rtx4090",
}


def twin_of_real_card():
    import torch

    if not torch.cuda.is_available():
        sys.exit("There is no card here. Name a virtual one to run that half alone.")
    real = torch.cuda.get_device_properties(0)
    card = TWINS.get((real.major, real.minor, real.multi_processor_count))
    if card is None:
        sys.exit(f"{real.name} has no virtual twin.")
    card = "h200" if "H200" in real.name else card
    print(f"{real.name} beside {card}, with torch {torch.__version__}\n")
    return {"card": card, "capacity": real.total_memory}


def main(card=None):
    twin = {"card": card} if card else twin_of_real_card()
    programs = PROGRAMS + ([] if twin["card"] == "t4" else FROM_SM80)
    print("| Program | Peak | Real, MiB | Virtual, MiB | Difference |\n" + "|---" * 5 + "|")
    with ThreadPoolExecutor(1) as beside:
        for program in programs:
            on_real = None if card else beside.submit(measure.peaks, program)
            for figure, virtual in measure.peaks(program, **twin).items():
                real = on_real and on_real.result()[figure]
                shown = (f"{real / 2**20:.1f}", f"{virtual / real - 1:+.2%}") if real else ("", "")
                cells = (program, figure, shown[0], f"{virtual / 2**20:.1f}", shown[1])
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
