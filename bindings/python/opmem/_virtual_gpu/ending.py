"""Ends the process where it stands, and under `opmem fit` the whole command."""

import atexit
import contextlib
import functools
import os
import signal
import sys
from collections.abc import Callable
from typing import Any, Literal, NoReturn

from opmem import _core
from opmem._virtual_gpu import results
from opmem._virtual_gpu.request import is_trial, request

# All but "time" end the whole command.
Reason = Literal["steps", "time", "memory", "refusal", "rank"]
_stop: dict[str, Any] = {}
_held: list[object] = []
_before_exit: list[Callable[[], None]] = []
_before_stop: set[Callable[[Reason | None], Reason | None]] = set()


def watch() -> None:
    """Must come before `opmem run` replaces os._exit, so that the profile has stopped by then."""
    atexit.register(id, _QuickExit(os._exit))
    os._exit = functools.wraps(os._exit)(functools.partial(_report_and_exit, os._exit))
    atexit.register(_report)


class _QuickExit:
    """Python drops this after all exit handlers, and would then take seconds to free modules."""

    def __init__(self, real_exit: Callable[[int], NoReturn]) -> None:
        self._exit = real_exit

    def __del__(self) -> None:
        if request.last_process == os.getpid() and _core.has_main_returned():
            _flush()
            self._exit(0)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def before_exit(action: Callable[[], None]) -> None:
    _before_exit.append(action)


def before_stop(action: Callable[[Reason | None], Reason | None]) -> None:
    """It runs after all other results are sent, and gives the reason to report."""
    _before_stop.add(action)


def set_stop(message: str, reason: Reason) -> None:
    _stop.update(stop=reason, stopped_at=message[:1000])


def is_stopped() -> bool:
    return bool(_stop)


def has_failed() -> bool:
    has_raised = getattr(sys, "last_value", None) is not None
    return has_raised or _stop.get("stop") not in (None, "time", "steps")


def keep_refusal_to_process() -> None:
    """So that it fails like any error, and the command goes on."""
    if _stop.get("stop") == "refusal":
        os.write(2, os.fsencode(f"\nopmem: {_stop['stopped_at']}\n"))
        _stop["stop"] = "time"


def hold_main_thread() -> None:
    """For good, if another thread is ending the process and will take long."""
    import ctypes
    import threading

    if threading.current_thread() is not threading.main_thread():
        _held.append(ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(lambda _: _wait_for_ever()))
        ctypes.pythonapi.Py_AddPendingCall(_held[-1], None)


def _wait_for_ever() -> NoReturn:
    while True:
        signal.pause()


def _report() -> None:
    while _before_exit:
        with contextlib.suppress(Exception):
            _before_exit.pop()()
    for action in _before_stop:
        if reason := action(_stop.get("stop")):
            _stop["stop"] = reason
    if _stop:
        results.send(**_stop)
    if _stop.get("stop") == "time":
        _kill_workers()
    elif _stop:
        # If it exited, a shell or a launcher above it would go on before it is killed.
        os.kill(os.getpid(), signal.SIGSTOP)


def _kill_workers() -> None:
    """They would keep a pipe open, and so hold up a shell's next command."""
    if multiprocessing := sys.modules.get("multiprocessing"):
        with contextlib.suppress(Exception):  # A DataLoader raises as it hears of their death.
            for worker in multiprocessing.active_children():
                worker.kill()


def _report_and_exit(real: Callable[[int], NoReturn], status: int) -> NoReturn:
    try:
        _report()
    finally:
        real(status)


def end_process(message: str, status: int, reason: Reason = "refusal") -> NoReturn:
    """An exception would run the program's handlers, which may catch it and go on."""
    _flush()
    if is_trial():
        set_stop(message, reason)
    else:
        with contextlib.suppress(OSError):
            os.write(2, os.fsencode(f"\nopmem: {message}\n"))
    os._exit(status)  # `opmem run` has made this stop its profile.
