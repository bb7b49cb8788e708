"""Finds work that is due by the clock, as in `if time.time() - last_eval > 600`."""

from __future__ import annotations

import ast
import dataclasses
import datetime
import math
import re
from collections.abc import Callable
from typing import Any

from opmem._virtual_gpu.trial import source, unreached, variables
from opmem._virtual_gpu.trial.job import main_frames

DAYS_BACK = 7
_CLOCK = re.compile(r"(.*\.)?(time|monotonic|perf_counter|default_timer|now|utcnow)")


@dataclasses.dataclass
class Timer:
    """The variable that says when the work was last done, or is next due."""

    name: str
    read: Callable[[], Any]
    write: Callable[[Any], None]
    earlier: Any = None  # Its own value, while it is set back.

    def set_back(self) -> bool:
        value, span = self.read(), datetime.timedelta(days=DAYS_BACK)
        if isinstance(value, datetime.datetime):
            self.write(value - span)
        elif isinstance(value, (int, float)):
            self.write(value - span.total_seconds())
        else:
            return False
        self.earlier = value
        return True

    def restore(self) -> None:
        """So that the work is not due again and again, after `next_eval += 600`."""
        if self.earlier is not None and self.read() is not None:
            self.write(max(self.read(), self.earlier))


def _targets(block: list[ast.stmt]) -> dict[str, ast.expr]:
    nodes = (each for each in source.nodes_in(block) if isinstance(each, (ast.Name, ast.Attribute)))
    return {ast.unparse(each): each for each in nodes if isinstance(each.ctx, ast.Store)}


def _with_definitions(test: ast.expr, nodes: list[ast.AST], block: list[ast.stmt]) -> list[ast.AST]:
    """With what its variables are set to, as by `elapsed = now - last` and `now = time.time()`."""
    assignments = [each for each in nodes if isinstance(each, ast.Assign)]
    parts: list[ast.AST] = [test]
    for _ in range(3):
        names = set().union(*map(source.names_in, parts)) - _targets(block).keys()
        parts += [each.value for each in assignments if names & source.names_set_in([each])]
    return parts


def _timers_of(branch: unreached.Branch) -> list[ast.expr]:
    """What the block sets, and its own test reads beside a clock. A time limit has none."""
    nodes, block = list(source.nodes_in(source.statements_of(branch.file))), branch.block
    parts = _with_definitions(branch.statement.test, nodes, block)
    if not any(map(_CLOCK.fullmatch, source.calls_in(parts))):
        return []
    read = {ast.unparse(each) for each in source.nodes_in(parts) if isinstance(each, ast.expr)}
    return [target for name, target in _targets(block).items() if name in read]


def find() -> list[Timer]:
    """Of the branches that have not run, where a running function of the user's can see them."""
    found: dict[str, Timer] = {}
    files = unreached.line_counts()
    frames = [each for each in main_frames() if each.f_code.co_filename in files]
    for branch in unreached.untaken_branches():
        for target in _timers_of(branch):
            for frame in (each for each in frames if each.f_code.co_filename == branch.file):
                value = variables.evaluate(target, variables.names_in(frame))
                if isinstance(value, (int, float, datetime.datetime)) and value != math.inf:
                    name, accessors = ast.unparse(target), variables.accessors(frame.f_code, target)
                    found.setdefault(name, Timer(name, **accessors))
    return list(found.values())
