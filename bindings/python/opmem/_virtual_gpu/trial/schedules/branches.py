"""Finds the branches that a real job may take and no run did, and makes a run take them.

Their tests read a score, which is made up here, or a count that rises too rarely to be followed.
"""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Iterator
from types import FrameType

from opmem import _core
from opmem._virtual_gpu import results
from opmem._virtual_gpu.request import request
from opmem._virtual_gpu.trial import source, unreached, variables
from opmem._virtual_gpu.trial.job import STEADY_STEPS, Job
from opmem._virtual_gpu.trial.unreached import Branch

# A run has seen the data's shapes, and timers.py and draws.py see to clocks and chance.
_WORDS_OF_SETTLED_TESTS = {
    *("len", "shape", "size", "dim", "ndim", "numel"),
    *("time", "monotonic", "perf_counter", "now"),
    *("random", "rand", "randint"),
}
_PLAIN_CALLS = {"int", "float", "bool", "min", "max", "abs", "round", "range", "enumerate"}
_MOST_DEFINITIONS = 4  # Between a test and the score that it reads.


def _clauses(test: ast.expr, outcome: bool) -> Iterator[tuple[ast.expr, bool]]:
    """What must all be true or false for the test to have that outcome."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from _clauses(test.operand, not outcome)
    elif isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) == outcome:
        for each in test.values:
            yield from _clauses(each, outcome)
    else:
        yield test, outcome


def _words_set_by(targets: list[ast.expr]) -> set[str]:
    nodes = source.nodes_in(targets)
    stored = (each for each in nodes if isinstance(getattr(each, "ctx", None), ast.Store))
    return {ast.unparse(each).partition("[")[0].rpartition(".")[2] for each in stored}


class _Values:
    """Tells, from a file's source and the counts of its lines, which words may yet change."""

    def __init__(self, file: str, counters: set[str], may_counts_rise: bool) -> None:
        self._file, self._counters, self._may_counts_rise = file, counters, may_counts_rise
        self._lines = unreached.line_counts()[file]
        self._nodes = list(source.nodes_in(source.statements_of(file)))

    def is_open(self, clause: ast.expr) -> bool:
        tests = [clause, *self._definitions(ast.unparse(clause).rpartition(".")[2])]
        return any(
            self._may_change(each, _MOST_DEFINITIONS)
            for each in source.nodes_in(tests)
            if unreached.compares_numbers(each)
        )

    def _may_change(self, value: ast.AST, depth: int) -> bool:
        words = source.words_in(value)
        if not depth or words & _WORDS_OF_SETTLED_TESTS:
            return False
        for word in words - self._counters - {"self"}:
            if self._is_added_to(word) or self._comes_from_library(word):
                return True
            for each in self._definitions(word):
                is_computed = bool(set(source.calls_in([each])) - _PLAIN_CALLS)
                is_settled = source.words_in(each) & _WORDS_OF_SETTLED_TESTS
                # A score is often divided by a length.
                if is_computed and (not is_settled or "item" in source.words_in(each)):
                    return True
                if self._may_change(each, depth - 1):
                    return True
        return False

    def _is_repeated(self, node: ast.stmt | ast.expr) -> bool:
        path = source.statements_around(self._file, node.lineno)
        count = self._lines.get(node.lineno, 0)
        is_in_loop = any(isinstance(each, source.LOOPS) for each in path)
        return count > 0 if is_in_loop else count > 1 and isinstance(path[0], _DEFINITIONS)

    def _is_added_to(self, word: str) -> bool:
        return any(
            word in _words_set_by([each.target])
            and self._is_repeated(each)
            and (self._may_counts_rise or source.calls_in([each.value]))
            for each in self._nodes
            if isinstance(each, ast.AugAssign)
        )

    def _functions_taking(self, word: str) -> Iterator[tuple[int, list[ast.Call]]]:
        """Of those that ran more than once: the parameter's place, and the file's calls of it."""
        calls = [each for each in self._nodes if isinstance(each, ast.Call)]
        for function in (each for each in self._nodes if isinstance(each, source.FUNCTIONS)):
            names = [each.arg for each in function.args.args if each.arg != "self"]
            has_repeated = any(self._lines.get(each.lineno, 0) > 1 for each in function.body)
            has_loop = any(isinstance(each, source.LOOPS) for each in function.body)
            if word in names and has_repeated and not has_loop and function.name != "forward":
                own = (x for x in calls if ast.unparse(x.func).rpartition(".")[2] == function.name)
                yield names.index(word), list(own)

    def _comes_from_library(self, word: str) -> bool:
        """As a callback's metrics do. Its trainer's settings do not change."""
        is_score = any(part in word for part in ("metric", "log", "loss", "score"))
        return is_score and any(not calls for _, calls in self._functions_taking(word))

    def _definitions(self, word: str) -> Iterator[ast.expr]:
        """What it is set to, again and again."""
        for each in self._nodes:
            is_own = isinstance(each, ast.Assign) and word in _words_set_by(each.targets)
            if is_own and isinstance(each, ast.Assign) and self._is_repeated(each):
                yield each.value
        for place, calls in self._functions_taking(word):
            for call in calls:
                yield from call.args[place : place + 1]
                yield from (each.value for each in call.keywords if each.arg == word)


