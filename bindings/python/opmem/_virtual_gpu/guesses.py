"""Records the lines at which the virtual GPU had to guess."""

from __future__ import annotations

import atexit
import ctypes
import itertools
import os
import sys
from collections.abc import Iterator
from types import FrameType

from opmem import _core
from opmem._library_code import is_library_file, path_in_package
from opmem._virtual_gpu import ending, results
from opmem._virtual_gpu.request import is_trial

_GUESS, _MISSING_BYTES, _OTHER_WORKSPACE, _POINT_TO_POINT = range(4)  # As Doubt, in observer.h.
_MAX_LINES = 100

_numbers: dict[str, int] = {}
_next_number = itertools.count(1)
_warned: set[str] = set()


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _stack() -> Iterator[FrameType]:
    """This thread's frames. Autograd's threads work for the one that waits in backward()."""
    yield from frames_from(sys._getframe())
    for frame in sys._current_frames().values():
        if frame.f_code.co_name == "_engine_run_backward":
            yield from frames_from(frame)


def place(frames: Iterator[FrameType] | None = None) -> str:
    """The program's own line, and the line of a library other than torch that it is inside."""
    library = None
    for frame in frames or _stack():
        file = frame.f_code.co_filename
        if module_of(frame).partition(".")[0] in ("opmem", "torch"):
            continue
        if not is_library_file(file):
            return f"{file}:{frame.f_lineno}" + (f" (in {library})" if library else "")
        if not library and (inside := path_in_package(file)):
            library = f"{inside}:{frame.f_lineno}"
    return library or "a thread of torch's"


def record(what: str, doubt: int) -> None:
    where = place()
    line = f"{where} {what}"
    if doubt == _POINT_TO_POINT and is_trial():
        message = f"{line}. The ranks of a pipeline differ, and fit plays only the first"
        ending.end_process(message, status=2)
    kind = "not_modelled" if doubt in (_MISSING_BYTES, _OTHER_WORKSPACE) else "guess"
    if line not in _numbers and len(_numbers) >= _MAX_LINES:
        line = f"and there are more than these {_MAX_LINES}"
    if (key := f"{doubt} {line}") in _warned:
        return
    _warned.add(key)
    if line not in _numbers:
        _numbers[line] = next(_next_number)
    _core.note(f"guess.{_numbers[line]}", line)
    _core.warn(kind, line)
    _core.note(f"guess.{_numbers[line]}.place", where)
    if doubt == _MISSING_BYTES:
        results.send(not_modelled=f"{where} {what}")


def warn_anew() -> None:
    """A new profile has not heard of the lines so far, and its list must have no gap."""
    _warned.clear()
    for line, number in list(_numbers.items()):
        _core.note(f"guess.{number}", line)


@ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p)  # type: ignore[untyped-decorator]
def _on_doubt(doubt: int, what: bytes) -> None:
    record(os.fsdecode(what), doubt)


def listen() -> None:
    try:
        on_doubt = ctypes.CDLL(None).opmem_virtual_gpu_on_doubt
    except AttributeError:
        raise _core.Error("LD_PRELOAD has lost the virtual GPU's library") from None
    on_doubt(_on_doubt)
    atexit.register(on_doubt, None)
