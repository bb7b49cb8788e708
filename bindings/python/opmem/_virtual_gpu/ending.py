"""Ends the process where it stands, and under `opmem fit` the whole command."""

import contextlib
import functools
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from opmem import _sandbox

# `opmem fit` waits for this file, which holds a word for the reason and then a message.
_FILE = os.environ.get("OPMEM_FIT_ENDING")
_told: str | None = None


def is_trial() -> bool:
    return _FILE is not None


def watch() -> None:
    """Must come before `opmem run` replaces os._exit, so that the profile has stopped by then."""
    if _FILE is not None:
        exit_now = functools.partial(_hold_or_exit, os._exit, _FILE)
        os._exit = functools.wraps(os._exit)(exit_now)


def _hold_or_exit(real: Callable[[int], NoReturn], file: str, status: int) -> NoReturn:
    if _told is not None:
        with contextlib.suppress(OSError):
            with open(part := f"{file}.{os.getpid()}", "wb") as out:
                out.write(os.fsencode(_told))
            _sandbox.keep(file)
            os.rename(part, file)
            # If it exited, a shell or a launcher above it would go on before it is killed.
            os.kill(os.getpid(), signal.SIGSTOP)
    real(status)


def end_process(message: str, status: int, reason: str = "refusal") -> NoReturn:
    """An exception would run the program's handlers, which may catch it and go on."""
    global _told
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    if is_trial():
        _told = f"{reason}\n{message}"
    else:
        with contextlib.suppress(OSError):
            os.write(2, os.fsencode(f"\nopmem: {message}\n"))
    os._exit(status)  # `opmem run` has made this stop its profile.