_DEFINITIONS = (*source.FUNCTIONS, ast.ClassDef)


def _goes_on_to_work(block: list[ast.stmt]) -> bool:
    """Not one that ends the program, nor one that only keeps count."""
    ends = isinstance(block[-1], ast.Raise) or "exit" in source.words_in(block[-1])
    is_record = all(
        (isinstance(each, ast.AugAssign) and ast.unparse(each.value) == "1")
        or isinstance(each, (ast.Break, ast.Continue, ast.Pass))
        or (isinstance(each, ast.Expr) and source.only_records(each.value))
        for each in block
    )
    return not ends and not is_record


def report(counters: set[str], may_counts_rise: bool) -> None:
    """`counters` has the words whose whole course a run that looks ahead visits."""
    values = functools.cache(lambda file: _Values(file, counters, may_counts_rise))
    for branch in unreached.untaken_branches():
        clauses = [each for each, _ in _clauses(branch.statement.test, branch.outcome)]
        places = [place for place, x in enumerate(clauses) if values(branch.file).is_open(x)]
        if places and _goes_on_to_work(branch.block):
            line = source.first_line_run(branch.statement.test)
            entry = {"file": branch.file, "line": line, "open_clauses": places}
            results.send(open_branches=[entry | {"first_line": branch.block[0].lineno}])


class Taker:
    """Takes each of the request's branches once, as soon as its settled clauses allow."""

    def __init__(self, job: Job) -> None:
        self.waiting = len(request.branches)
        self._job = job
        self._taken: set[int] = set()
        self._taken_in = -STEADY_STEPS  # The latest one's step.
        for index, each in enumerate(request.branches):
            _core.call_at_line(each["file"], each["line"], functools.partial(self._reach, index))

    def have_settled(self) -> bool:
        """New state, such as an optimizer's, shows a step or two later."""
        return self._job.steps.count >= self._taken_in + STEADY_STEPS

    def _reach(self, index: int) -> None:
        asked, frame = request.branches[index], sys._getframe(1)
        if index in self._taken or not self._job.steps.count or self._job.is_fork():
            return
        branch = unreached.branch_at(asked["file"], asked["line"], asked["first_line"])
        names = variables.names_in(frame)
        if branch is None or any(
            place not in asked["open_clauses"] and variables.truth(clause, names) is (not outcome)
            for place, (clause, outcome) in enumerate(
                _clauses(branch.statement.test, branch.outcome)
            )
        ):
            return
        self._taken.add(index)
        self.waiting -= 1
        self._taken_in = self._job.steps.count
        results.send(taken_branches=[f"{branch.file}:{asked['first_line']}"])
        if branch.is_on_line_of_test():
            _run_beside(frame, branch, names)
        else:
            variables.jump(frame, asked["first_line"])


def _run_beside(frame: FrameType, branch: Branch, names: variables.Names) -> None:
    """A jump can only go to a line's start."""
    work = [each for each in branch.block if not isinstance(each, source.JUMPS)]
    exec(compile(ast.Module(work, []), branch.file, "exec"), names)
    for name in source.names_set_in(work) & names.keys():
        variables.accessors(frame.f_code, ast.Name(name))["write"](names[name])
