"""Ends the process where it stands, and under `opmem fit` the whole command."""

import contextlib
import functools
import os
import signal
import sys
from collections.abc import Callable
from typing import Literal, NoReturn

from opmem._virtual_gpu import results
from opmem._virtual_gpu.request import is_trial

Reason = Literal["steps", "memory", "refusal"]
_stop: dict[str, str] = {}


def watch() -> None:
    """Must come before `opmem run` replaces os._exit, so that the profile has stopped by then."""
    os._exit = functools.wraps(os._exit)(functools.partial(_wait_or_exit, os._exit))


def _wait_or_exit(real: Callable[[int], NoReturn], status: int) -> NoReturn:
    if _stop:
        results.send(**_stop)
        # If it exited, a shell or a launcher above it would go on before it is killed.
        os.kill(os.getpid(), signal.SIGSTOP)
    real(status)


def end_process(message: str, status: int, reason: Reason = "refusal") -> NoReturn:
    """An exception would run the program's handlers, which may catch it and go on."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    if is_trial():
        _stop.update(stop=reason, stopped_at=message[:1000])
    else:
        with contextlib.suppress(OSError):
            os.write(2, os.fsencode(f"\nopmem: {message}\n"))
    os._exit(status)  # `opmem run` has made this stop its profile.
