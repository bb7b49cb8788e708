"""Reads and writes the variables of the user's running functions."""

from __future__ import annotations

import ast
import contextlib
import operator
import re
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from opmem._virtual_gpu.trial.job import main_frames

_CO_OPTIMIZED = 1  # Of a function's code, as opposed to a module's or a class's.
_PROGRESS_BARS = re.compile(r"(.*\.)?(tqdm|track|progress_bar|enumerate)")
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.Mod: operator.mod,
}

_ORDERS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}

Names = dict[str, Any]


@contextlib.contextmanager
def _variables(frame: FrameType) -> Iterator[Names]:
    """Before Python 3.13 a function's are a copy, which would keep its tensors alive."""
    variables = frame.f_locals
    is_copy = sys.version_info < (3, 13) and frame.f_code.co_flags & _CO_OPTIMIZED
    # The frame, this function and the call hold it. A fourth holder had it from `locals()`.
    is_ours = is_copy and sys.getrefcount(variables) <= 3
    try:
        yield variables
    finally:
        if is_ours:
            variables.clear()


def evaluate(node: ast.expr, names: Names) -> Any:
    """None unless it is only names, attributes, keys, lengths and arithmetic."""
    with contextlib.suppress(Exception):
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return names[node.id]
            case ast.Attribute():
                return getattr(evaluate(node.value, names), node.attr)
            case ast.Subscript(slice=ast.Constant(value=str(key))):
                return evaluate(node.value, names).get(key)  # A defaultdict must gain no key.
            case ast.Tuple() | ast.List() | ast.Set():
                return [evaluate(each, names) for each in node.elts]
            case ast.BinOp():
                left, right = evaluate(node.left, names), evaluate(node.right, names)
                if type(left) in (int, float) and type(right) in (int, float):
                    return _ARITHMETIC[type(node.op)](left, right)
            case ast.Call(func=ast.Name(id="int"), args=[number]):
                if type(value := evaluate(number, names)) in (int, float):
                    return int(value)
            case ast.Call(func=ast.Attribute(value=owner, attr="get"), args=[ast.Constant(), *_]):
                if hasattr(settings := evaluate(owner, names), "keys"):
                    return settings.get(*(evaluate(each, names) for each in node.args))
            case ast.Call(func=ast.Name(id="getattr")):
                return getattr(*(evaluate(each, names) for each in node.args))
            case ast.Call(func=ast.Name(id="len"), args=[sized]):
                return len(evaluate(sized, names))
            case ast.Call(func=ast.Name(id="range" | "trange")):
                return range(*(evaluate(each, names) for each in node.args))
            case ast.Call(func=ast.Name(id="zip")):  # What bounds its length.
                parts = (evaluate(each, names) for each in node.args)
                return min((each for each in parts if isinstance(each, (range, list))), key=len)
            case ast.Call(args=[inner, *_]) if _PROGRESS_BARS.fullmatch(ast.unparse(node.func)):
                return evaluate(inner, names)
    return None


def truth(test: ast.expr, names: Names) -> bool | None:
    """None unless it is a setting, or one comparison, of plain values."""
    plain = (bool, int, float, str)
    match test:
        case ast.Compare(left=left, ops=[ast.Is() | ast.IsNot() as order], comparators=[right]):
            if ast.unparse(right) == "None" and isinstance(left, (ast.Name, ast.Attribute)):
                return (evaluate(left, names) is None) == isinstance(order, ast.Is)
        case ast.Compare(left=left, ops=[order], comparators=[right]):
            sides = evaluate(left, names), evaluate(right, names)
            with contextlib.suppress(KeyError, TypeError):
                if all(type(each) in plain for each in sides):
                    return bool(_ORDERS[type(order)](*sides))
        case (
            ast.Name()
            | ast.Attribute()
            | ast.BinOp()
            | ast.Subscript(slice=ast.Constant(value=str()))
            | ast.Call(func=ast.Attribute(attr="get") | ast.Name(id="getattr"))
        ):
            if (value := evaluate(test, names)) is None or type(value) in plain:
                return bool(value)
    return None


def jump(frame: FrameType, line: int) -> None:
    """As a debugger does. Call it as a line of that frame begins."""
    frame.f_trace = lambda *event: None  # Python 3.11 asks for one, and does not call it.
    frame.f_lineno = line  # type: ignore[misc]
    frame.f_trace = None


def names_in(frame: FrameType) -> Names:
    with _variables(frame) as own:
        return {**frame.f_globals, **own}


def frame_of(code: CodeType) -> FrameType | None:
    return next((frame for frame in main_frames() if frame.f_code is code), None)


def accessors(code: CodeType, target: ast.expr) -> dict[str, Any]:
    """They hold no frame, which would keep its tensors alive once it has returned."""

    def read() -> object:
        frame = frame_of(code)
        return None if frame is None else evaluate(target, names_in(frame))

    def write(value: int) -> None:
        if (frame := frame_of(code)) is None:
            return
        with _variables(frame) as variables:
            if isinstance(target, ast.Attribute):
                owner = evaluate(target.value, {**frame.f_globals, **variables})
                setattr(owner, target.attr, value)
            elif isinstance(target, ast.Subscript):
                names = {**frame.f_globals, **variables}
                evaluate(target.value, names)[evaluate(target.slice, names)] = value
            elif (name := ast.unparse(target)) not in variables:
                frame.f_globals[name] = value
            else:
                variables[name] = value
                if sys.version_info < (3, 13):
                    import ctypes

                    ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)

    return {"read": read, "write": write}


def globals_of(file: str) -> Names:
    every = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    return next((each for each in every if each.get("__file__") == file), {})


def names_for(file: str) -> Names:
    """The variables of the running functions, and that file's globals. Inner ones win."""
    names = dict(globals_of(file))
    for frame in reversed(list(main_frames())):
        if frame.f_code.co_filename == file:
            names |= names_in(frame)
    return names
