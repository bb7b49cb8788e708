"""A loop with no DataLoader may take its batches from a list, as in `texts[i : i + 8]`.

Just before such a job is stopped, the list's largest sample is put into each batch.
"""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import itertools
import os
import sys
from collections.abc import Iterator
from typing import Any

from opmem import _core
from opmem._library_code import is_library_file
from opmem._virtual_gpu import results
from opmem._virtual_gpu.trial import source, variables
from opmem._virtual_gpu.trial.data import samples, sizes
from opmem._virtual_gpu.trial.job import Job, main_frames
from opmem._virtual_gpu.trial.variables import Names

_FEWEST_SAMPLES = 16
_FIRST_LOOK = 20_000  # If so many samples are alike, the others are taken to be.
_CHANGES = ("append", "extend", "insert", "pop", "remove")
_DRAWS = ("sample", "choices", "randint", "choice")


Code = list[tuple[ast.AST, Names]]


@dataclasses.dataclass
class _Loop:
    turns_at: tuple[str, int]  # A line that begins each turn, before the turn has taken anything.
    code: Code  # With the functions of that file which it calls.


def bring_largest_samples(job: Job) -> bool:
    """Whether it has now arranged that, for the loop's next turn."""
    if job.has_largest_samples or job.training_epochs or job.open_epochs() or job.is_in_trainer:
        return False
    with contextlib.suppress(Exception):  # The program's objects may not expect our reads.
        for loop in _running_loops():
            if not (writes := list(_writes_for(loop.code))):
                continue
            job.has_largest_samples = True
            job.note_skip()
            _core.call_at_line(*loop.turns_at, functools.partial(_write, writes))
            break
    return job.has_largest_samples


_Write = tuple[list[Any], int, list[Any]]  # Into this list, at that spacing, these samples in turn.


def _writes_for(code: Code) -> Iterator[_Write]:
    for count, lists in _lists_by_length(code).items():
        if any(map(_are_weights, lists)):
            continue
        if indices := list(dict.fromkeys(index for each in lists for index in _largest_in(each))):
            spacing = max(max(_batch_sizes(code, count), default=1) // len(indices), 1)
            # Lists of one length, such as the texts and their labels, must stay in step.
            yield from ((each, spacing, [each[index] for index in indices]) for each in lists)


def _write(writes: list[_Write]) -> None:
    while writes:
        items, spacing, largest = writes.pop()
        for place, sample in zip(range(0, len(items), spacing), itertools.cycle(largest)):
            items[place] = sample
        results.send(largest_batch={"measured": len(items), "samples": len(items)})


def _running_loops() -> Iterator[_Loop]:
    """The user's, innermost first."""
    for frame in main_frames():
        file = frame.f_code.co_filename
        path = [] if is_library_file(file) else source.statements_around(file, frame.f_lineno or 0)
        for loop in reversed(path):
            if not isinstance(loop, source.LOOPS):
                continue
            names, called = variables.names_in(frame), source.calls_in([loop])
            functions = [
                each
                for each in source.statements_of(file)
                if isinstance(each, source.FUNCTIONS) and each.name in called
            ]
            line = loop.body[0].lineno if isinstance(loop, ast.While) else loop.lineno
            yield _Loop(
                (file, line), [(each, names) for each in source.nodes_in([loop, *functions])]
            )


def _lists_by_length(code: Code) -> dict[int, list[list[Any]]]:
    """Not those that the loop adds to or takes from, such as its results."""
    found: dict[int, list[Any]] = {}
    changed = set()
    for node, names in code:
        if isinstance(node, ast.Attribute) and node.attr in _CHANGES:
            changed.add(id(variables.evaluate(node.value, names)))
        if isinstance(node, (ast.Name, ast.Attribute, ast.Subscript)):
            value = variables.evaluate(node, names)
            if type(value) is list and len(value) >= _FEWEST_SAMPLES:
                found[id(value)] = value
    by_length: dict[int, list[list[Any]]] = {}
    for key, value in found.items():
        is_order = set(map(type, value)) == {int} and sorted(value) == list(range(len(value)))
        if key not in changed and not is_order:
            by_length.setdefault(len(value), []).append(value)
    return by_length


def _sizes_of(item: Any) -> sizes.Sizes:
    if isinstance(item, (str, os.PathLike)) and sizes.is_file_name(os.fspath(item)):
        with contextlib.suppress(OSError):
            return {(0,): os.path.getsize(item)}
    return sizes.sizes_of(item)


def _largest_in(items: list[Any]) -> list[int]:
    """The index of the longest sample in each field whose lengths differ."""
    table = samples.Table()
    for count, index in enumerate(samples.spread(range(len(items)))):
        table.add(index, _sizes_of(items[index]))
        if count == _FIRST_LOOK and not table.is_uneven:
            break
    fields = (each for field, each in table.fields.items() if field[-1] != sizes.NAME)
    uneven = (each for each in fields if len(set(each.values())) > 1 or len(each) < len(items))
    return [each.most_common(1)[0][0] for each in uneven] if table.is_uneven else []


def _are_weights(items: list[Any]) -> bool:
    """Layers, weights and their averages differ in size too. Samples have one rank."""
    torch = sys.modules["torch"]
    if isinstance(items[0], torch.nn.Module):
        return True
    parts = [each[-1] if isinstance(each, tuple) and each else each for each in items[:1000]]
    tensors = [each for each in parts if isinstance(each, torch.Tensor)]
    return len({each.dim() for each in tensors}) > 1 or any(each.requires_grad for each in tensors)


def _batch_sizes(code: Code, count: int) -> Iterator[int]:
    """How many items the loop slices or draws at once."""
    for node, names in code:
        found: list[Any] = []
        match node:
            case ast.Subscript(value=items, slice=ast.Slice(lower=ast.expr() as low, upper=high)):
                ends = [variables.evaluate(each, names) for each in (low, high) if each]
                with contextlib.suppress(TypeError, IndexError):
                    found = [ends[1] - ends[0]] * (len(variables.evaluate(items, names)) == count)
            case ast.Call(func=ast.Attribute(attr=method)) if method in _DRAWS:
                given = [*node.args[1:], *(each.value for each in node.keywords)]
                found = [variables.evaluate(each, names) for each in given]
        yield from (each for each in found if type(each) is int and 0 < each < count)
