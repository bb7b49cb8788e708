"""Applies a change by running the very text that tells the user what to write."""

from __future__ import annotations

import ast
import contextlib
import importlib
import os
import re
import sys
import textwrap
from collections.abc import Iterator, Mapping
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from opmem._library_code import is_library_file
from opmem._virtual_gpu import guesses
from opmem._virtual_gpu.changes import record
from opmem._virtual_gpu.trial import source

_DEEPEST_NAME = 3  # A variable and its attributes.


class Site(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file.removeprefix(os.path.join(os.getcwd(), ''))}:{self.line}"

    def statement(self) -> Site:
        """The first line of the statement that it is part of."""
        around = source.statements_around(self.file, self.line)
        return Site(self.file, around[-1].lineno) if around else self


def callers() -> Iterator[FrameType]:
    """Innermost first, without opmem's own."""
    frames = guesses.frames_from(sys._getframe())
    return (frame for frame in frames if not guesses.module_of(frame).startswith("opmem."))


def is_users(frame: FrameType) -> bool:
    """Not the methods that make a dataclass. An installed program's own code is its `__main__`."""
    file, function = frame.f_code.co_filename, frame.f_code.co_name
    if function == "__post_init__" or (file, function) == ("<string>", "__init__"):
        return False
    return not is_library_file(file) or guesses.module_of(frame) == "__main__"


def libraries_between() -> Iterator[FrameType]:
    """The callers up to the user's code."""
    for frame in callers():
        if is_users(frame):
            return
        yield frame


def is_called_by_user() -> bool:
    return next(libraries_between(), None) is None


def _site_of(frame: FrameType) -> Site:
    return Site(frame.f_code.co_filename, frame.f_lineno)


def site() -> Site:
    return _site_of(next(filter(is_users, callers()), None) or next(callers()))


def _attributes(value: Any) -> dict[str, Any]:
    if issubclass(type(value), (type, ModuleType)):
        return {}
    try:
        own = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return {**own, **own.get("_modules", {})}


def _name_in(frame: FrameType, wanted: object) -> str | None:
    """An expression for it, such as `trainer.model`."""
    variables = frame.f_locals
    named = dict(variables)
    # Before 3.13 a function's frame keeps that copy, which would keep its tensors alive.
    if sys.version_info < (3, 13) and frame.f_code.co_flags & 1:  # CO_OPTIMIZED
        variables.clear()
    for _ in range(_DEEPEST_NAME):
        if found := next((name for name, value in named.items() if value is wanted), None):
            return found
        named = {
            f"{name}.{attribute}": member
            for name, value in named.items()
            for attribute, member in _attributes(value).items()
        }
    return None


@contextlib.contextmanager
def refusing_on_error(kind: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        record.refuse(kind, f"{type(error).__name__}: {error}")


def packages_in(expressions: Mapping[str, str]) -> list[str]:
    names = (source.names_in(ast.parse(text)) for text in expressions.values())
    return sorted(set().union(*names))


def evaluate(kind: str, expressions: Mapping[str, str]) -> dict[str, Any]:
    """Their only names are those of packages."""
    with refusing_on_error(kind):
        modules = {name: importlib.import_module(name) for name in packages_in(expressions)}
        return {name: eval(text, modules) for name, text in expressions.items()}


def keywords(kind: str, at: Site, callee: str, /, **expressions: str) -> dict[str, Any]:
    """Records that these are passed to the call at that line, and returns their values."""
    values = evaluate(kind, expressions)
    lines = [f"    {name}={text}," for name, text in expressions.items()]
    modules = packages_in(expressions)
    imports = f"import {' and '.join(modules)}, and " if modules else ""
    record.add_edit(kind, "\n".join([f"{at}: {imports}pass to {callee}:", *lines]))
    return values


def _before_lists(at: Site, name: str) -> Site:
    """The first statement that keeps a model's parameters, since it was last set or loaded."""
    path = source.statements_around(at.file, at.line)
    for statement in reversed(source.block_of(at.file, path) if path else []):
        text = ast.unparse(statement)
        if statement.lineno >= at.line or not re.search(rf"\b{re.escape(name)}\b", text):
            continue
        if re.search(rf"^\s*{re.escape(name)}\b[\w.]* = |load_state_dict", text, re.MULTILINE):
            break
        if "parameters(" in text and (isinstance(statement, ast.Assign) or ".append(" in text):
            at = Site(at.file, statement.lineno)
    return at


def insert(kind: str, subject: Any, code: str, name: str = "model") -> Any:
    """Runs the code as if it stood before the user's line, with "MODEL" standing for `subject`.
    Returns what that name then has."""
    names = ((_name_in(frame, subject), _site_of(frame)) for frame in callers() if is_users(frame))
    own_name, at = next((each for each in names if each[0]), (None, site()))
    text = textwrap.dedent(code).strip()
    variables = {"MODEL": subject}
    with refusing_on_error(kind):
        exec(compile(text, "<opmem's change>", "exec"), variables)
    at, where = at.statement(), "before this line"
    if own_name and record.is_asked("shard", "offload"):
        at = _before_lists(at, own_name)
    if own_name is None:
        where = f"set `{name}` to the {type(subject).__name__} in a statement of its own. "
        where += "Between that and the rest of this line"
    lines = textwrap.indent(text.replace("MODEL", own_name or name), "    ")
    record.add_edit(kind, f"{at}: {where}, add:\n{lines}")
    return variables["MODEL"]
