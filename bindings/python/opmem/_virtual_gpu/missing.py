"""Tells where the program made a call that the virtual GPU lacks, and whether it died of a lack."""

from __future__ import annotations

import atexit
import ctypes
import os
import re
import sys
from types import CodeType

from opmem import _core
from opmem._library_code import is_library_file
from opmem._virtual_gpu import ending, guesses, results
from opmem._virtual_gpu.request import request

_PATIENCE = 5  # Seconds.
_TOO_FEW_CARDS = r"invalid device (ordinal|id)|requested gpu|\b(\d+|two|four|eight) gpus"
_warned: set[str] = set()
_callers: dict[CodeType, dict[int, str]] = {}  # The calls that each function made, by its line.


@ctypes.CFUNCTYPE(None, *[ctypes.c_char_p] * 2, ctypes.c_void_p, ctypes.c_size_t)  # type: ignore[untyped-decorator]
def _on_missing(call: bytes, words: bytes, out: int, size: int) -> None:
    if caller := sys._getframe().f_back:
        _callers.setdefault(caller.f_code, {})[caller.f_lineno] = call.decode()
    place = guesses.place()
    text = place.encode(errors="replace")[: size - 1].decode(errors="ignore").encode()
    ctypes.memmove(out, text, len(text))
    warning = f"{place} {os.fsdecode(words)}"
    if words and warning not in _warned:
        _warned.add(warning)
        _core.warn("not_modelled", warning)
        # The verdict is now inconclusive, and the program may wait for ever for what failed.
        request.patience = min(request.patience, _PATIENCE)


def _report_death() -> None:
    """A library's wrapper checks the status in a later line, and the program's line raises."""
    entry = getattr(sys, "last_traceback", None)
    while entry is not None:
        code = entry.tb_frame.f_code
        for line, call in _callers.get(code, {}).items():
            if line == entry.tb_lineno or is_library_file(code.co_filename):
                results.send(died_in=call)
        entry = entry.tb_next
    if re.search(_TOO_FEW_CARDS, str(getattr(sys, "last_value", "")), re.IGNORECASE):
        results.send(wanted_more_cards=True)


def listen() -> None:
    set_listener = ctypes.CDLL(None).opmem_virtual_gpu_on_missing
    set_listener(_on_missing)
    atexit.register(set_listener, None)
    ending.before_exit(_report_death)
