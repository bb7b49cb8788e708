"""Finds where the user's code picks a part of something by rank, as in `data[rank::world]`."""

from __future__ import annotations

import ast
import linecache
import re
import sys
from collections.abc import Iterator

from opmem._library_code import is_library_file
from opmem._virtual_gpu.trial import source, unreached

_SPLITS_BY_ITSELF = "split_between_processes"
_RANK_WORDS = f"rank|process_index|procid|{_SPLITS_BY_ITSELF}"
_RANK = re.compile(f"(^|_)({_RANK_WORDS})$", re.IGNORECASE)
_MATRIX_RANK = re.compile(r"lora|(^|_)low_?rank|adapter|svd|matrix", re.IGNORECASE)
# Calls whose result still stands for the rank, such as the path of its file.
_PASSES_ON = re.compile(r"int|str|min|max|format|zfill|join(path)?|Path|get|getenv")
# Names, keywords and callees that have nothing to do with the data.
_NOT_DATA = re.compile(
    r"device|^to$|cuda|seed|rng|random|generator|parallel|ddp|fsdp|fully_shard|"
    r"stage|^init|group|^(src|dst|root|desc|position)$|map_location|logg|writer|tqdm|"
    r"^distributed\w*sampler$",
    re.IGNORECASE,
)
# Lists with an entry for each rank that is no data. A miss here costs only time.
_OF_RANKS = re.compile(
    r"(\w*_)?(device|gpu|seed|rng|stage|logger|writer)s?(_(ids?|list|map|states?))?|"
    r"(([dtpce]p|process|parallel)_)?groups",
    re.IGNORECASE,
)


def find() -> str:
    """The first such line, or nothing."""
    texts = {file: "".join(linecache.getlines(file)) for file in _user_files()}
    files = [file for file, text in texts.items() if re.search(_RANK_WORDS, text, re.IGNORECASE)]
    statements = {file: source.statements_of(file) for file in files}
    uses = set(uses_in([each for block in statements.values() for each in block]))
    for file, block in statements.items():
        if lines := [each.lineno for each in uses.intersection(source.nodes_in(block))]:
            return f"{file}:{min(lines)}"
    return ""


def uses_in(statements: list[ast.stmt]) -> list[ast.expr]:
    return list(_Code(statements).uses())


def _user_files() -> list[str]:
    """A script has lost its `__file__` by the time that it exits."""
    modules = [each for each in list(sys.modules.values()) if type(each) is type(sys)]
    script = getattr(getattr(sys.modules["__main__"], "__loader__", None), "path", None)
    files = [script, *unreached.line_counts(), *(vars(each).get("__file__") for each in modules)]
    named = (each for each in files if isinstance(each, str) and each.endswith(".py"))
    return [each for each in dict.fromkeys(named) if not is_library_file(each)]


def _is_rank(word: str) -> bool:
    return bool(_RANK.search(word)) and not _MATRIX_RANK.search(word)


def _is_other(word: str) -> bool:
    return bool(_NOT_DATA.search(word) or _MATRIX_RANK.search(word))


def _word(node: ast.AST) -> str:
    return source.own_word(node) or ""


def _arguments(call: ast.Call) -> list[ast.expr]:
    return call.args + [x.value for x in call.keywords if not _NOT_DATA.search(x.arg or "")]


def _opens_to_write(call: ast.Call) -> bool:
    modes = (each.value for each in _arguments(call) if isinstance(each, ast.Constant))
    return _word(call.func) == "open" and any(str(each)[:1] in ("w", "a", "x") for each in modes)


class _Code:
    def __init__(self, statements: list[ast.stmt]) -> None:
        self._nodes = list(source.nodes_in(statements))
        self._functions = {x.name: x for x in self._nodes if isinstance(x, source.FUNCTIONS)}
        for each in self._nodes:
            if isinstance(each, ast.ClassDef):
                for method in each.body:
                    if isinstance(method, source.FUNCTIONS) and method.name == "__init__":
                        self._functions[each.name] = method
        self._words: set[str] = set()  # Of the variables that are computed from the rank.
        while more := set(self._words_given_rank()) - self._words:
            self._words |= more

    def uses(self) -> Iterator[ast.expr]:
        dropped = {each.value for each in self._nodes if isinstance(each, ast.Expr)}
        kept = (each for each in self._nodes if isinstance(each, ast.expr) and each not in dropped)
        return (each for each in kept if self._picks(each))

    def _words_given_rank(self) -> Iterator[str]:
        words: set[str] = set()
        for node in self._nodes:
            match node:
                case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
                    pairs = zip(targets, values, strict=False)
                    words |= source.words_set_by([x for x, y in pairs if self._has_rank(y)])
                case ast.Assign(targets=targets, value=value) if self._has_rank(value):
                    words |= source.words_set_by(targets)
                case ast.AnnAssign(target=target, value=value) if self._has_rank(value):
                    words |= source.words_set_by([target])
                case ast.keyword(arg="rank", value=value):
                    words.add(_word(value))
                case ast.Call(func=callee) if _word(callee) in self._functions:
                    names = [x.arg for x in self._functions[_word(callee)].args.args]
                    given = dict(zip(filter("self".__ne__, names), node.args, strict=False))
                    given |= {each.arg or "": each.value for each in node.keywords}
                    words |= {name for name, value in given.items() if self._has_rank(value)}
        return (each for each in words if each and not _is_other(each))

    def _has_rank(self, node: ast.AST | None) -> bool:
        parts: list[ast.expr | None] = []
        match node:
            case ast.Name() | ast.Attribute() | ast.Subscript():
                return _word(node) in self._words or _is_rank(_word(node))
            case ast.Constant(value=str(variable)):
                return variable.isupper() and _is_rank(variable)
            case ast.Call(func=callee):
                if _is_rank(_word(callee)):
                    return True
                parts += _arguments(node) if _PASSES_ON.fullmatch(_word(callee)) else []
            case ast.JoinedStr(values=values) if "cuda" not in ast.unparse(node):
                parts += [each.value for each in values if isinstance(each, ast.FormattedValue)]
            case ast.BinOp(left=first, right=second) | ast.IfExp(body=first, orelse=second):
                parts += [first, second]
            case ast.Slice():
                parts += [node.lower, node.upper]
            case ast.Tuple(elts=values) | ast.BoolOp(values=values):
                parts += values
        return any(map(self._has_rank, parts))

    def _picks(self, node: ast.expr) -> bool:
        match node:
            case ast.Subscript(value=whole, slice=part, ctx=ast.Load()) if not _word(node):
                return self._has_rank(part) and not _OF_RANKS.fullmatch(_word(whole))
            case ast.Compare(left=first, comparators=others):
                sides = [first, *others]  # As in `i % world == rank` and `start <= i < end`.
                is_modulo = any(isinstance(getattr(x, "op", None), ast.Mod) for x in sides)
                is_fixed = any(isinstance(x, (ast.Constant, ast.UnaryOp)) for x in sides)
                is_split = (is_modulo or len(sides) > 2) and not is_fixed
                return is_split and any(map(self._has_rank, sides))
            case ast.Call(func=callee):
                name = _word(callee)
                return name == _SPLITS_BY_ITSELF or (
                    any(map(self._has_rank, _arguments(node)))
                    and not (self._has_rank(node) or name in self._functions)
                    and not (_NOT_DATA.search(name) or source.only_records(node))
                    and not _opens_to_write(node)
                    and not re.fullmatch(r"torch\.(?!load|arange)\w+", ast.unparse(callee))
                )
        return False
