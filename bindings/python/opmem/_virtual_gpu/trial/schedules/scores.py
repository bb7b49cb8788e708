"""Tells from a file's source which tests read a score, or a count that rises now and then.

Scores are made up here, and such counts cannot be set forward. A real job may get other outcomes.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from opmem._virtual_gpu.trial import source, unreached

# A run has seen the data's shapes, and timers.py and draws.py see to clocks and chance.
_WORDS_OF_SETTLED_TESTS = {
    *("len", "shape", "size", "dim", "ndim", "numel"),
    *("time", "monotonic", "perf_counter", "now"),
    *("random", "rand", "randint"),
}
_SCORES_OF_TRAINERS = {"metrics", "logs", "log_history", "best_metric"}
_SCORES_OF_TRAINERS |= {"callback_metrics", "logged_metrics"}
_ARITHMETIC = re.compile(r"int|float|bool|min|max|abs|round|range|enumerate|math\.\w+|.*\.get")
_MOST_DEFINITIONS = 5  # Between a test and the score that it reads.


def _only_does_arithmetic(callee: str) -> bool:
    """As a schedule of the user's does."""
    files = map(source.statements_of, unreached.line_counts())
    nodes = (node for each in files for node in source.nodes_in(each))
    own = [x for x in nodes if isinstance(x, source.FUNCTIONS) and x.name == source.word_of(callee)]
    calls = source.calls_in(own) if own else [callee]
    return all(map(_ARITHMETIC.fullmatch, calls))


class Scores:
    def __init__(self, file: str, counters: set[str], may_counts_rise: bool) -> None:
        """`counters` has the words whose whole course a run that looks ahead visits."""
        self._file, self._counters, self._may_counts_rise = file, counters, may_counts_rise
        self._lines = unreached.line_counts()[file]
        self._nodes = list(source.nodes_in(source.statements_of(file)))

    def is_open(self, clause: ast.expr) -> bool:
        tests = [clause, *self._definitions(source.word_of(ast.unparse(clause)))]
        return any(map(self.may_change, filter(unreached.compares_numbers, source.nodes_in(tests))))

    def may_change(self, value: ast.AST, depth: int = _MOST_DEFINITIONS) -> bool:
        words = source.words_in(value)
        if not depth or words & _WORDS_OF_SETTLED_TESTS:
            return False
        return any(
            word in _SCORES_OF_TRAINERS
            or self._is_added_to(word)
            or any(self._may_give_score(each, depth) for each in self._definitions(word))
            for word in words - self._counters - {"self"}
        )

    def _may_give_score(self, value: ast.expr, depth: int) -> bool:
        words = source.words_in(value)
        # A score is often divided by a length.
        is_settled = words & _WORDS_OF_SETTLED_TESTS and "item" not in words
        is_computed = not all(map(_only_does_arithmetic, source.calls_in([value])))
        return (is_computed and not is_settled) or self.may_change(value, depth - 1)

    def _is_repeated(self, node: ast.stmt) -> bool:
        """Not so the job's set-up. A function with no loop may be a callback that has run once."""
        path = source.statements_around(self._file, node.lineno)
        count = self._lines.get(node.lineno, 0)
        functions = [each for each in path if isinstance(each, source.FUNCTIONS)]
        if any(isinstance(each, source.LOOPS) for each in path):
            return count > 0
        if not functions or functions[-1].name == "__init__":
            return False
        return count > (0 if functions[-1].name.startswith("on_") else 1)

    def _is_added_to(self, word: str) -> bool:
        return any(
            word in source.words_set_by([each.target])
            and self._is_repeated(each)
            and (self._may_counts_rise or source.calls_in([each.value]))
            for each in self._nodes
            if isinstance(each, ast.AugAssign)
        )

    def _definitions(self, word: str) -> Iterator[ast.expr]:
        """What it is set to again and again, also as a parameter."""
        calls = [each for each in self._nodes if isinstance(each, ast.Call)]
        for node in self._nodes:
            if isinstance(node, ast.Assign):
                if word in source.words_set_by(node.targets) and self._is_repeated(node):
                    yield node.value
            elif isinstance(node, source.FUNCTIONS):
                names = [each.arg for each in node.args.args if each.arg != "self"]
                for call in calls if word in names else ():
                    if source.word_of(ast.unparse(call.func)) == node.name and self._recurs(call):
                        yield from call.args[names.index(word) :][:1]
                        yield from (each.value for each in call.keywords if each.arg == word)

    def _recurs(self, call: ast.Call) -> bool:
        return self._is_repeated(source.statements_around(self._file, call.lineno)[-1])
