"""Finds counters by their rise: a count of tokens, or the steps that a library counts itself."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from opmem._virtual_gpu.trial import source, unreached, variables
from opmem._virtual_gpu.trial.job import Job, main_frames
from opmem._virtual_gpu.trial.schedules import counters
from opmem._virtual_gpu.trial.schedules.counters import Counter


def _operands(node: ast.AST) -> Iterator[ast.expr]:
    if isinstance(node, (ast.Name, ast.Attribute)):
        yield node
    elif isinstance(node, (ast.BinOp, ast.Compare)):
        for child in ast.iter_child_nodes(node):
            yield from _operands(child)


def _tested_numbers(nodes: list[ast.AST]) -> dict[str, ast.expr]:
    """Not a variable that is only computed from others, as writing it would change nothing."""
    added_to = {ast.unparse(each.target) for each in nodes if isinstance(each, ast.AugAssign)}
    tests = (
        each
        for each in nodes
        if isinstance(each, ast.Compare)
        or isinstance(getattr(each, "op", None), (ast.Mod, ast.FloorDiv))
    )
    operands = {ast.unparse(each): each for test in tests for each in _operands(test)}
    return {name: each for name, each in operands.items() if "." in name or name in added_to}


def readings() -> dict[str, Counter]:
    """The whole numbers that the user's running files test, as they are now."""
    found: dict[str, Counter] = {}
    files = unreached.line_counts()
    for frame in main_frames():
        if (file := frame.f_code.co_filename) not in files:
            continue
        names, nodes = variables.names_in(frame), list(source.nodes_in(source.statements_of(file)))
        for name, node in _tested_numbers(nodes).items():
            if name not in found and type(value := variables.evaluate(node, names)) is int:
                found[name] = Counter(name, value, None, **variables.accessors(frame.f_code, node))
    return found


def _is_ever_reset(counter: Counter) -> bool:
    statements = (each for file in unreached.line_counts() for each in source.statements_of(file))
    assignments = (each for each in source.nodes_in([*statements]) if isinstance(each, ast.Assign))
    targets = (ast.unparse(target) for each in assignments for target in each.targets)
    return sum(each.rpartition(".")[2] == counter.word for each in targets) > 1


def find(job: Job, earlier: list[dict[str, Counter]], known: list[Counter]) -> list[Counter]:
    """Those that are not known, and have risen in each step. `earlier` has the readings."""
    length = job.length or counters.last_step(job)
    words, found = {each.word for each in known}, []
    for name, counter in readings().items():
        values = [each[name].value for each in earlier if name in each] + [counter.value]
        if counter.word in words or len(values) <= len(earlier) or values != sorted(set(values)):
            continue
        counter.stride = max((values[-1] - values[0]) // len(earlier), 1)
        if length and not _is_ever_reset(counter):
            counter.last = counter.value + counter.stride * (length - job.steps.count)
        found.append(counter)
    return found
