"""Whole programs under `opmem run --heap`, heaptrack and memray, over the same programs alone.

The times are of the whole command, with opmem's closing report and heaptrack's interpreting.
"""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import opmem
from ratios import over_baseline, seconds, show

PROGRAMS = Path(__file__).parents[1] / "test" / "heap"
# Not the script of that name, which starts a Python first. "{}" stands for a new folder.
OPMEM = str(Path(opmem.__file__).parent / "bin" / "opmem")
TOOLS = {
    "opmem run --light --heap": [OPMEM, "run", "--light", "--heap", "-o", "{}", "--"],
    "the same with a threshold of 0": [
        OPMEM,
        "run",
        "--light",
        "--heap",
        "--heap-threshold=0",
        "-o",
        "{}",
        "--",
    ],
    "heaptrack": ["heaptrack", "-o", "{}/capture"],
}


def time_of(tool, program):
    with tempfile.TemporaryDirectory() as folder:
        command = [*(word.replace("{}", folder) for word in tool), *program]
        return seconds(lambda: subprocess.run(command, check=True, capture_output=True))


def compare(title, program, more):
    commands = {name: (tool, program) for name, tool in TOOLS.items()} | more
    candidates = {name: functools.partial(time_of, *command) for name, command in commands.items()}
    plain = functools.partial(time_of, [], program)
    print(f"{title}, over the program alone ({plain():.2f} s)")
    for name, ratios in over_baseline(plain, candidates, rounds=7).items():
        show(name, ratios)


if __name__ == "__main__":
    script = PROGRAMS / "onnx_inference.py"
    memray = [sys.executable, "-m", "memray", "run", "-o", "{}/capture"]
    compare("ONNX Runtime", [sys.executable, script], {"memray": (memray, [script])})
    with tempfile.TemporaryDirectory() as build:
        program = f"{build}/program"
        subprocess.run(["cc", "-pthread", PROGRAMS / "program.c", "-o", program], check=True)
        compare("a C program that does nothing but realloc", [program, "mixed"], {})
