"""Finds the variables that count a training loop's steps and epochs, and their telling values."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import itertools
import math
import weakref
from collections.abc import Callable, Iterator, Sized
from types import FrameType
from typing import Any

from opmem._library_code import is_library_file
from opmem._virtual_gpu.trial import source, unreached, variables
from opmem._virtual_gpu.trial.job import Job, main_frames
from opmem._virtual_gpu.trial.variables import Names

ASSUMED_STEPS = 100_000  # Of a job whose length is unknown, as for its growth.
_MOST_VALUES = 12
_LONGEST_MEANT = 10**7  # A longer range only stands for "until the break".


@dataclasses.dataclass
class Counter:
    name: str  # As the program writes it, such as "step" or "self.step".
    value: int  # When it was found.
    last: int | None  # In a whole run, if that is known.
    read: Callable[[], object]
    write: Callable[[int], None]
    stride: int = 1  # For each step or turn. 0 if steps leave it as it is.
    # Of a `for` loop's variable: where its body begins. It must be written there in each turn.
    turns_at: tuple[str, int] | None = None
    is_running: Callable[[], bool] = lambda: True  # Whether the program is in that loop.
    # Of a loop with no DataLoader, inside another: the line after it, if its block has one.
    exit_line: int | None = None
    is_in_sweep: bool = False  # A loop around it goes through settings, and not through a range.
    is_of_steps: bool = True  # Not so an outer loop's, such as the epoch.
    owner: Any = None  # A weak proxy of the user's object, if it is an attribute of one.

    @property
    def word(self) -> str:
        return source.word_of(self.name)


def of_attribute(name: str, owner: Any, attribute: str, last: int | None) -> Counter:
    """A trainer's counter, which the program knows by `name`. It does not keep the owner alive."""
    reference = weakref.proxy(owner)

    def read() -> object:
        with contextlib.suppress(ReferenceError):
            return getattr(reference, attribute)
        return None

    def write(value: int) -> None:
        with contextlib.suppress(ReferenceError):
            setattr(reference, attribute, value)

    return Counter(name, getattr(owner, attribute), last, read, write)


def _length(loop: ast.stmt, names: Names) -> int | None:
    items = variables.evaluate(loop.iter, names) if isinstance(loop, ast.For) else None
    with contextlib.suppress(Exception):
        return len(items) if isinstance(items, Sized) else None
    return None


@dataclasses.dataclass
class _Loop:
    statement: ast.For | ast.AsyncFor | ast.While
    turns: int  # So far, in all of its runs.
    length: int | None
    exit_line: int | None
    names: Names
    counter: Counter | None = None


def _loop_variable(frame: FrameType, loop: _Loop, names: Names) -> Counter | None:
    statement = loop.statement
    # Python announces a line before the loop sets its variable, if the body is on that line.
    if not isinstance(statement, ast.For) or statement.body[0].lineno == statement.lineno:
        return None
    target, items = statement.target, variables.evaluate(statement.iter, names)
    calls = source.calls_in([statement.iter])
    if isinstance(target, ast.Tuple) and "enumerate" in calls:
        target, last = target.elts[0], loop.length and loop.length - 1
    elif isinstance(items := getattr(items, "iterable", items), range) and items.step == 1:
        has_exit = any(isinstance(each, (ast.Break, ast.Return)) for each in ast.walk(statement))
        last = None if has_exit and items.stop > _LONGEST_MEANT else items.stop - 1
    elif calls in (["count"], ["itertools.count"]):
        last = None
    else:
        return None
    value = variables.evaluate(target, names)
    if type(value) is not int:
        return None
    code = frame.f_code
    place = code.co_filename, statement.body[0].lineno

    def is_running() -> bool:
        current = variables.frame_of(code)
        return current is not None and current.f_lineno in source.lines_of([statement])

    name, accessors = ast.unparse(target), variables.accessors(code, target)
    return Counter(name, value, last, turns_at=place, is_running=is_running, **accessors)


@dataclasses.dataclass
class _Increment:
    """Such as `step += 1`, on a line that has run in each step."""

    counter: Counter
    target: ast.expr
    names: Names
    is_capped: bool  # It is under a test of itself.

    def lasts_through(self, loop: _Loop) -> bool:
        """Not if the loop sets it anew, or calls a function or makes an object that does."""
        nodes = source.nodes_in([loop.statement])
        targets = (each for node in nodes if isinstance(node, ast.Assign) for each in node.targets)
        assigned = set(map(ast.unparse, targets))
        if self.counter.name in assigned:
            return False
        if isinstance(self.target, ast.Name):
            return loop.names is self.names or self.counter.name in loop.names
        owner = variables.evaluate(getattr(self.target, "value", self.target), self.names)
        holders = {name for name, value in loop.names.items() if value is owner}
        return loop.names is self.names or bool(holders - assigned)


