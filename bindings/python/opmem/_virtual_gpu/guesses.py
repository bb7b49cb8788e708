"""Records the lines at which the virtual GPU had to guess."""

from __future__ import annotations

import _thread
import atexit
import contextlib
import ctypes
import itertools
import os
import sys
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

from opmem import _core
from opmem._library_code import is_library_file, path_in_package
from opmem._virtual_gpu import ending, results
from opmem._virtual_gpu.request import is_trial

_MISSING_BYTES, _OTHER_WORKSPACE, _POINT_TO_POINT = range(1, 4)  # As GuessEffect.
_MAX_PLACES = 100  # For each kind.


class Place(NamedTuple):
    line: str  # The program's own, if it has one in the stack.
    library: str = ""  # The line inside that one, in a library other than torch.

    def __str__(self) -> str:
        return f"{self.line} (in {self.library})" if self.library else self.line


class Guess(NamedTuple):
    kind: str  # A name from guess_kinds.h.
    subject: str
    line: str
    library: str


_numbers: dict[Guess, int] = {}
_next_number = itertools.count(1)
_warned: set[Guess] = set()
_playing_peer: set[int] = set()  # Threads.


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


def _place(frames: Iterator[FrameType] | None = None) -> Place:
    library = ""
    for frame in frames or _stack():
        file = frame.f_code.co_filename
        if module_of(frame).partition(".")[0] in ("opmem", "torch"):
            continue
        if not is_library_file(file):
            return Place(f"{file}:{frame.f_lineno}", library)
        if not library and (inside := path_in_package(file)):
            library = f"{inside}:{frame.f_lineno}"
    return Place(library or "a thread of torch's")


def place(frames: Iterator[FrameType] | None = None) -> str:
    """Where the program is, for a message."""
    return str(_place(frames))


@contextlib.contextmanager
def playing_peer() -> Iterator[None]:
    """Around a message to or from a rank that is played too, which is then no guess."""
    _playing_peer.add(_thread.get_ident())
    try:
        yield
    finally:
        _playing_peer.discard(_thread.get_ident())


def user_line() -> str:
    """The program's own line, or nothing in a library's command."""
    where = _place()
    return where.line if where.library else ""


def _caller() -> str:
    return next((each for each in map(module_of, _stack()) if each != __name__), "")


def _note(guess: Guess) -> None:
    """profiler/fit/trial/guesses.cpp reads these."""
    for field, value in guess._asdict().items():
        _core.note(f"guess.{_numbers[guess]}.{field}", value)


def _record(effect: int, words: str, kind: str, subject: str) -> None:
    if effect == _POINT_TO_POINT and _thread.get_ident() in _playing_peer:
        return
    if kind == "time" and _caller() == "torch.nn.parallel.distributed":
        return  # It times its steps only for its own log.
    where = _place()
    if effect == _POINT_TO_POINT and is_trial():
        message = f"{where} {words}, in a way that opmem cannot follow: use torch.distributed.isend"
        ending.end_process(message, status=2)
    guess = Guess(kind, subject, *where)
    if guess not in _numbers and sum(each.kind == kind for each in list(_numbers)) >= _MAX_PLACES:
        where = Place("another line")
        guess = Guess(kind, subject, *where)
    if guess in _warned:
        return
    _warned.add(guess)
    if guess not in _numbers:
        _numbers[guess] = next(_next_number)
    _note(guess)
    is_modelled = effect not in (_MISSING_BYTES, _OTHER_WORKSPACE)
    _core.warn("guess" if is_modelled else "not_modelled", f"{where} {words}")
    if effect == _MISSING_BYTES:
        results.send(not_modelled=f"{where} {words}")


def make(kind: str, subject: str = "") -> None:
    """Records a guess at the program's current line. `kind` is a name from guess_kinds.h."""
    ctypes.CDLL(None).opmem_virtual_gpu_guess_by_name(kind.encode(), os.fsencode(subject))


def has_read_unknown_value() -> bool:
    return any(each.kind in ("value", "branch") for each in list(_numbers))


def warn_anew() -> None:
    """A new profile has not heard of the guesses so far, and its list must have no gap."""
    _warned.clear()
    for guess in list(_numbers):
        _note(guess)


@ctypes.CFUNCTYPE(None, ctypes.c_int, *[ctypes.c_char_p] * 3)  # type: ignore[untyped-decorator]
def _on_guess(effect: int, *texts: bytes) -> None:
    _record(effect, *map(os.fsdecode, texts))


def listen() -> None:
    try:
        on_guess = ctypes.CDLL(None).opmem_virtual_gpu_on_guess
    except AttributeError:
        raise _core.Error("LD_PRELOAD has lost the virtual GPU's library") from None
    on_guess(_on_guess)
    atexit.register(on_guess, None)
