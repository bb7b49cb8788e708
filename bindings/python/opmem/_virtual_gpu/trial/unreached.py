"""Names the user's code that a whole run would come to, and that this one did not."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Iterator
from typing import NamedTuple

from opmem import _core
from opmem._library_code import is_library_file
from opmem._virtual_gpu import ending, results
from opmem._virtual_gpu.trial import source
from opmem._virtual_gpu.trial.job import STEADY_STEPS, Job, main_frames

_MOST_BLOCKS = 50
_MOST_CALLS = 4
_LOGGING = re.compile(r"print|(.*\.)?(logg\w+|warnings|time|tqdm)\.\w+|.*\.(item|format|join)")
_TRAINING = re.compile(r"(.*\.)?(backward|fit|train\w*)")

Block = list[ast.stmt]
Counts = dict[int, int]  # How often each line began.


class Branch(NamedTuple):
    file: str
    statement: ast.If
    outcome: bool  # Of its test.
    block: Block

    def is_on_line_of_test(self) -> bool:
        """Then the counts of lines cannot tell whether it ran."""
        return self.block[0].lineno <= (self.statement.test.end_lineno or 0)


def report(job: Job) -> None:
    if job.is_fork() or not (job.is_cut or ending.is_stopped()):
        return
    counts = line_counts()
    blocks = [*_after_the_stop(counts)] if ending.is_stopped() else []
    blocks += [
        (each.file, each.block)
        for each in untaken_branches()
        if not each.is_on_line_of_test() or _has_called(each, counts[each.file]) is False
    ]
    unique = {(file, block[0].lineno): block for file, block in blocks if _does_work(block)}
    for (file, line), block in list(unique.items())[:_MOST_BLOCKS]:
        calls = _telling_calls(block)
        entry = {"file": file, "first_line": line, "last_line": source.lines_of(block)[-1]}
        trains = any(map(_TRAINING.fullmatch, _calls_through(file, block)))
        results.send(not_run=[entry | {"calls": calls[:_MOST_CALLS], "trains": trains}])


def untaken_branches(least_tests: int = STEADY_STEPS) -> Iterator[Branch]:
    """Those that do work, are not known to have run, and whose test may yet change.

    Outside a loop, a test must have run `least_tests` times.
    """
    for file, lines in line_counts().items():
        for branch in _branches(file, source.statements_of(file), lines, None, least_tests):
            if branch.is_on_line_of_test():
                has_run = _has_called(branch, lines)
            else:
                has_run = _has_run(branch.block, lines)
            if _does_work(branch.block) and not has_run:
                yield branch


def branch_at(file: str, line: int, first_line: int) -> Branch | None:
    path = source.statements_around(file, line)
    while path and not (
        isinstance(path[-1], ast.If) and source.first_line_run(path[-1].test) == line
    ):
        path.pop()
    sides = _sides(file, path[-1], source.statements_after(file, path)) if path else ()
    return next(
        (
            x
            for x in sides
            if x.block[0].lineno == first_line or (x.is_on_line_of_test() and first_line == line)
        ),
        None,
    )


def _has_called(branch: Branch, lines: Counts) -> bool | None:
    """Whether the functions of its file that only it calls have run. None if there are none."""
    statements = source.statements_of(branch.file)
    inside = set(source.nodes_in(branch.block))
    elsewhere = {
        ast.unparse(each.func).rpartition(".")[2]
        for each in source.nodes_in(statements)
        if isinstance(each, ast.Call) and each not in inside
    }
    own = {each.rpartition(".")[2] for each in source.calls_in(branch.block)} - elsewhere
    nodes = source.nodes_in(statements)
    bodies = [x.body for x in nodes if isinstance(x, source.FUNCTIONS) and x.name in own]
    return any(_has_run(each, lines) for each in bodies) if bodies else None


def _uses(node: ast.AST, untaken: set[ast.If]) -> Iterator[str]:
    """The words that it reads for more than a log, a file's name or a branch that has been seen."""
    if isinstance(node, ast.JoinedStr) or source.only_records(node):
        return
    if (word := source.own_word(node)) and isinstance(getattr(node, "ctx", None), ast.Load):
        yield word
    is_seen = isinstance(node, ast.While) or (isinstance(node, ast.If) and node not in untaken)
    for child in ast.iter_child_nodes(node):
        if child is getattr(node, "func", None):  # `optimizer.step()` reads no counter.
            yield from _uses(getattr(child, "value", ast.Pass()), untaken)
        elif not (is_seen and child is getattr(node, "test", None)):
            yield from _uses(child, untaken)


def decide_work(words: set[str]) -> bool:
    untaken = {each.statement for each in untaken_branches()}
    return any(
        not words.isdisjoint(_uses(statement, untaken))
        for file in line_counts()
        for statement in source.statements_of(file)
    )


