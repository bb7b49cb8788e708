"""What a program tells the profiler: scopes, tags, steps and its own allocations."""

from __future__ import annotations

import functools
import inspect
import operator
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from opmem import _core

_Function = TypeVar("_Function", bound=Callable[..., Any])
_MAX_SIZE = 1 << 47


def is_being_compiled() -> bool:
    """Whether torch.compile is tracing the caller. A call into our C++ would break its graph."""
    compiler = sys.modules.get("torch.compiler")
    return compiler is not None and bool(compiler.is_dynamo_compiling())


class _Span:
    """A context manager that also decorates functions, and may be entered more than once."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(
                f"opmem.{type(self).__name__} takes a name, as a str, not {type(name).__name__}"
            )
        self.name = name
        self._open: list[_core.Scope | _core.Tag] = []

    def _begin(self) -> _core.Scope | _core.Tag:
        raise NotImplementedError

    def _fresh(self) -> _Span:
        raise NotImplementedError

    def __enter__(self) -> None:
        if not is_being_compiled():
            self._open.append(self._begin())

    def __exit__(self, *exception: object) -> None:
        if is_being_compiled():
            return
        if self._open:
            self._open.pop().end()
        else:
            _core.warn("scope_ended_twice", f"{self.name!r} was ended when it was not open")

    def __call__(self, function: _Function) -> _Function:
        # Each call has a span of its own, since calls may overlap on several threads.
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with self._fresh():
                return function(*args, **kwargs)

        @functools.wraps(function)
        async def call_async(*args: Any, **kwargs: Any) -> Any:
            with self._fresh():
                return await function(*args, **kwargs)

        return cast(_Function, call_async if inspect.iscoroutinefunction(function) else call)


class record_function(_Span):
    """A scope with a row of its own: a context manager, or a decorator.

    `args` is accepted, as in PyTorch, and not recorded.
    """

    def __init__(self, name: str, args: str | None = None) -> None:
        super().__init__(name)

    def _begin(self) -> _core.Scope:
        return _core.Scope(self.name)

    def _fresh(self) -> record_function:
        return record_function(self.name)


class tag(_Span):
    """Names the blocks that this thread allocates inside it: a context manager, or a decorator.

    Nested tags are joined by ":", unless `replace` drops the enclosing ones.
    """

    def __init__(self, name: str, role: str | None = None, *, replace: bool = False) -> None:
        super().__init__(name)
        self._role = role
        self._replace = replace
        if role is not None and not is_being_compiled():
            _core.role_code(role)  # Refuses an unknown role here, not at first use.

    def _begin(self) -> _core.Tag:
        return _core.Tag(self.name, self._role, self._replace)

    def _fresh(self) -> tag:
        return tag(self.name, self._role, replace=self._replace)


def step() -> None:
    """Marks the end of one step of a loop, for `growth()`."""
    if not is_being_compiled():
        _core.step()


def _address(value: int) -> int:
    address = operator.index(value)
    if not 0 < address < 1 << 64:
        raise ValueError(f"address is {address}, and must be a positive 64-bit number")
    return address


def _size(name: str, value: int | None) -> int:
    size = 0 if value is None else operator.index(value)
    if not 0 <= size <= _MAX_SIZE:
        raise ValueError(f"{name} is {size}, and cannot be negative or above 128 TiB")
    return size


def report_alloc(
    address: int, size: int, *, device: str = "cpu", requested: int | None = None
) -> None:
    """Reports a block that your own allocator has just obtained."""
    actual, asked = _size("size", operator.index(size)), _size("requested", requested)
    if asked > actual:
        raise ValueError(f"requested is {asked}, which is more than the block's size, {actual}")
    _core.report_alloc(_address(address), actual, str(device), asked)


def report_free(address: int, *, device: str = "cpu", size: int | None = None) -> None:
    """Reports a block before it is released. Only one older than the profile needs `size`."""
    _core.report_free(_address(address), _size("size", size), str(device))


def name_block(block: Any, name: str = "", role: str | None = None, *, device: str = "cpu") -> None:
    """Names a live block for its whole life: a torch tensor, a NumPy array or an address.

    `device` is for an address. A block that the profile has not seen is left alone.
    """
    if hasattr(block, "untyped_storage"):
        address, device = block.untyped_storage().data_ptr(), block.device
    elif hasattr(block, "__array_interface__"):
        while hasattr(block.base, "__array_interface__"):
            block = block.base
        address, device = block.__array_interface__["data"][0], "cpu"
    else:
        address = _address(block)
    _core.name_block(address, str(device), name, role)
