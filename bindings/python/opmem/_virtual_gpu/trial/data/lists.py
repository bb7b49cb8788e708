"""A loop with no DataLoader may take its batches from a list, as in `texts[i : i + 8]`.

Just before such a job is stopped, the loop is given its largest sample. If a loop's variable picks
the batch, that is set. If the loop goes through the list or draws from it, the sample is written
all over the list, once for each batch.
"""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from opmem import _core
from opmem._library_code import is_library_file
from opmem._virtual_gpu import results
from opmem._virtual_gpu.request import request
from opmem._virtual_gpu.trial import source, variables
from opmem._virtual_gpu.trial.data import list_sizes
from opmem._virtual_gpu.trial.job import Job, main_frames
from opmem._virtual_gpu.trial.variables import Names

_CHANGES = ("append", "extend", "insert", "pop", "remove")
_DRAWS = ("sample", "choices", "randint", "integers", "choice")


@dataclasses.dataclass
class _Loop:
    statement: ast.For | ast.AsyncFor | ast.While
    code: CodeType
    names: Names
    nodes: list[ast.AST]  # With those of that file's functions which it calls.

    def value_of(self, node: ast.expr, **changed: int) -> Any:
        return variables.evaluate(node, self.names | changed)

    def container_at(self, node: ast.expr) -> Any:
        is_pandas = isinstance(node, ast.Attribute) and node.attr in ("iloc", "loc")
        return self.value_of(getattr(node, "value", node) if is_pandas else node)

    def containers(self) -> list[Any]:
        """What the loop takes items from by their indices."""
        indexed = (each.value for each in self.nodes if isinstance(each, ast.Subscript))
        return list({id(each): each for each in map(self.container_at, indexed)}.values())


def bring_largest_samples(job: Job) -> bool:
    """Whether it has now arranged that, for the loop's next turns."""
    if job.has_largest_samples or job.training_epochs or job.open_epochs() or job.is_in_trainer:
        return False
    with contextlib.suppress(Exception):  # The program's objects may not expect our reads.
        if any(_set_variable(loop) or _fill_lists(loop) for loop in _running_loops()):
            job.has_largest_samples = True
            job.note_skip()
    return job.has_largest_samples


def _running_loops() -> Iterator[_Loop]:
    """The user's, innermost first."""
    for frame in main_frames():
        file = frame.f_code.co_filename
        path = [] if is_library_file(file) else source.statements_around(file, frame.f_lineno or 0)
        for loop in reversed(path):
            if isinstance(loop, source.FUNCTIONS):
                break
            if not isinstance(loop, source.LOOPS):
                continue
            called = source.calls_in([loop])
            functions = [
                each
                for each in source.statements_of(file)
                if isinstance(each, source.FUNCTIONS) and each.name in called
            ]
            nodes = list(source.nodes_in([loop, *functions]))
            yield _Loop(loop, frame.f_code, variables.names_in(frame), nodes)


def _in_turns(loop: _Loop, line: int, actions: list[Callable[[], None]]) -> bool:
    """One in each of the coming turns, at that line."""
    if not actions:
        return False
    _core.call_at_line(loop.code.co_filename, line, functools.partial(_act, actions))
    return True


def _act(actions: list[Callable[[], None]]) -> None:
    if actions:
        actions.pop()()
        results.send(largest_batch={"measured": 0, "samples": 0})  # None was left out.


