"""Finds counters by their rise: a count of tokens, or the steps that a library counts itself."""

from __future__ import annotations

import ast
import dataclasses
import functools
import sys
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from opmem._library_code import is_library_file
from opmem._virtual_gpu.trial import source, unreached, variables
from opmem._virtual_gpu.trial.job import Job, main_frames
from opmem._virtual_gpu.trial.schedules import counters
from opmem._virtual_gpu.trial.schedules.counters import Counter
from opmem._virtual_gpu.trial.variables import Names

_MOST_HELPERS = 32  # In a list, such as one of callbacks.


def _operands(node: ast.AST) -> Iterator[ast.expr]:
    if isinstance(node, (ast.Name, ast.Attribute)):
        yield node
    elif isinstance(node, (ast.BinOp, ast.Compare)):
        for child in ast.iter_child_nodes(node):
            yield from _operands(child)


def _is_test_of_numbers(node: ast.AST) -> bool:
    if isinstance(node, ast.Compare):
        return not isinstance(node.ops[0], (ast.Is, ast.IsNot))
    return isinstance(getattr(node, "op", None), (ast.Mod, ast.FloorDiv))


@functools.cache
def _tested_numbers(file: str) -> dict[str, ast.expr]:
    """Not one that is only computed from others, nor an index, which may point past a list."""
    nodes = list(source.nodes_in(source.statements_of(file)))
    added_to = {ast.unparse(each.target) for each in nodes if isinstance(each, ast.AugAssign)}
    tests = filter(_is_test_of_numbers, nodes)
    operands = {ast.unparse(each): each for test in tests for each in _operands(test)}
    indices = source.nodes_in([each.slice for each in nodes if isinstance(each, ast.Subscript)])
    places = {ast.unparse(each) for each in indices if isinstance(each, (ast.Name, ast.Attribute))}
    return {
        name: each
        for name, each in operands.items()
        if ("." in name or name in added_to) and name not in places
    }


def _objects_among(values: Iterable[Any], depth: int = 3) -> Iterator[tuple[str, Any]]:
    """Those of the user's own classes, and what these hold, with the files of their methods."""
    for value in values:
        module = sys.modules.get(type(value).__module__)
        file = getattr(module, "__dict__", {}).get("__file__")
        if depth and isinstance(value, (list, tuple)) and len(value) <= _MOST_HELPERS:
            yield from _objects_among(value, depth - 1)
        elif depth and file and not is_library_file(file):
            yield file, value
            yield from _objects_among(getattr(value, "__dict__", {}).values(), depth - 1)


def _of_helpers(names: Names) -> Iterator[Counter]:
    """What an object's methods test, as `self.updates` in a moving average that starts late."""
    for file, helper in _objects_among(names.values()):
        tested = {name.rpartition(".")[2] for name in _tested_numbers(file) if "." in name}
        for word, value in getattr(helper, "__dict__", {}).items():
            if word in tested and type(value) is int:
                name = f"{type(helper).__name__}.{word}"
                counter = counters.of_attribute(name, helper, word, None)
                yield dataclasses.replace(counter, owner=weakref.proxy(helper))


def readings() -> dict[str, Counter]:
    """The whole numbers that the user's running files test, as they are now."""
    found: dict[str, Counter] = {}
    files = unreached.line_counts()
    for frame in main_frames():
        if (file := frame.f_code.co_filename) not in files:
            continue
        names = variables.names_in(frame)
        for name, node in _tested_numbers(file).items():
            if name not in found and type(value := variables.evaluate(node, names)) is int:
                found[name] = Counter(name, value, None, **variables.accessors(frame.f_code, node))
        found |= {each.name: each for each in _of_helpers(names)}
    return found


def _is_ever_reset(counter: Counter) -> bool:
    """In a loop, or by a method that neither makes its object nor loads a checkpoint."""
    for file in unreached.line_counts():
        for node in source.nodes_in(source.statements_of(file)):
            if isinstance(node, ast.Assign) and counter.word in source.words_set_by(node.targets):
                path = source.statements_around(file, node.lineno)
                functions = [each.name for each in path if isinstance(each, source.FUNCTIONS)]
                is_in_loop = any(isinstance(each, source.LOOPS) for each in path)
                is_method = "." in counter.name and functions[-1:] not in ([], ["__init__"])
                if is_in_loop or (is_method and "load" not in functions[-1]):
                    return True
    return False


def _is_same(first: Counter, second: Counter) -> bool:
    """One attribute may have several names, but `step` and `self.step` are two counters."""
    return first.word == second.word and ("." in first.name) == ("." in second.name)


def find(job: Job, earlier: list[dict[str, Counter]], known: list[Counter]) -> list[Counter]:
    """Those that are not known, and have risen in each step. `earlier` has the readings."""
    length = job.length or counters.last_step(job)
    found: list[Counter] = []
    for name, counter in readings().items():
        values = [each[name].value for each in earlier if name in each] + [counter.value]
        is_known = any(_is_same(counter, each) for each in known + found)
        if is_known or len(values) <= len(earlier) or values != sorted(set(values)):
            continue
        counter.stride = max((values[-1] - values[0]) // len(earlier), 1)
        if length and not _is_ever_reset(counter):
            counter.last = counter.value + counter.stride * (length - job.steps.count)
        found.append(counter)
    return found
