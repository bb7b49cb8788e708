"""Removes our reporter from a thread while torch.profiler, which needs the same slot, runs."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from opmem._torch import library, private
from opmem._torch.patches import Replacements, SharedPatch


def _wrap(function: Callable[..., Any], starts: bool) -> Callable[..., Any]:
    adapter = library.load()

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if starts:
            adapter.opmem_torch_suspend_thread_reporter()
        try:
            return function(*args, **kwargs)
        finally:
            adapter.opmem_torch_resume_thread_reporter()  # Does nothing while theirs runs.

    return call


class Coexistence(SharedPatch):
    def __init__(self) -> None:
        super().__init__()
        self._replacements = Replacements()
        self._reporter_left_behind = False

    def join(self, profile: ExitStack) -> None:
        super().join(profile)
        profile.callback(self._check_thread, threading.get_ident())

    def _check_thread(self, starter: int) -> None:
        self._reporter_left_behind |= threading.get_ident() != starter

    def _install(self) -> None:
        for attribute in private.PROFILER_STARTS:
            self._replacements.replace(attribute, functools.partial(_wrap, starts=True))
        for attribute in private.PROFILER_STOPS:
            self._replacements.replace(attribute, functools.partial(_wrap, starts=False))

    def _remove(self) -> None:
        # Only its own thread can remove a reporter. So if a profile was stopped from another
        # thread, the wrappers stay. Otherwise torch.profiler could never start on the first thread
        # again.
        if self._reporter_left_behind:
            return
        for attribute in private.PROFILER_STARTS + private.PROFILER_STOPS:
            self._replacements.restore(attribute)