def _increments(
    frame: FrameType, path: list[ast.stmt], names: Names, steps: int
) -> Iterator[_Increment]:
    file = frame.f_code.co_filename
    lines = unreached.line_counts().get(file, {})
    scopes: list[ast.stmt] = [each for each in path if isinstance(each, source.FUNCTIONS)]
    for node in source.nodes_in(
        scopes[-1:] or [each for each in path if isinstance(each, source.LOOPS)]
    ):
        if not (isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add)):
            continue
        count, target = lines.get(node.lineno, 0), node.target
        if count < steps - 1 or ast.unparse(node.value) != "1" or not source.own_word(target):
            continue
        if type(value := variables.evaluate(target, names)) is int:
            accessors, stride = (
                variables.accessors(frame.f_code, target),
                max(round(count / steps), 1),
            )
            counter = Counter(ast.unparse(target), value, None, stride=stride, **accessors)
            around = source.statements_around(file, node.lineno)
            is_capped = any(
                isinstance(each, ast.If) and _mentions(each.test, counter) for each in around
            )
            yield _Increment(counter, target, names, is_capped)


def _loops_in(
    frame: FrameType, path: list[ast.stmt], names: Names, batches: int | None
) -> Iterator[_Loop]:
    """Innermost first. That one is taken to have so many batches, if its source does not say."""
    file = frame.f_code.co_filename
    lines = unreached.line_counts()[file]
    for depth, statement in reversed(list(enumerate(path))):
        if isinstance(statement, source.FUNCTIONS):
            return
        if isinstance(statement, source.LOOPS):
            after = source.statements_after(file, path[: depth + 1])
            turns = lines.get(statement.body[0].lineno, 0)
            length = _length(statement, names) or (
                batches if isinstance(statement, ast.For) else None
            )
            loop, batches = (
                _Loop(statement, turns, length, after[0].lineno if after else None, names),
                None,
            )
            loop.counter = _loop_variable(frame, loop, names)
            yield loop


def _loop_counters(job: Job, loops: list[_Loop], is_in_comprehension: bool) -> list[Counter]:
    """Of the loops that can be made to turn."""
    if not loops or job.is_in_trainer:
        return []
    inner, outer = loops[0], loops[1:]
    can_cut = bool(job.open_epochs())
    if inner.counter and not can_cut and (outer or is_in_comprehension):
        inner.counter.exit_line = inner.exit_line
        inner.counter.is_in_sweep = inner.exit_line is not None and (
            is_in_comprehension
            or any(isinstance(each.statement, ast.For) and not each.counter for each in outer)
        )
        can_cut = inner.exit_line is not None
    turning = [each.counter for each in outer if each.counter and (can_cut or each.turns > 1)]
    for counter in turning:
        counter.is_of_steps = False
    return [inner.counter, *turning] if inner.counter else turning


def find(job: Job) -> list[Counter]:
    """Call it as a step ends. It reads the user's frames that lead to that step."""
    counts, steps = unreached.line_counts(), job.steps.count
    loops: list[_Loop] = []
    increments: dict[str, _Increment] = {}
    is_in_comprehension = False
    batches = next((each.batches for each in job.open_epochs()), None)
    for frame in main_frames():
        file = frame.f_code.co_filename
        if is_library_file(file) or file not in counts:
            continue
        path = source.statements_around(file, frame.f_lineno or 0)
        names = variables.names_in(frame)
        parts = source.nodes_in(path[-1:] if loops else [])
        is_in_comprehension |= any(isinstance(each, ast.comprehension) for each in parts)
        loops += _loops_in(frame, path, names, None if loops else batches)
        for increment in _increments(frame, path, names, steps):
            increments.setdefault(increment.counter.name, increment)
    for increment in increments.values():
        lengths = [each.length or 0 for each in itertools.takewhile(increment.lasts_through, loops)]
        if lengths and all(lengths) and not (job.is_in_trainer or increment.is_capped):
            counter = increment.counter
            steps_left = math.prod(lengths) * steps // max(loops[0].turns, steps) - steps
            counter.last = counter.value + counter.stride * steps_left
    rising = [each.counter for each in increments.values()]
    return [*_loop_counters(job, loops, is_in_comprehension), *rising]


