"""Makes `inspect.getmodule` quick in the sandbox, where each call on a file takes a round trip.

It resolves the path of every imported module, one folder at a time, and torch calls it as it
registers ops. That is two thirds of all the calls on files while a job imports its libraries.
"""

import functools
import os
import sys
from typing import Any


def remember_folders() -> None:
    """Only for `inspect`, which also keeps each answer for good."""
    real = os.path.realpath
    real_folder = functools.cache(real)

    @functools.wraps(real)
    def realpath(filename: Any, **named: Any) -> Any:
        if sys._getframe(1).f_globals.get("__name__") != "inspect" or os.path.islink(filename):
            return real(filename, **named)
        folder, name = os.path.split(filename)
        return os.path.join(real_folder(folder), name)

    os.path.realpath = realpath
