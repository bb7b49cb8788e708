"""Puts a `with` around a function's body, and leaves it the kind of function that it was.

While a wrapper is suspended it holds no argument and nothing that was yielded or sent, so that
their lifetimes stay as they are. Hence the lists of one item, which give it up as it is used.
"""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

_NewSpan: TypeAlias = Callable[[], AbstractContextManager[None]]
_Function: TypeAlias = Callable[..., Any]


def inside(new_span: _NewSpan, function: _Function) -> _Function:
    """A function whose every call runs `function` inside a new span."""
    if inspect.iscoroutinefunction(function):
        wrapper = _coroutine(new_span, function)
    elif inspect.isasyncgenfunction(function):
        wrapper = _async_generator(new_span, function)
    elif inspect.isgeneratorfunction(function):
        wrapper = _generator(new_span, function)
        code = getattr(function, "__code__", None)
        if code is not None and code.co_flags & inspect.CO_ITERABLE_COROUTINE:
            wrapper = types.coroutine(wrapper)
    else:
        wrapper = _plain(new_span, function)
    return functools.wraps(function)(wrapper)


def _plain(new_span: _NewSpan, function: _Function) -> _Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        with new_span():
            return function(*args, **kwargs)

    return call


def _generator(new_span: _NewSpan, function: _Function) -> _Function:
    # Not `yield from`, under which this frame is not running while the inner one is closed.
    def call(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with new_span():
            inner = function(*args, **kwargs)
            del args, kwargs
            resume = inner.send
            held: list[Any] = [None]
            while True:
                try:
                    held.append(resume(held.pop()))
                except StopIteration as stop:
                    return stop.value
                try:
                    held.append((yield held.pop()))
                    resume = inner.send
                except BaseException as error:
                    held.append(error)
                    resume = inner.throw

    return call


def _coroutine(new_span: _NewSpan, function: _Function) -> _Function:
    def start(*args: Any, **kwargs: Any) -> Any:
        # A function that is only marked as a coroutine's may return any awaitable.
        made = function(*args, **kwargs)
        return made if inspect.iscoroutine(made) else _wait(made)

    run = types.coroutine(_generator(new_span, start))

    async def call(*args: Any, **kwargs: Any) -> Any:
        running = run(*args, **kwargs)
        del args, kwargs
        return await running

    return call


def _first_step(inner: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Hides `inner` from the event loop, which would close it at the same time as its wrapper."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


async def _wait(step: Awaitable[Any]) -> Any:
    """A cancellation runs under the frames that await a coroutine, but not a bare step."""
    return await step


def _async_generator(new_span: _NewSpan, function: _Function) -> _Function:
    async def call(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        with new_span():
            inner = function(*args, **kwargs)
            del args, kwargs
            held: list[Any] = [_first_step(inner)]
            while True:
                try:
                    held.append(await _wait(held.pop()))
                except StopAsyncIteration:
                    return
                try:
                    held.append(inner.asend((yield held.pop())))
                except BaseException as error:
                    held.append(inner.athrow(error))

    return call