def last_step(job: Job) -> int | None:
    """Of the `for` loops that the program is in, if none of them can be left early."""
    loops: list[_Loop] = []
    batches = next((each.batches for each in job.open_epochs()), None)
    for frame in main_frames():
        file = frame.f_code.co_filename
        if not is_library_file(file) and file in unreached.line_counts():
            path = source.statements_around(file, frame.f_lineno or 0)
            loops += _loops_in(frame, path, variables.names_in(frame), None if loops else batches)
    nodes = source.nodes_in([each.statement for each in loops])
    if not loops or any(isinstance(each, (ast.Break, ast.Return)) for each in nodes):
        return None
    turns = math.prod(each.length or 0 for each in loops)
    return turns * job.steps.count // max(loops[0].turns, job.steps.count, 1) or None


def _mentions(node: ast.AST, counter: Counter) -> bool:
    return counter.word in source.words_in(node)


def _is_whole(value: object) -> bool:
    return type(value) is int or (type(value) is float and value.is_integer())


def _is_period(node: ast.BinOp, counter: Counter) -> bool:
    is_quotient = isinstance(node.op, ast.FloorDiv) and _mentions(node.left, counter)
    return is_quotient or isinstance(node.op, ast.Mod)


def _limit_in(test: ast.expr, ends_loop: bool, counter: Counter, names: Names) -> Iterator[int]:
    """`ends_loop` says whether the loop ends when the test holds, or when it fails."""
    match test:
        case ast.BoolOp(op=either, values=parts) if isinstance(either, ast.Or) == ends_loop:
            for part in parts:
                yield from _limit_in(part, ends_loop, counter, names)
        case ast.Compare(left=left, ops=[order], comparators=[right]):
            orders = (ast.Gt, ast.GtE) if ends_loop else (ast.Lt, ast.LtE)
            limit = variables.evaluate(right, names)
            if ast.unparse(left) == counter.name and isinstance(order, orders) and _is_whole(limit):
                yield int(limit) - isinstance(order, (ast.Lt, ast.GtE))


def end_by_limit(counter: Counter) -> None:
    """As in `while tokens < total`, or `if tokens >= total: break` in a `while True`."""
    limits: list[int] = []
    for frame in main_frames():
        if (file := frame.f_code.co_filename) not in unreached.line_counts():
            continue
        names = variables.names_in(frame)
        path = source.statements_around(file, frame.f_lineno or 0)
        for loop in (each for each in path if isinstance(each, ast.While)):
            limits += _limit_in(loop.test, False, counter, names)
            for each in loop.body:
                if isinstance(each, ast.If) and isinstance(each.body[-1], (ast.Break, ast.Return)):
                    limits += _limit_in(each.test, True, counter, names)
    if counter.last is None and limits and min(limits) > counter.value:
        counter.last = min(limits)


def telling_values(counter: Counter) -> list[int]:
    """Those still to come at which the program may act otherwise, in order.

    They are the next multiple of each period in the source, what it is compared with, and its last.
    """
    found: set[int] = set()
    for file in unreached.line_counts():
        names = variables.names_for(file)
        if counter.owner is not None:  # Its methods may not be running.
            nodes = source.nodes_in(source.statements_of(file))
            methods = (each.args.args for each in nodes if isinstance(each, source.FUNCTIONS))
            selves = (each[0].arg for each in methods if each)
            names = dict.fromkeys(selves, counter.owner) | names | {"self": counter.owner}
        for node in source.nodes_in(source.statements_of(file)):
            # A period may be tested in another function, under another name.
            if isinstance(node, ast.BinOp) and _is_period(node, counter):
                if _is_whole(period := variables.evaluate(node.right, names)) and period > 0:
                    found.add(int((counter.value // period + 1) * period))
            elif isinstance(node, ast.Compare) and _mentions(node, counter):
                sides = node.left, *node.comparators
                bounds = (
                    variables.evaluate(each, names)
                    for each in sides
                    if not _mentions(each, counter)
                )
                for bound in bounds:  # As in `epoch in milestones`, it may be several.
                    many = bound if isinstance(bound, (tuple, list, set, dict)) else [bound]
                    found |= {int(each) for each in many if _is_whole(each)}
    end = counter.last if counter.last is not None else ASSUMED_STEPS * max(counter.stride, 1)
    values = [each for each in sorted(found) if counter.value < each < end][-_MOST_VALUES:]
    return values + [end] * (counter.last is not None and end > counter.value)
