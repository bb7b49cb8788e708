"""Lets autograd's threads come to rest before Python finalizes.

Such a thread wakes the caller of backward, and only then drops the graph, which takes the GIL. If
Python is finalizing by then, PyTorch aborts. Kernels that take no time make that likelier.
"""

import sys
import time
from pathlib import Path

_MOST_SECONDS = 2  # A daemon thread may go on training.


def wait_until_idle() -> None:
    deadline = time.monotonic() + _MOST_SECONDS
    while "torch" in sys.modules and _is_one_running() and time.monotonic() < deadline:
        time.sleep(0.001)


def _is_one_running() -> bool:
    """One that waited for the GIL counts too, as reading a file lets go of it."""
    for thread in Path("/proc/self/task").glob("*"):
        try:
            name, _, fields = (thread / "stat").read_bytes().rpartition(b") ")
        except OSError:  # It has ended.
            continue
        if b"(pt_autograd" in name and not fields.startswith(b"S"):
            return True
    return False
