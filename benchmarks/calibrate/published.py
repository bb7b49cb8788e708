"""Prints figures published from real cards beside the virtual GPU's. Usage: published.py [WORD]

Exits with 1 if reserved bytes differ by over 2%, or others by over 1%.
"""

import functools
import sys

import measure

UNITS = {"GiB": 2**30, "MB": 10**6}
TITAN = {"card": "h100", "bytes": 95 << 30}  # That benchmark's H100s have more memory.

# benchmarks/README.md gives the sources, and says which cards are assumed.
ROWS = [
    ("conv3d bfloat16", {"card": "a100"}, "allocated", 1.6773, "GiB"),
    ("conv3d float32", {"card": "h100"}, "allocated", 3.3555, "GiB"),
    ("gpt2 plain", {"card": "t4"}, "requested", 4.62, "GiB"),
    ("gpt2 checkpointed", {"card": "t4"}, "requested", 2.55, "GiB"),
    ("resnet50_inference", {"card": "a10g"}, "allocated", 114.686, "MB"),
    ("resnet50_inference", {"card": "a10g"}, "reserved", 148.898, "MB"),
    ("llama eager", {**TITAN, "ranks": 8}, "reserved", 82.4, "GiB"),
    ("llama eager", {**TITAN, "ranks": 128}, "reserved", 67.0, "GiB"),
    ("llama compiled", {**TITAN, "ranks": 8}, "reserved", 77.0, "GiB"),
    ("llama compiled", {**TITAN, "ranks": 128}, "reserved", 62.0, "GiB"),
]


def main(word=""):
    if not any(word in program for program, *_ in ROWS):
        return f"no program has {word!r} in its name"
    peaks = functools.cache(measure.peaks)
    missed = False
    print("| Program | Card | Peak | Published | Virtual | Difference |\n" + "|---" * 6 + "|")
    for program, machine, figure, published, unit in ROWS:
        if word not in program:
            continue
        ours = peaks(program, **machine)[figure] / UNITS[unit]
        difference = ours / published - 1
        is_miss = abs(difference) > (0.02 if figure == "reserved" else 0.01)
        missed |= is_miss
        card = machine["card"] + (f" × {machine['ranks']}" if "ranks" in machine else "")
        print(
            f"| {program} | {card} | {figure} | {published} {unit} | {ours:#.5g} | "
            f"{difference:+.2%}{', a miss' if is_miss else ''} |",
            flush=True,
        )
    return missed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
