"""Finds the branches that a real job may take and no run did, and makes a run take them."""

from __future__ import annotations

import ast
import collections
import contextlib
import functools
import math
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from opmem import _core
from opmem._virtual_gpu import results
from opmem._virtual_gpu.request import request
from opmem._virtual_gpu.trial import source, unreached, variables
from opmem._virtual_gpu.trial.job import STEADY_STEPS, Job, allocator_figure
from opmem._virtual_gpu.trial.schedules.scores import Scores
from opmem._virtual_gpu.trial.unreached import Branch

_TAKES_WITH_NO_GAIN = 2  # A curriculum's next stage need not be larger, but the one after may.


def _clauses(test: ast.expr, outcome: bool) -> Iterator[tuple[ast.expr, bool]]:
    """What must all be true or false for the test to have that outcome."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from _clauses(test.operand, not outcome)
    elif isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) == outcome:
        for each in test.values:
            yield from _clauses(each, outcome)
    else:
        yield test, outcome


def _conditions(file: str, test: ast.expr, outcome: bool) -> list[tuple[ast.expr, bool]]:
    """Its clauses, and then those of its flags, as set by `is_due = args.on and score > 0.8`."""
    clauses = list(_clauses(test, outcome))
    nodes = source.nodes_in(source.statements_of(file))
    assignments = [each for each in nodes if isinstance(each, ast.Assign)]
    for flag, wanted in list(clauses):
        values = [x.value for x in assignments if ast.unparse(x.targets[0]) == ast.unparse(flag)]
        if len(values) == 1 and isinstance(values[0], (ast.BoolOp, ast.Compare)):
            clauses += _clauses(values[0], wanted)
    return clauses


def _has_infinite_bound(clause: ast.expr, names: variables.Names) -> bool:
    bounds = (variables.evaluate(each, names) for each in getattr(clause, "comparators", ()))
    return any(isinstance(each, float) and math.isinf(each) for each in bounds)


def _goes_on_to_work(block: list[ast.stmt]) -> bool:
    """Not one that ends the program, nor one that only keeps records."""
    ends = isinstance(block[-1], ast.Raise) or "exit" in source.words_in(block[-1])
    is_record = all(
        isinstance(each, (ast.Break, ast.Continue, ast.Pass))
        or (isinstance(each, ast.Expr) and source.only_records(each.value))
        or (isinstance(each, (ast.Assign, ast.AugAssign)) and _is_kept_for_records(each))
        for each in block
    )
    return not ends and not is_record


def _is_kept_for_records(statement: ast.Assign | ast.AugAssign) -> bool:
    """A library may read an attribute or a key, as with `param.requires_grad = True`."""
    if isinstance(statement, ast.AugAssign):
        targets: list[ast.expr] = [statement.target]
    elif any(not isinstance(each, (ast.Name, ast.Tuple)) for each in statement.targets):
        return False
    else:
        targets = statement.targets
    is_read = unreached.decide_work(source.words_set_by(targets))
    return not is_read and not source.calls_in([statement])


def _choices(file: str) -> Iterator[tuple[ast.IfExp, ast.Compare]]:
    """As in `length = 4096 if accuracy > 0.8 else 512`."""
    for statement in source.nodes_in(source.statements_of(file)):
        if isinstance(statement, ast.Assign) and isinstance(choice := statement.value, ast.IfExp):
            tests = (each for each, _ in _clauses(choice.test, True))
            yield from ((choice, each) for each in tests if isinstance(each, ast.Compare))


def report(counters: set[str], may_counts_rise: bool, before: dict[str, unreached.Counts]) -> None:
    """Of the tests that have run since the lines had the counts `before`."""
    scores = functools.cache(lambda file: Scores(file, counters, may_counts_rise))
    now = unreached.line_counts()

    def send(file: str, test: ast.expr, first_line: int, places: list[int]) -> None:
        line = source.first_line_run(test)
        if places and now[file].get(line, 0) > before.get(file, {}).get(line, 0):
            entry = {"file": file, "line": line, "first_line": first_line or line}
            results.send(open_branches=[entry | {"open_clauses": places}])

    for branch in unreached.untaken_branches(least_tests=1):
        clauses = [
            each for each, _ in _conditions(branch.file, branch.statement.test, branch.outcome)
        ]
        places = [place for place, x in enumerate(clauses) if scores(branch.file).is_open(x)]
        if places and _goes_on_to_work(branch.block):
            first_line = 0 if branch.is_on_line_of_test() else branch.block[0].lineno
            send(branch.file, branch.statement.test, first_line, places)
    for file in now:
        only_scores = Scores(file, counters, may_counts_rise=False)
        for choice, test in _choices(file):
            bound = variables.evaluate(test.comparators[0], variables.names_for(file))
            is_goal = bound != 0 and not scores(file).may_change(test.comparators[0])
            if is_goal and only_scores.is_open(test):
                clauses = [each for each, _ in _clauses(choice.test, True)]
                send(file, choice.test, 0, [clauses.index(test)])


def _make_hold(frame: FrameType, clause: ast.expr, outcome: bool) -> bool:
    """By a new value for the variable that it begins with. Returns whether that is done."""
    names = variables.names_in(frame)
    target = clause.left if isinstance(clause, ast.Compare) else clause
    values: list[Any] = [True, False]
    if isinstance(clause, ast.Compare):
        is_period = isinstance(target, ast.BinOp)
        bound = variables.evaluate(getattr(target, "right", clause.comparators[0]), names)
        if not isinstance(bound, (int, float)):
            return False
        target = getattr(target, "left", target)
        margin = abs(bound) / 100 or 1
        values = [bound, bound - 1] if is_period else [bound, bound + margin, bound - margin]
    if variables.truth(clause, names) is outcome:
        return True
    write = variables.accessors(frame.f_code, target)["write"]
    for value in values if isinstance(target, (ast.Name, ast.Attribute, ast.Subscript)) else ():
        with contextlib.suppress(Exception):
            write(value)
        if variables.truth(clause, variables.names_in(frame)) is outcome:
            return True
    return False


class Taker:
    """Takes the request's branches as their settled clauses allow, while that raises the peak."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._takes: collections.Counter[int] = collections.Counter()  # Since the peak last rose.
        self._named: set[int] = set()
        self._peak = 0
        self._taken_in = -STEADY_STEPS  # The latest one's step.
        for index, each in enumerate(request.branches):
            _core.call_at_line(each["file"], each["line"], functools.partial(self._reach, index))

    def has_more(self) -> bool:
        self._note_peak()
        return any(self._takes[each] < _TAKES_WITH_NO_GAIN for each in range(len(request.branches)))

    def is_gaining(self) -> bool:
        return bool(self._named) and not self._takes

    def have_settled(self) -> bool:
        """New state, such as an optimizer's, shows a step or two later."""
        return self._job.steps.count >= self._taken_in + STEADY_STEPS

    def _note_peak(self) -> None:
        if request.branches and (peak := allocator_figure("allocated_bytes", "peak")) > self._peak:
            if peak > self._peak * 1.01:
                self._takes.clear()
            self._peak = peak

    def _reach(self, index: int) -> None:
        asked, frame = request.branches[index], sys._getframe(1)
        if self._job.is_fork() or self._takes[index] >= _TAKES_WITH_NO_GAIN:
            return
        if index in self._named and not self.have_settled():
            return
        if not _take(frame, asked):
            self._takes[index] += index in self._named  # It has reached its limit.
            return
        self._takes[index] += 1
        self._taken_in = self._job.steps.count
        if index not in self._named:
            self._named.add(index)
            results.send(taken_branches=[f"{asked['file']}:{asked['first_line']}"])


def _take(frame: FrameType, asked: dict[str, Any]) -> bool:
    """A jump can only go to another line. On one line, the test's variables are set instead."""
    file, line, names = asked["file"], asked["line"], variables.names_in(frame)
    branch: Branch | None = unreached.branch_at(file, line, asked["first_line"])
    if branch is not None:
        test, outcome = branch.statement.test, branch.outcome
    else:
        choices = (each.test for each, _ in _choices(file))
        test, outcome = next(x for x in choices if source.first_line_run(x) == line), True
    for place, (clause, wanted) in enumerate(_conditions(file, test, outcome)):
        is_settled = place not in asked["open_clauses"] or _has_infinite_bound(clause, names)
        if is_settled and variables.truth(clause, names) is (not wanted):
            return False
    opened = [x for at, x in enumerate(_clauses(test, outcome)) if at in asked["open_clauses"]]
    if branch is None:  # Whichever side has not run.
        return all(_make_hold(frame, each, not variables.truth(each, names)) for each, _ in opened)
    if branch.is_on_line_of_test():
        return all(_make_hold(frame, each, wanted) for each, wanted in opened)
    variables.jump(frame, asked["first_line"])
    return True
