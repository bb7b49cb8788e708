"""Reads what an `except` does with an out-of-memory error: try again, or skip the work."""

from __future__ import annotations

import ast
import dataclasses
from types import FrameType

from opmem._virtual_gpu import guesses
from opmem._virtual_gpu.trial import source

_CATCHERS = ("OutOfMemoryError", "RuntimeError", "Exception")


@dataclasses.dataclass
class Handler:
    line: str
    retries: bool


def around(frame: FrameType) -> Handler | None:
    """The innermost `except` around the frame's line that may catch the error and go on."""
    if guesses.module_of(frame).partition(".")[0] in ("opmem", "torch"):
        return None
    file, line = frame.f_code.co_filename, frame.f_lineno or 0
    path = source.statements_around(file, line)
    functions = [i for i, node in enumerate(path) if isinstance(node, source.FUNCTIONS)]
    path = path[functions[-1] + 1 :] if functions else path
    for depth, node in reversed(list(enumerate(path))):
        if not isinstance(node, ast.Try) or line > (node.body[-1].end_lineno or 0):
            continue
        for handler in node.handlers:
            caught = ast.unparse(handler.type) if handler.type else "Exception"
            goes_on = not isinstance(handler.body[-1], ast.Raise)
            if goes_on and any(name in caught for name in _CATCHERS):
                retries = _repeats_call(handler, path[-1]) or _loops_back(
                    path[: depth + 1], handler
                )
                return Handler(f"{file}:{handler.lineno}", retries)
    return None


def _repeats_call(handler: ast.ExceptHandler, failed: ast.stmt) -> bool:
    """As in `except OutOfMemoryError: train(batch // 2)`."""
    value = getattr(failed, "value", None)
    return isinstance(value, ast.Call) and ast.unparse(value.func) in source.calls_in(handler.body)


def _loops_back(path: list[ast.stmt], handler: ast.ExceptHandler) -> bool:
    """Whether the nearest loop is over attempts, and not over the work: success leaves it."""
    attempt = path[-1]
    loop = next((node for node in reversed(path) if isinstance(node, source.LOOPS)), None)
    if loop is None or not isinstance(attempt, ast.Try):
        return False
    success = [*attempt.body, *attempt.orelse]
    success += [node for node in loop.body if node.lineno > attempt.lineno]
    if any(isinstance(node, (ast.Break, ast.Return)) for node in success):
        return True
    if not isinstance(loop, ast.While):
        return False
    # A flag ends it on success, or it tries ever larger sizes until the handler ends it.
    flags = [node for node in success if isinstance(node, ast.Assign)]
    flags = [node for node in flags if isinstance(node.value, ast.Constant)]
    if source.names_set_in(flags) & source.names_in(loop.test):
        return True
    return any(isinstance(node, ast.Break) for node in ast.walk(handler))
