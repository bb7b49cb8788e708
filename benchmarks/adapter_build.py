"""Compiling the torch adapter, beside a file that only includes record_function.h. In CPU time."""

import contextlib
import io
import os
import tempfile
from pathlib import Path

from opmem._torch import library
from ratios import finish, over_baseline, show


def compiling(sources, folder):
    def seconds():
        before = os.times()
        with contextlib.redirect_stderr(io.StringIO()):  # Its notice is for users.
            library._compile(Path(folder) / "built.so", sources)
        return sum(os.times()[2:4]) - sum(before[2:4])

    return seconds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "floor.cpp").write_text("#include <ATen/record_function.h>\n")
        floor = compiling(Path(folder), folder)
        print(f"over that one header ({floor():.1f} s)")
        ratios = over_baseline(floor, {"the adapter": compiling(library._SOURCES, folder)}, 1)
    show("the adapter", ratios["the adapter"], at_most=4.5)
    finish()
