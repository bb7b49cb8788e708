"""Runs the `opmem` program, which is installed inside this package."""

import contextlib
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    # Python ignores these, and an ignored signal stays ignored across exec.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    # In the C locale Python sets LC_CTYPE, which the profiled command would inherit.
    with contextlib.suppress(OSError):
        if b"\0LC_CTYPE=" not in b"\0" + Path("/proc/self/environ").read_bytes():
            os.environ.pop("LC_CTYPE", None)
    os.environ["OPMEM_PYTHON"] = sys.executable  # The program removes it again.
    os.execv(Path(__file__).parent / "bin" / "opmem", ["opmem", *sys.argv[1:]])


if __name__ == "__main__":
    main()
