"""Tells from the program's source whether a value that it reads from the card decides anything.

The value is followed through its function's expressions and variables, and through a return into
the caller. Wrapping it would show more, but would change its type under the program.
"""

from __future__ import annotations

import ast
import atexit
import contextlib
import ctypes
import enum
import functools
import itertools
import linecache
import re
import sys
import warnings
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

from opmem._virtual_gpu import libraries
from opmem._virtual_gpu.guesses import frames_from, module_of

_BOOL, _INTEGER, _FLOAT = range(3)  # As ValueType, in reads.cpp.


class Use(enum.IntEnum):  # As in reads.cpp.
    NONE = 0
    PRINTING = 1  # Inside torch's own code that prints a tensor.
    BRANCH = 2
    SIZE = 3
    MUST_BE_TRUE = 4  # Or else the program raises an error.
    MUST_BE_FALSE = 5


class _Value(NamedTuple):
    type: int
    is_scalar: bool
    is_derived: bool = False  # A comparison has made a bool of what was read.
    place_in_tuple: int | None = None


_READS = re.compile("item|tolist|cpu|to|numpy|equal|allclose|is_nonzero|copy_")
_KEEPS_VALUE = re.compile(
    "int|float|bool|round|ceil|floor|abs|sum|min|max|mean|any|all|sqrt|exp|list|tuple|sorted|zip|"
    "enumerate|accumulate|cumsum|array|asarray"
)
_TAKES_SIZES = re.compile(
    r"range|\w*split\w*|chunk|view|reshape|narrow|topk|repeat\w*|expand|pad|arange|randperm|"
    r"(new_)?(zeros|ones|empty|full)|randn?|randint|interpolate|pack_padded_sequence|all_to_all\w*"
)
_ONLY_RECORDS = re.compile(
    r"\w*(print|log|write|report|decode|format)\w*|info|debug|warn\w*|error|append|extend|update|"
    r"(add|set)(_\w+)?|dumps?|save|str|repr|len|type|isinstance|tensor|\w*Error"
)
# Other attributes, such as `shape` and `data_ptr`, say nothing of the values.
_GIVES_VALUES = re.compile(
    f"{_READS.pattern}|{_KEEPS_VALUE.pattern}|long|double|astype|detach|data|clone|copy|contiguous|"
    "view|reshape|flatten|ravel|squeeze|unbind|norm|std|median|argmax|clamp|clip|nonzero|values"
)
_INFINITY = re.compile(r"-?(float\('-?inf'\)|\w+\.inf)")
# torch's own draws again for as long as any value is out of range.
_FAULT_CHECKS = {("torch.nn.init", "_no_grad_trunc_normal_")}.union(*libraries.each("FAULT_CHECKS"))
_WARM_UPS = set[str]().union(*libraries.each("WARM_UP_MODULES"))
_TESTS = (ast.If, ast.While, ast.IfExp, ast.Assert)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.Module)


def _name_of(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))


def _truths(test: ast.expr, wanted: bool) -> set[bool]:
    """What the operands of a test must be for it to come out as wanted."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return _truths(test.operand, not wanted)
    if isinstance(test, ast.BoolOp):
        return set().union(*(_truths(operand, wanted) for operand in test.values))
    return {wanted}


def _asks_if_finite(test: ast.expr) -> bool:
    """As in `x == float("inf") or x != x`. A guess is finite, as a healthy run's value is."""
    if isinstance(test, ast.BoolOp):
        return all(map(_asks_if_finite, test.values))
    if not (isinstance(test, ast.Compare) and isinstance(test.ops[0], (ast.Eq, ast.NotEq))):
        return False
    left, right = ast.unparse(test.left), ast.unparse(test.comparators[0])
    return left == right or bool(_INFINITY.fullmatch(right))


def _use_in_test(node: ast.If | ast.While | ast.IfExp | ast.Assert, value: _Value) -> Use:
    if value.is_derived and _asks_if_finite(node.test):
        return Use.NONE
    if isinstance(node, ast.Assert):
        truths = _truths(node.test, True)
    elif isinstance(node, ast.If) and isinstance(node.body[-1], ast.Raise):
        truths = _truths(node.test, False)
    elif isinstance(node, ast.If) and all(_only_records(s, node) for s in node.body + node.orelse):
        return Use.NONE
    else:
        return Use.BRANCH
    if value.type != _BOOL or value.is_derived or len(truths) != 1:
        return Use.NONE
    return Use.MUST_BE_TRUE if truths.pop() else Use.MUST_BE_FALSE


def _only_records(statement: ast.stmt, branch: ast.If) -> bool:
    """As do `print("spike")` and, under `if loss < best`, `best = loss`."""
    if isinstance(statement, ast.Assign):
        return ast.dump(statement.value) in map(ast.dump, ast.walk(branch.test))
    calls = [node for node in ast.walk(statement) if isinstance(node, ast.Call)]
    names = [name for name in map(_name_of, calls) if not _READS.fullmatch(name)]
    return isinstance(statement, ast.Expr) and all(
        re.fullmatch(r"print|log\w*|info|debug|warn\w*|write", name) for name in names
    )


