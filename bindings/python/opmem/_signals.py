"""Keeps the program's signal handlers and our own code from harming each other."""

import functools
import traceback
from collections.abc import Callable
from typing import Any, TypeVar, cast

from opmem import _core

_Method = TypeVar("_Method", bound=Callable[..., Any])


def on_failure(undo: Callable[[Any, BaseException], None]) -> Callable[[_Method], _Method]:
    """Decorates a method: if it raises, `undo(self, error)` runs, and no handler interrupts that.

    Unlike a `try`, this also covers the method's first step, where Python runs handlers too.
    """

    def decorate(method: _Method) -> _Method:
        guarded = functools.partial(_core.call_or_undo, method, undo)
        return cast(_Method, _core.as_method(functools.update_wrapper(guarded, method)))

    return decorate


def came_from_handler(error: BaseException) -> bool:
    """Whether a signal handler raised it. A handler is given the frame that it interrupted."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        arguments = list(frame.f_locals.values())
        arguments += [each for rest in arguments if type(rest) is tuple for each in rest]
        if frame.f_back is not None and any(each is frame.f_back for each in arguments):
            return True
    return False