def _set_variable(loop: _Loop) -> bool:
    """Of a loop over a range, to the turns whose slices or indices reach the largest samples."""
    statement = loop.statement
    if not (isinstance(statement, ast.For) and isinstance(statement.target, ast.Name)):
        return False
    turns, name = loop.value_of(statement.iter), statement.target.id
    turns = getattr(turns, "iterable", turns)
    if not isinstance(turns, range) or statement.body[0].lineno == statement.lineno:
        return False
    wanted: list[int] = []
    for node in source.nodes_in(statement.body):
        if not isinstance(node, ast.Subscript):
            continue
        start = node.slice.lower if isinstance(node.slice, ast.Slice) else node.slice
        if start is None or name not in source.names_in(start) or len(turns) < 2:
            continue
        first, second = (loop.value_of(start, **{name: each}) for each in turns[:2])
        if type(first) is int and type(second) is int and second > first:
            places = ((each - first) // (second - first) for each in _largest_of(loop, node.value))
            wanted += [turns[place] for place in places if 0 <= place < len(turns)]
    write = variables.accessors(loop.code, statement.target)["write"]
    # Twice, so that with accumulation it also meets the gradients of another batch.
    values = [value for value in dict.fromkeys(wanted) for _ in range(2)]
    return _in_turns(loop, statement.body[0].lineno, [functools.partial(write, v) for v in values])


def _largest_of(loop: _Loop, node: ast.expr) -> list[int]:
    return list_sizes.largest_in(loop.container_at(node), loop.containers())


def _fill_lists(loop: _Loop) -> bool:
    if request.has_real_writes:  # The program may save the list over its real data.
        return False
    lists, statement = _unchanged_lists(loop), loop.statement
    for items in lists:
        batch = _batch_from(loop, items)
        if not (batch and (indices := list_sizes.largest_in(items, loop.containers()))):
            continue
        # Lists of one length, such as the texts and their labels, must stay in step.
        peers = [each for each in lists if len(each) == len(items) and not _is_order(each)]
        fill = functools.partial(_fill, peers, indices, max(batch // len(indices), 1))
        # Before the turn has taken anything.
        line = statement.body[0].lineno if isinstance(statement, ast.While) else statement.lineno
        return _in_turns(loop, line, [fill])
    return False


def _fill(lists: list[list[Any]], indices: list[int], spacing: int) -> None:
    for items in lists:
        largest = itertools.cycle([items[index] for index in indices])
        for place in range(0, len(items), spacing):
            items[place] = next(largest)


def _unchanged_lists(loop: _Loop) -> list[list[Any]]:
    """Not those that the loop adds to or takes from, such as its results."""
    changed = {
        id(loop.value_of(node.value))
        for node in loop.nodes
        if isinstance(node, ast.Attribute) and node.attr in _CHANGES
    }
    named = (
        each for each in loop.nodes if isinstance(each, (ast.Name, ast.Attribute, ast.Subscript))
    )
    values = {id(each): each for each in map(loop.value_of, named) if type(each) is list}
    return [each for key, each in values.items() if key not in changed]


def _batch_from(loop: _Loop, items: list[Any]) -> int:
    """How many of them a turn takes, or 0 if the loop is not known to take its samples there."""

    def is_in(node: ast.AST) -> bool:
        parts = (each for each in ast.walk(node) if isinstance(each, (ast.Name, ast.Attribute)))
        return any(loop.value_of(each) is items for each in parts)

    def is_as_long(node: ast.expr) -> bool:
        return bool(len(items) == loop.value_of(ast.Call(ast.Name("len"), [node], [])))

    header = getattr(loop.statement, "iter", None)
    if header is not None and is_in(header) and "len" not in source.calls_in([header]):
        return 1
    is_indexed = any(
        isinstance(node, ast.Subscript) and loop.value_of(node.value) is items
        for node in loop.nodes
    )
    counts: list[Any] = []
    for node in loop.nodes:
        match node:
            case ast.Subscript(slice=ast.Slice(lower=ast.expr() as low, upper=ast.expr() as high)):
                if is_indexed and is_as_long(node.value):  # Such as a part of a permutation.
                    counts.append(loop.value_of(ast.BinOp(high, ast.Sub(), low)))
            case ast.Call(func=ast.Attribute(attr=method), args=[_, *_]) if method in _DRAWS:
                if is_in(node) and (is_indexed or loop.value_of(node.args[0]) is items):
                    given = [*node.args[1:], *(each.value for each in node.keywords)]
                    values = map(loop.value_of, given)
                    counts += [v[0] if isinstance(v, list) and v else v for v in values] or [1]
    return max((each for each in counts if type(each) is int and each < len(items) - 1), default=0)


def _is_order(items: list[Any]) -> bool:
    return set(map(type, items)) == {int} and sorted(items) == list(range(len(items)))
