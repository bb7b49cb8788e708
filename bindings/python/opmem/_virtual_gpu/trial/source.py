"""Reads the statements of Python files."""

from __future__ import annotations

import ast
import functools
import linecache
import re
import warnings
from collections.abc import Iterator, Sequence

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
LOOPS = (ast.For, ast.AsyncFor, ast.While)
_ONLY_RECORDS = re.compile(
    r"(.*\.)?(print|log\w*|info|debug|write|format|add_\w+|set_(description|postfix|epoch)\w*|"
    r"save\w*|append|update|manual_seed|dumps?)"
)


@functools.cache
def statements_of(file: str) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse("".join(linecache.getlines(file))).body
    except (SyntaxError, ValueError):
        return []


def blocks_of(statement: ast.stmt) -> Iterator[list[ast.stmt]]:
    clauses = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    for name in ("body", "orelse", "finalbody"):
        if block := getattr(statement, name, None):
            yield block
    yield from (clause.body for clause in clauses)


def lines_of(block: Sequence[ast.stmt]) -> range:
    return range(block[0].lineno, (block[-1].end_lineno or 0) + 1)


def first_line_run(test: ast.expr) -> int:
    """In brackets, a test begins below its `if`, whose own line Python may never announce."""
    leaves = (each for each in ast.walk(test) if isinstance(each, (ast.Name, ast.Constant)))
    return min((each.lineno for each in leaves), default=test.lineno)


def statements_around(file: str, line: int) -> list[ast.stmt]:
    """Outermost first."""
    path: list[ast.stmt] = []
    inner = statements_of(file)
    while found := next((each for each in inner if line in lines_of([each])), None):
        path.append(found)
        inner = [each for block in blocks_of(found) for each in block]
    return path


def block_of(file: str, path: list[ast.stmt]) -> list[ast.stmt]:
    """The one that has the path's last statement."""
    outer = blocks_of(path[-2]) if len(path) > 1 else [statements_of(file)]
    return next(block for block in outer if path[-1] in block)


def statements_after(file: str, path: list[ast.stmt]) -> list[ast.stmt]:
    """Those that follow the path's last statement in its block."""
    siblings = block_of(file, path)
    return siblings[siblings.index(path[-1]) + 1 :]


def nodes_in(block: Sequence[ast.AST]) -> Iterator[ast.AST]:
    return (node for statement in block for node in ast.walk(statement))


def calls_in(block: Sequence[ast.AST]) -> list[str]:
    """Each callee once, as it is written."""
    calls = [node for node in nodes_in(block) if isinstance(node, ast.Call)]
    calls.sort(key=lambda call: (call.lineno, call.col_offset))
    return list(dict.fromkeys(ast.unparse(call.func) for call in calls))


def only_records(node: ast.AST) -> bool:
    """Whether it is a call that logs or saves what it is given."""
    return isinstance(node, ast.Call) and bool(_ONLY_RECORDS.fullmatch(ast.unparse(node.func)))


def names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def own_word(node: ast.AST) -> str | None:
    """Of a name, an attribute, or a key as in `state["step"]`."""
    match node:
        case ast.Name(id=word) | ast.Attribute(attr=word):
            return word
        case ast.Subscript(slice=ast.Constant(value=str(key))):
            return key
    return None


def word_of(written: str) -> str:
    """The same from its text."""
    return re.split(r"\.|\['", written.removesuffix("']"))[-1]


def words_in(node: ast.AST) -> set[str]:
    return set(filter(None, map(own_word, ast.walk(node))))


def words_set_by(targets: Sequence[ast.expr]) -> set[str]:
    stored = (x for x in nodes_in(targets) if isinstance(getattr(x, "ctx", None), ast.Store))
    return {own_word(each) or own_word(getattr(each, "value", each)) or "" for each in stored}


def names_set_in(block: Sequence[ast.AST]) -> set[str]:
    names = (node for node in nodes_in(block) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}