def _use_as_argument(call: ast.Call, value: _Value) -> Use:
    name = _name_of(call)
    if re.search("check|assert", name) and "checkpoint" not in name:
        return Use.MUST_BE_TRUE if value.type == _BOOL and not value.is_derived else Use.NONE
    if value.type == _FLOAT or _ONLY_RECORDS.fullmatch(name):
        return Use.NONE
    if value.type == _BOOL:
        return Use.BRANCH if value.is_scalar else Use.NONE
    return Use.SIZE if value.is_scalar or _TAKES_SIZES.fullmatch(name) else Use.NONE


class _Source:
    """One file's syntax tree. Its methods yield each use, and the value where it is returned."""

    def __init__(self, text: str) -> None:
        self._parents: dict[ast.AST, ast.AST] = {}
        with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python gave them as it compiled the file.
            nodes = ast.walk(ast.parse(text))
            self._parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}

    def node_at(self, code: CodeType, offset: int, line: int) -> ast.AST | None:
        """The innermost node around an instruction."""
        nodes = [
            node
            for node in self._parents
            if isinstance(node, (ast.expr, ast.stmt))
            and node.lineno <= line <= (node.end_lineno or 0)
        ]
        positions: Any = getattr(code, "co_positions", tuple)()  # Python 3.10 has only the line.
        first, last, left, right = next(itertools.islice(positions, offset // 2, None), [None] * 4)
        if left is None:
            reads = [n for n in nodes if isinstance(n, ast.Call) and _READS.fullmatch(_name_of(n))]
            statements = (n for n in reversed(nodes) if isinstance(n, ast.stmt))
            return reads[-1] if reads else next(statements, None)
        around = (
            node
            for node in reversed(nodes)
            if (node.lineno, node.col_offset) <= (first, left)
            and (node.end_lineno, node.end_col_offset) >= (last, right)
        )
        return next(around, None)

    def of_read(self, node: ast.AST, value: _Value) -> Iterator[Use | _Value]:
        """The node reads the tensor itself, as in `t.item()`, `if t`, `x[:t]` or `range(t)`."""
        if isinstance(node, _TESTS):
            yield _use_in_test(node, value)
        elif isinstance(node, ast.Subscript):
            parts = [part for part in ast.walk(node.slice) if isinstance(part, ast.Slice)]
            if any(isinstance(name, ast.Name) for part in parts for name in ast.walk(part)):
                yield Use.SIZE if value.is_scalar else Use.NONE
        elif isinstance(node, ast.Call) and not _READS.fullmatch(_name_of(node)):
            yield from self._of_argument(node, value, set())
        elif isinstance(node, (ast.stmt, ast.BoolOp, ast.ListComp, ast.GeneratorExp)):
            yield Use.BRANCH if value.type == _BOOL else Use.NONE
            yield from self.of_result(node, value, set())
        else:
            yield from self.of_result(node, value, set())

    def of_result(self, node: ast.AST, value: _Value, seen: set[object]) -> Iterator[Use | _Value]:
        """The node gives the value."""
        parent = self._parents.get(node)
        if parent is None or (node, value) in seen:
            return
        seen.add((node, value))
        onward: _Value | None = None
        match parent:
            case ast.If() | ast.While() | ast.IfExp() | ast.Assert() if node is parent.test:
                yield _use_in_test(parent, value)
            case ast.comprehension() if node in parent.ifs:
                yield Use.BRANCH
            case ast.Slice():
                yield Use.SIZE
            case ast.Subscript() if node is parent.slice:
                is_mask = value.type == _BOOL and not value.is_scalar and not value.is_derived
                yield Use.SIZE if is_mask else Use.NONE
            case ast.Call() if node is not parent.func:
                yield from self._of_argument(parent, value, seen)
            case ast.Attribute() if _GIVES_VALUES.fullmatch(parent.attr):
                onward = value._replace(is_scalar=value.is_scalar or parent.attr == "item")
            case ast.Compare() if not isinstance(parent.ops[0], (ast.Is, ast.IsNot)):
                onward = _Value(_BOOL, value.is_scalar, is_derived=True)
            case ast.BinOp(op=ast.Div()):
                onward = value._replace(type=_FLOAT)
            case ast.BinOp(left=ast.Constant(value=str())):
                pass
            case ast.Tuple():
                onward = value._replace(place_in_tuple=[*ast.iter_child_nodes(parent)].index(node))
            case ast.Assign():
                for target in parent.targets:
                    yield from self._of_target(target, value, seen)
            case ast.AugAssign() | ast.AnnAssign() | ast.NamedExpr() if node is parent.value:
                yield from self._of_target(parent.target, value, seen)
                onward = value if isinstance(parent, ast.NamedExpr) else None
            case ast.For() | ast.comprehension() if node is parent.iter:
                yield from self._of_target(parent.target, _Value(value.type, True), seen)
            case ast.Return() | ast.Lambda():
                yield value
            case ast.Call() | ast.Subscript() | ast.BinOp() | ast.UnaryOp() | ast.BoolOp():
                onward = value
            case ast.IfExp() | ast.List() | ast.ListComp() | ast.GeneratorExp():
                onward = value
            case ast.keyword() | ast.Starred():
                onward = value
        if onward is not None:
            yield from self.of_result(parent, onward, seen)

    def _of_argument(
        self, call: ast.Call, value: _Value, seen: set[object]
    ) -> Iterator[Use | _Value]:
        name = _name_of(call)
        if not _KEEPS_VALUE.fullmatch(name):
            yield _use_as_argument(call, value)
            return
        if name in ("int", "round", "ceil", "floor") and len(call.args) == 1:
            value = value._replace(type=_INTEGER, is_scalar=True)
        yield from self.of_result(call, value, seen)

    def _of_target(
        self, target: ast.expr, value: _Value, seen: set[object]
    ) -> Iterator[Use | _Value]:
        if isinstance(target, (ast.Tuple, ast.List)):
            for place, part in enumerate(target.elts):
                if value.place_in_tuple in (None, place):
                    yield from self._of_target(part, value._replace(place_in_tuple=None), seen)
            return
        if not isinstance(target, (ast.Name, ast.Attribute)):
            return
        # Any method of a class may read its attribute.
        kinds = _SCOPES if isinstance(target, ast.Name) else (ast.ClassDef, ast.Module)
        scope: ast.AST = target
        while not isinstance(scope, kinds):
            scope = self._parents[scope]
        text = ast.unparse(target)
        for node in _nodes_seeing(scope, text):
            is_load = type(node) is type(target) and isinstance(getattr(node, "ctx", 0), ast.Load)
            if is_load and ast.unparse(node) == text:
                yield from self.of_result(node, value, seen)


def _nodes_seeing(scope: ast.AST, name: str) -> Iterator[ast.AST]:
    """Those in a scope, without the functions that have a variable of that name of their own."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, _SCOPES) and any(
            getattr(each, "arg", None) == name
            or (isinstance(each, ast.Name) and each.id == name and isinstance(each.ctx, ast.Store))
            for each in ast.walk(node)
        ):
            continue
        yield node
        yield from _nodes_seeing(node, name)


@functools.cache
def _source_of(file: str) -> _Source:
    words = sys.orig_argv
    if file == "<string>" and "-c" in words[:-1]:
        return _Source(words[words.index("-c") + 1])
    return _Source("".join(linecache.getlines(file)))


# By the code's id, as its hash is slow. Each entry holds the code, so that no other gets that id.
_known: dict[object, tuple[CodeType, tuple[Use, _Value | None]]] = {}


def _uses_in(frame: FrameType, value: _Value, is_returned: bool) -> tuple[Use, _Value | None]:
    code = frame.f_code
    key = id(code), frame.f_lasti, value, is_returned
    if key not in _known:
        _known[key] = code, _uses_at(code, frame.f_lasti, frame.f_lineno or 0, value, is_returned)
    return _known[key][1]


def _uses_at(
    code: CodeType, offset: int, line: int, value: _Value, is_returned: bool
) -> tuple[Use, _Value | None]:
    """The weightiest use in one function, and the value that it returns."""
    source = _source_of(code.co_filename)
    node = source.node_at(code, offset, line)
    if node is None:  # There is no source.
        return [Use.BRANCH, Use.SIZE, Use.NONE][value.type] if value.is_scalar else Use.NONE, None
    is_call = is_returned and not isinstance(node, ast.stmt)
    found = list(source.of_result(node, value, set()) if is_call else source.of_read(node, value))
    uses = (
        use for use in (Use.SIZE, Use.BRANCH, Use.MUST_BE_TRUE, Use.MUST_BE_FALSE) if use in found
    )
    return next(uses, Use.NONE), next((each for each in found if isinstance(each, _Value)), None)


def _is_of_mode(frame: FrameType) -> bool:
    return frame.f_code.co_name == "__torch_function__" and module_of(frame).startswith("torch.")


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_bool)  # type: ignore[untyped-decorator]
def _find_use(value_type: int, is_scalar: bool) -> int:
    # A mode, as under `with torch.device(...)`, only passes the read on.
    frames = list(itertools.dropwhile(_is_of_mode, frames_from(sys._getframe().f_back)))
    modules = {frame.f_globals.get("__name__") for frame in frames}
    if "torch._tensor_str" in modules:
        return Use.PRINTING
    if frames and (module_of(frames[0]), frames[0].f_code.co_name) in _FAULT_CHECKS:
        return Use.MUST_BE_FALSE
    if not modules.isdisjoint(_WARM_UPS):
        return Use.NONE
    value = _Value(value_type, is_scalar)
    for depth, frame in enumerate(frames):
        use, returned = _uses_in(frame, value, depth > 0)
        if use or returned is None:
            return use
        value = returned
    return Use.NONE


def watch(values: ctypes.PyDLL) -> None:
    values.opmem_virtual_gpu_find_uses_by(_find_use)
    atexit.register(values.opmem_virtual_gpu_find_uses_by, None)
