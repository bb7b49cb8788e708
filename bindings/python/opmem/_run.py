"""Under `opmem run`: attaches the process's profile, which the library started, to Python."""

import atexit
import functools
import os
from typing import NoReturn

from opmem import _core, _frameworks


def attach() -> None:
    options = _core.run_options()
    if options is None:
        return
    attachment = _frameworks.Attachment(options)
    real_exit = os._exit

    def stop() -> None:
        attachment.close()
        _core.stop_run()

    # multiprocessing's forked workers leave this way, which runs no exit handler.
    @functools.wraps(real_exit)
    def exit_after_stopping(status: int) -> NoReturn:
        _core.stop_run()
        real_exit(status)

    exit_after_stopping.__module__ = "os"  # Where pickle finds it.
    os._exit = exit_after_stopping
    # Before the interpreter frees the program's tensors, so that they show as live.
    atexit.register(stop)
