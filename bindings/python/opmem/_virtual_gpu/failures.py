"""Under `opmem fit`: ends the run when an out-of-memory error reaches Python.

One that torch catches by itself, as when cuDNN tries a smaller workspace, never gets that far.
"""

from __future__ import annotations

import ast
import linecache
import sys
from types import FrameType
from typing import Any

from opmem._virtual_gpu import ending, guesses

_CATCHERS = ("OutOfMemoryError", "RuntimeError", "Exception")


def end_at_first(torch: Any) -> None:
    # Python makes the exception's object before it runs any handler.
    def made(error: BaseException, *arguments: Any) -> None:
        # Inductor raises this for a kernel that needs too much shared memory, and tries another.
        if arguments and str(arguments[0]).startswith("out of resource"):
            return
        handlers = filter(None, map(_handler_in, guesses.frames_from(sys._getframe().f_back)))
        ending.end_process(next(handlers, ""), status=0, reason="memory")

    torch.cuda.OutOfMemoryError.__init__ = made


def _handler_in(frame: FrameType) -> str | None:
    """The line of an `except` around the frame's line, which may swallow the error."""
    file, line = frame.f_code.co_filename, frame.f_lineno or 0
    if guesses.module_of(frame).partition(".")[0] in ("opmem", "torch"):
        return None
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return None
    for node in ast.walk(tree):
        if not isinstance(node, ast.Try) or node.lineno < frame.f_code.co_firstlineno:
            continue
        if not node.lineno <= line <= (node.body[-1].end_lineno or 0):
            continue
        for handler in node.handlers:
            caught = ast.unparse(handler.type) if handler.type else "Exception"
            goes_on = not isinstance(handler.body[-1], ast.Raise)
            if goes_on and any(name in caught for name in _CATCHERS):
                return f"{file}:{handler.lineno}"
    return None