def have_loops_repeated() -> list[bool]:
    """For each of the user's loops that the main thread is in, innermost first."""
    counts = line_counts()
    return [
        counts.get(file, {}).get(statement.lineno, 0) > 1
        for file, path in _paths_to_frames()
        for statement in reversed(path)
        if isinstance(statement, source.LOOPS)
    ]


def line_counts() -> dict[str, Counts]:
    counts: dict[str, Counts] = {}
    for file, line, count in _core.counted_lines():
        counts.setdefault(file, {})[line] = count
    return counts


def _paths_to_frames() -> Iterator[tuple[str, Block]]:
    for frame in main_frames():
        file = frame.f_code.co_filename
        if not is_library_file(file):
            yield file, source.statements_around(file, frame.f_lineno or 0)


def _has_run(block: Block, lines: Counts) -> bool:
    return any(line in lines for line in source.lines_of(block))


def _after_the_stop(counts: dict[str, Counts]) -> Iterator[tuple[str, Block]]:
    for file, path in _paths_to_frames():
        for depth in reversed(range(len(path))):
            if isinstance(path[depth], source.FUNCTIONS):
                break
            rest = source.statements_after(file, path[: depth + 1])
            if rest := [each for each in rest if not _has_run([each], counts.get(file, {}))]:
                yield file, rest


def _branches(
    file: str, block: Block, lines: Counts, changing: set[str] | None, least_tests: int
) -> Iterator[Branch]:
    """Those whose test ran and may change. `changing` has the variables of the loops around."""
    for place, statement in enumerate(block):
        if not _has_run([statement], lines):
            continue
        inner = changing
        if isinstance(statement, source.FUNCTIONS):
            inner = _flags_set_in(statement) or None
        if isinstance(statement, source.LOOPS):
            inner = (changing or set()) | source.names_set_in([statement])
        if isinstance(statement, ast.If) and _may_change(statement, changing):
            tests = lines.get(source.first_line_run(statement.test), 0)
            if tests >= (least_tests if changing is None else 1):
                yield from _sides(file, statement, block[place + 1 :])
        for each in source.blocks_of(statement):
            yield from _branches(file, each, lines, inner, least_tests)


def _sides(file: str, statement: ast.stmt, after: Block) -> Iterator[Branch]:
    if isinstance(statement, ast.If):
        sides = (True, statement.body), (False, statement.orelse)
        for outcome, side in (*sides, (False, after if _is_guard(statement) else [])):
            if side:
                yield Branch(file, statement, outcome, side)


def _is_guard(statement: ast.If) -> bool:
    """As in `if step % 500: return`, which decides what follows it."""
    return isinstance(statement.body[-1], (ast.Return, ast.Continue))


def _flags_set_in(function: ast.stmt) -> set[str]:
    """As by `is_late = step > 5000`."""
    assignments = (node for node in ast.walk(function) if isinstance(node, ast.Assign))
    return source.names_set_in([each for each in assignments if compares_numbers(each.value)])


def _may_change(statement: ast.If, changing: set[str] | None) -> bool:
    """Leaves out tests of settings, such as `if args.lora` and `if mask is None`."""
    if source.names_in(statement.test) & (changing or set()):
        return True
    return any(map(compares_numbers, ast.walk(statement.test)))


def compares_numbers(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
        return not isinstance(node.left, ast.Constant)
    if not isinstance(node, ast.Compare) or isinstance(node.ops[0], (ast.Is, ast.IsNot)):
        return False
    sides = [x for each in (node.left, *node.comparators) for x in getattr(each, "elts", [each])]
    return not any(isinstance(getattr(each, "value", None), str) for each in sides)


def _telling_calls(block: Block) -> list[str]:
    work = [each for each in block if not isinstance(each, (ast.Raise, ast.Assert))]
    calls = source.calls_in(work)
    calls = [call for call in calls if not (hasattr(builtins, call) or _LOGGING.fullmatch(call))]
    return [call.rpartition(").")[2][-60:] for call in calls]


def _calls_through(file: str, block: Block) -> set[str]:
    """With those in the functions of that file which the block comes to call."""
    nodes = (node for each in source.statements_of(file) for node in ast.walk(each))
    functions = {node.name: node for node in nodes if isinstance(node, source.FUNCTIONS)}
    calls, waiting = set[str](), source.calls_in(block)
    while waiting:
        calls.add(call := waiting.pop())
        if function := functions.pop(call.rpartition(".")[2], None):
            waiting += source.calls_in([function])
    return calls


def _does_work(block: Block) -> bool:
    """Not so a block that only prints, raises or leaves."""
    assigns = any(isinstance(each, (ast.Assign, ast.AugAssign)) for each in block)
    return assigns or bool(_telling_calls(block))
