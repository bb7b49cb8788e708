"""Finds growth that has an end: a replay buffer, a pool or a window that is not full yet."""

from __future__ import annotations

import ast
import collections
import gc
import sys
from collections.abc import Iterator
from typing import Any

from opmem._virtual_gpu import ending, results
from opmem._virtual_gpu.request import card_count
from opmem._virtual_gpu.trial import source, unreached, variables
from opmem._virtual_gpu.trial.job import STEADY_STEPS, Job
from opmem._virtual_gpu.trial.variables import Names

_MOST_DEPTH = 3
_ADDS = ("append", "appendleft", "extend", "insert")
_REMOVES = ("pop", "popleft", "clear")


def report(job: Job) -> None:
    """The bytes on each card in those that are not full, and how many more they will take."""
    torch = sys.modules.get("torch")
    if torch is None or job.is_fork() or not (job.is_cut or ending.is_stopped()):
        return
    objects = gc.get_objects()
    deques = ((each, each.maxlen or 0) for each in objects if type(each) is collections.deque)
    limited = {id(each): (each, limit) for each, limit in (*deques, *_kept_short(objects)) if limit}
    held, to_come = [0] * card_count(), [0] * card_count()
    for items, limit in limited.values():
        if STEADY_STEPS <= len(items) < limit:
            tensors = (found for item in list(items) for found in _tensors_in(item, torch.Tensor))
            storages = (tensor.untyped_storage() for tensor in tensors if tensor.is_cuda)
            for storage in {each.data_ptr(): each for each in storages}.values():
                held[storage.device.index] += storage.nbytes()
                to_come[storage.device.index] += (
                    storage.nbytes() * (limit - len(items)) // len(items)
                )
    if any(held):
        results.send(buffered=held, buffer_room=[min(each, 1 << 60) for each in to_come])


def _kept_short(objects: list[Any]) -> Iterator[tuple[Any, int]]:
    """The lists that the user's code adds to, each with the length that it holds them to, or 0."""
    for file in unreached.line_counts():
        statements, names = source.statements_of(file), variables.names_for(file)
        scopes = [(statements, names)]
        for node in source.nodes_in(statements):
            if isinstance(node, ast.ClassDef) and isinstance(cls := names.get(node.name), type):
                owners = (each for each in objects if cls in type(each).__mro__)
                methods = (each for each in node.body if isinstance(each, source.FUNCTIONS))
                selves = {first.arg for each in methods for first in each.args.args[:1]}
                if _additions(node.body):
                    scopes += [(node.body, names | dict.fromkeys(selves, each)) for each in owners]
        for scope, known in scopes:
            for name, lines in _additions(scope).items():
                items = variables.evaluate(ast.parse(name, mode="eval").body, known)
                if type(items) in (list, collections.deque):
                    limits = [_limit_at(file, line, name, len(items), known) for line in lines]
                    yield items, max(limits) if all(limits) else 0


def _additions(scope: list[ast.stmt]) -> dict[str, list[int]]:
    """The lines that add to each list, by the list as it is written."""
    found = collections.defaultdict(list)
    for node in source.nodes_in(scope):
        match node:
            case ast.Call(func=ast.Attribute(value=items, attr=method)) if method in _ADDS:
                found[ast.unparse(items)].append(node.lineno)
    return found


def _limit_at(file: str, line: int, name: str, length: int, names: Names) -> int:
    """That line adds only while the list is short, or a statement beside it trims the list."""
    path = source.statements_around(file, line)
    if not path:
        return 0
    has_run = line in unreached.line_counts()[file]  # Otherwise it may wait for a long list.
    guards = (each.test for each in path if type(each) is ast.If and has_run)
    bounds = [_bound_in(each, file, length, names) for each in guards]
    is_single = ".extend(" not in ast.unparse(path[-1])
    for statement in source.block_of(file, path):
        if isinstance(statement, (ast.If, ast.While)) and _removes_from(name, statement):
            # Removing one item for several that were added only slows the growth.
            if is_single or type(statement) is ast.While or "pop" not in ast.unparse(statement):
                bounds.append(_bound_in(statement.test, file, length, names))
        elif _removes_from(name, statement):  # As in `window = window[-size:]`.
            negated = (each for each in ast.walk(statement) if isinstance(each, ast.UnaryOp))
            bounds += [variables.evaluate(each.operand, names) for each in negated]
    return min((int(each) for each in bounds if _is_above(each, length)), default=0)


def _is_above(value: Any, length: int) -> bool:
    return type(value) in (int, float) and length < value < 1 << 60


def _removes_from(name: str, statement: ast.stmt) -> bool:
    for node in ast.walk(statement):
        match node:
            case ast.Call(func=ast.Attribute(value=items, attr=method)) if method in _REMOVES:
                pass
            case ast.Delete(targets=[ast.Subscript(value=items)]) | ast.Assign(targets=[items]):
                pass
            case _:
                continue
        if ast.unparse(items) == name:
            return True
    return False


def _bound_in(test: ast.expr, file: str, length: int, names: Names) -> Any:
    """What it compares the list's length with, or the period of an index that wraps around."""
    if not (isinstance(test, ast.Compare) and len(test.comparators) == 1):
        return None
    sides = {
        ast.unparse(each): variables.evaluate(each, names)
        for each in (test.left, *test.comparators)
    }
    others = [value for value in sides.values() if type(value) is not int or value != length]
    if others:
        return others[0] if len(others) < len(sides) else None
    for node in source.nodes_in(source.statements_of(file)):
        match node:
            case ast.Assign(targets=[index], value=ast.BinOp(op=ast.Mod(), right=period)):
                if ast.unparse(index) in sides:
                    return variables.evaluate(period, names)
    return None


def _tensors_in(item: object, tensor_type: type, depth: int = 0) -> Iterator[Any]:
    if isinstance(item, tensor_type):
        yield item
    elif depth < _MOST_DEPTH:
        parts = item if isinstance(item, (tuple, list, dict)) else getattr(item, "__dict__", ())
        for part in parts.values() if isinstance(parts, dict) else parts:
            yield from _tensors_in(part, tensor_type, depth + 1)
