"""Which coroutine or generator a scope or a tag belongs to. Either is a task here."""

from __future__ import annotations

import atexit
import dis
import inspect
from collections.abc import Mapping
from types import FrameType

from opmem import _core, _decorators

_YIELDS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_SUSPENDS = _YIELDS | inspect.CO_COROUTINE

_WITH = {dis.opmap.get("BEFORE_WITH"), dis.opmap.get("SETUP_WITH")}

# These open or close a context for their caller.
_ENTERS = {"__enter__", "__aenter__", "enter_context", "enter_async_context"}
_EXITS = {"__exit__", "__aexit__", "close", "aclose"}
_STEPS = {"next", "anext", "__next__", "__anext__", "send", "asend"}

# Their generators are fixtures and hook wrappers, whose `yield` stands for what runs meanwhile.
_FIXTURE_PACKAGES = {"_pytest", "pluggy", "pytest_asyncio", "pytest_trio"}
_ANYIO_FIXTURE_RUNNER = "_run_tests_and_fixtures"

atexit.register(_core.disable_stacks)


def _last_instruction(frame: FrameType) -> str:
    code, offset = frame.f_code.co_code, frame.f_lasti
    while dis.opname[code[offset]] == "CACHE":
        offset -= 2
    return dis.opname[code[offset]]


def _is_at_with(frame: FrameType) -> bool:
    code, offset = frame.f_code.co_code, frame.f_lasti
    # From Python 3.14, a `with` looks `__enter__` up, and then calls it as any other method.
    return code[offset] in _WITH or dis.opname[code[offset - 2]] == "LOAD_SPECIAL"


def _is_decorator(frame: FrameType) -> bool:
    return frame.f_globals is vars(_decorators)


def _consumer(generator: FrameType) -> FrameType | None:
    """The frame that gets what this one yields, past any that only hand it on."""
    frame = generator.f_back
    while frame is not None and (
        _is_decorator(frame)
        or (
            frame.f_code.co_flags & inspect.CO_GENERATOR
            and _last_instruction(frame) in ("SEND", "YIELD_FROM")
        )
    ):
        frame = frame.f_back
    return frame


def _runs_fixtures(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package in _FIXTURE_PACKAGES or frame.f_code.co_name == _ANYIO_FIXTURE_RUNNER


def owner(caller: FrameType) -> FrameType | None:
    """The frame of the task that a span which `caller` opens follows. None means the thread."""
    code = caller.f_code
    if code.co_code[caller.f_lasti] in _WITH and not code.co_flags & _SUSPENDS:
        return None  # Fast path for the loop's last branch.
    frame: FrameType | None = caller
    while frame is not None:
        code = frame.f_code
        if frame is not caller and _is_decorator(frame):
            pass
        elif code.co_flags & _YIELDS:
            consumer = None if code.co_flags & inspect.CO_ITERABLE_COROUTINE else _consumer(frame)
            if consumer is None:
                return frame
            if _runs_fixtures(consumer):
                return None
            # A context manager steps its generator once. A loop in `__enter__` is a consumer.
            if consumer.f_code.co_name not in _ENTERS or _STEPS.isdisjoint(
                consumer.f_code.co_names
            ):
                return frame
            frame = consumer
        elif code.co_flags & inspect.CO_COROUTINE:
            if code.co_name not in _ENTERS or (frame is caller and _is_at_with(frame)):
                return frame
        elif not code.co_flags & inspect.CO_OPTIMIZED or _is_at_with(frame):
            # A function's `with` ends before any task can be suspended. And what a module or a
            # notebook's cell leaves open outlives the task that runs it.
            return None
        frame = frame.f_back
    return None


def closer(caller: FrameType, tasks: Mapping[int, object], in_thread: bool) -> int | None:
    """Which of the `tasks` that have a span open is closing it, by the id of its frame.

    None means the thread, which has it open too if `in_thread`.
    """
    frame: FrameType | None = caller
    while frame is not None:
        code = frame.f_code
        if code.co_flags & _SUSPENDS:
            if id(frame) in tasks:
                return id(frame)
        elif in_thread and code.co_name not in _EXITS:
            break
        frame = frame.f_back
    return None if in_thread else next(reversed(list(tasks)), None)
