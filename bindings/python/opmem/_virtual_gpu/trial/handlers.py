"""Reads what a program would do with an exception: try again, skip the work, or die."""

from __future__ import annotations

import ast
import dataclasses
import re
from collections.abc import Iterator
from types import FrameType

from opmem._virtual_gpu import guesses, libraries
from opmem._virtual_gpu.trial import source

_CATCHERS = re.compile(r"\b(OutOfMemoryError|RuntimeError|Exception|BaseException)\b")


@dataclasses.dataclass
class Handler:
    line: str
    retries: bool


def around(frame: FrameType) -> Handler | None:
    """The innermost `except` around the frame's line that may catch the error and go on."""
    package = guesses.module_of(frame).partition(".")[0]
    # Python's own handlers, as around a worker process, only pass the error on.
    if package in ("opmem", "torch", "multiprocessing", "threading", "concurrent", "asyncio"):
        return None
    function = guesses.module_of(frame), frame.f_code.co_name
    is_known_to_retry = any(function in each for each in libraries.each("RETRYING_FUNCTIONS"))
    path = _path_in_function(frame)
    for depth, handler, caught in _handlers_on(path, frame):
        goes_on = not isinstance(handler.body[-1], ast.Raise)
        if goes_on and _CATCHERS.search(caught):
            retries = _repeats_call(handler, path[-1]) or _loops_back(path[: depth + 1], handler)
            line = f"{frame.f_code.co_filename}:{handler.lineno}"
            return Handler(line, retries or is_known_to_retry)
    return None


def expects_another_item(frames: list[FrameType]) -> bool:
    """Whether they are in a call of `next` whose StopIteration nothing would catch."""
    for frame in frames:
        for _, _, caught in _handlers_on(_path_in_function(frame), frame):
            if "StopIteration" in caught or caught == "Exception":
                return False
    caller = next((each for each in frames if each.f_code.co_name != "__next__"), None)
    statement = _path_in_function(caller)[-1:] if caller else []
    return any(
        isinstance(node, ast.Call) and ast.unparse(node.func) == "next" and len(node.args) == 1
        for each in statement
        if not isinstance(each, source.LOOPS)
        for node in ast.walk(each)
    )


def _path_in_function(frame: FrameType) -> list[ast.stmt]:
    path = source.statements_around(frame.f_code.co_filename, frame.f_lineno or 0)
    functions = [i for i, node in enumerate(path) if isinstance(node, source.FUNCTIONS)]
    return path[functions[-1] + 1 :] if functions else path


def _handlers_on(
    path: list[ast.stmt], frame: FrameType
) -> Iterator[tuple[int, ast.ExceptHandler, str]]:
    """Innermost first, each with its depth and the types that it catches."""
    for depth, node in reversed(list(enumerate(path))):
        if isinstance(node, ast.Try) and frame.f_lineno in source.lines_of(node.body):
            for handler in node.handlers:
                yield depth, handler, ast.unparse(handler.type) if handler.type else "Exception"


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
    return any(isinstance(node, ast.Break) for node in handler.body)
