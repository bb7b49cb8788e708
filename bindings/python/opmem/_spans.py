"""Scopes and tags, as context managers and as decorators."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar, cast

from opmem import _core, _decorators, _tasks

_Function = TypeVar("_Function", bound=Callable[..., Any])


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
        self._in_tasks: dict[int, list[_core.TaskSpan]] = {}  # By the id of the task's frame.

    def _begin(self) -> _core.Scope | _core.Tag:
        raise NotImplementedError

    def _begin_in(self, task: FrameType) -> _core.TaskSpan | None:
        raise NotImplementedError

    def _fresh(self) -> _Span:
        raise NotImplementedError

    def __enter__(self) -> None:
        if is_being_compiled():
            return
        if _core.is_in_task():
            task = _tasks.owner(sys._getframe(1))
            if task is not None and (opened := self._begin_in(task)):
                self._in_tasks.setdefault(id(task), []).append(opened)
                return
        self._open.append(self._begin())

    def __exit__(self, *exception: object) -> None:
        if is_being_compiled():
            return
        if self._in_tasks:
            task = _tasks.closer(sys._getframe(1), self._in_tasks, bool(self._open))
            if task is not None:
                opened = self._in_tasks[task]
                opened.pop().end()
                if not opened:
                    del self._in_tasks[task]
                return
        if self._open:
            self._open.pop().end()
        else:
            _core.warn("scope_ended_twice", f"{self.name!r} was ended when it was not open")

    def __call__(self, function: _Function) -> _Function:
        # Each call has a span of its own, since calls may overlap.
        return cast(_Function, _decorators.inside(self._fresh, function))


class record_function(_Span):
    """A scope with a row of its own: a context manager, or a decorator.

    In a coroutine or a generator it counts only while that one runs.
    `args` is accepted, as in PyTorch, and not recorded.
    """

    def __init__(self, name: str, args: str | None = None) -> None:
        _Span.__init__(self, name)  # Quicker than super().

    def _begin(self) -> _core.Scope:
        return _core.Scope(self.name)

    def _begin_in(self, task: FrameType) -> _core.TaskSpan | None:
        return _core.task_scope(task, self.name)

    def _fresh(self) -> record_function:
        return record_function(self.name)


class tag(_Span):
    """Names the blocks that are allocated inside it: a context manager, or a decorator.

    It belongs to the coroutine or generator that opens it, or else to the thread.
    Nested tags are joined by ":", unless `replace` drops the enclosing ones.
    """

    def __init__(self, name: str, role: str | None = None, *, replace: bool = False) -> None:
        _Span.__init__(self, name)
        self._role = role
        self._replace = replace
        if role is not None and not is_being_compiled():
            _core.role_code(role)  # Refuses an unknown role here, not at first use.

    def _begin(self) -> _core.Tag:
        return _core.Tag(self.name, self._role, self._replace)

    def _begin_in(self, task: FrameType) -> _core.TaskSpan | None:
        return _core.task_tag(task, self.name, self._role, self._replace)

    def _fresh(self) -> tag:
        return tag(self.name, self._role, replace=self._replace)
