"""Reports NCCL's communicators, which add to the margin."""

import atexit
import ctypes

from opmem import _core
from opmem._virtual_gpu import ending, results

_most = 0


@ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_int, ctypes.c_size_t)  # type: ignore[untyped-decorator]
def _on_communicator(device: int, count: int, lacking: int) -> None:
    global _most
    _most = max(_most, count)
    results.send(communicators=_most)
    if lacking:  # NCCL cannot use what torch has cached, and fails.
        _core.report_out_of_memory(lacking, f"cuda:{device}")
        ending.end_process("", status=0, reason="memory")


def watch() -> None:
    set_listener = ctypes.CDLL(None).opmem_virtual_gpu_on_communicator
    set_listener(_on_communicator)
    atexit.register(set_listener, None)
