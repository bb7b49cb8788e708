"""Gives the training loop's random numbers their ends, as in `size = 32 * randint(15, 25)`.

A long job comes to draw each end, and its first steps may not.
"""

from __future__ import annotations

import _thread
import ast
import contextlib
import functools
import math
import numbers
import random
import re
import sys
from collections.abc import Iterator
from types import FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from opmem._virtual_gpu import guesses, results
from opmem._virtual_gpu.trial import source, unreached, variables
from opmem._virtual_gpu.trial.job import Job
from opmem._virtual_gpu.trial.schedules import counters

_METHODS = ("randint", "randrange", "integers", "uniform", "choice", "random", "rand")
_DRAW = re.compile(rf"(.*\.)?({'|'.join(_METHODS)})")
_LOADS_DATA = re.compile(r"__(getitem|iter|call)__|.*collat.*")  # largest_batch.py sees to those.
_ONE_NUMBER = ("1", "(1,)", "()", "[1]", "[]")
_BELOW_ONE = 1 - 2**-24
_LEAST_TIMES_IN_JOB = 0.3  # That a rare outcome is expected, for it to count.


def _is_one_number(call: ast.Call) -> bool:
    """Not a tensor of noise, nor an index into the data."""
    name, named = ast.unparse(call.func), {each.arg for each in call.keywords}
    if not _DRAW.fullmatch(name) or named & {"size", "device", "p"}:
        return False
    if "len" in source.calls_in(call.args):
        return False
    most_bounds = 0 if name.endswith(("rand", "random")) else 3 if name.endswith("range") else 2
    is_shaped = name.startswith("torch.") or len(call.args) > most_bounds
    return not is_shaped or (bool(call.args) and ast.unparse(call.args[-1]) in _ONE_NUMBER)


def _size_of(option: Any) -> float | None:
    parts = option if isinstance(option, (tuple, list)) else [option]
    return math.prod(parts) if all(isinstance(each, numbers.Real) for each in parts) else None


def _may_be_sizes(options: Any) -> bool:
    is_known = isinstance(options, (tuple, list)) and options and options[0] is not None
    return not is_known or _size_of(options[0]) is not None


def find() -> Iterator[tuple[str, ast.Call]]:
    """In the user's loops and functions."""
    for file in unreached.line_counts():
        for call in source.nodes_in(source.statements_of(file)):
            if not (isinstance(call, ast.Call) and _is_one_number(call)):
                continue
            path = source.statements_around(file, call.lineno)
            around = [each for each in path if isinstance(each, source.LOOPS + source.FUNCTIONS)]
            if not around or any(_LOADS_DATA.fullmatch(getattr(x, "name", "")) for x in around):
                continue
            first = call.args and variables.evaluate(call.args[0], variables.names_for(file))
            if not ast.unparse(call.func).endswith("choice") or _may_be_sizes(first):
                yield file, call


class _Ends(NamedTuple):
    main: Any  # The rarer one, or the one that is likelier to need more memory.
    other: Any
    chance: float | None = None  # Of the main one, if the program tests the number against it.


def _bound_at(frame: FrameType) -> Any:
    """As in `random() < 0.01`."""
    statement = source.statements_around(frame.f_code.co_filename, frame.f_lineno)[-1]
    for node in ast.walk(statement):
        if not isinstance(node, ast.Compare) or node.lineno != frame.f_lineno:
            continue
        if any(map(_DRAW.fullmatch, source.calls_in([node.left]))):
            return variables.evaluate(node.comparators[0], variables.names_in(frame))
    return None


def _ends(call: functools.partial[Any], frame: FrameType) -> _Ends:
    """Raises if there are none."""
    function, named = call.func, call.keywords
    name = function.__name__
    arguments = [*call.args, *(named[each] for each in ("low", "high") if each in named)]
    if name in ("random", "rand"):
        if not isinstance(bound := _bound_at(frame), (int, float)):
            return _Ends(_BELOW_ONE, 0.0)
        return _Ends(0.0, _BELOW_ONE, bound) if bound <= 0.5 else _Ends(_BELOW_ONE, 0.0, 1 - bound)
    if name == "choice":
        options = range(arguments[0]) if isinstance(arguments[0], int) else arguments[0]
        return _Ends(max(options, key=_size_of), min(options, key=_size_of))  # type: ignore[arg-type]
    bounds = [each for each in arguments if isinstance(each, numbers.Real)]
    is_pythons = isinstance(getattr(function, "__self__", None), random.Random)
    if name == "uniform" or (name == "randint" and is_pythons) or named.get("endpoint"):
        return _Ends(bounds[-1], bounds[0] if len(bounds) > 1 else 0)
    span = range(*bounds)  # type: ignore[call-overload]
    return _Ends(span[-1], span[0])


class Draws:
    def __init__(self, job: Job) -> None:
        self.first_steps: dict[str, int] = {}  # In which each line drew first.
        self.lines: set[str] = set()
        self._job = job
        self._thread = _thread.get_ident()
        self._length = job.length or counters.last_step(job) or counters.ASSUMED_STEPS
        self._steps: dict[str, list[int]] = {}  # In which each line got an end, once for each.
        self._is_drawing = False
        for file, call in find():
            with contextlib.suppress(Exception):  # The program's objects may not expect our reads.
                self._replace(file, call.func)
                self.lines.add(f"{file}:{call.lineno}")
        if self.lines:
            self._replace_methods()

    def _replace(self, file: str, callee: ast.expr) -> None:
        """Of a module. Anything else that draws is a generator's method."""
        names = variables.names_for(file)
        real: Any = variables.evaluate(callee, names)
        if isinstance(real, FunctionType):
            raise TypeError  # The user's own function.
        owner = variables.globals_of(file)
        if isinstance(callee, ast.Attribute):
            module = variables.evaluate(callee.value, names)
            owner = vars(module) if isinstance(module, ModuleType) else {}
        name = source.own_word(callee) or ""
        if callable(real) and owner.get(name) is real and not isinstance(real, functools.partial):
            owner[name] = functools.update_wrapper(functools.partial(self._draw, real), owner[name])

    def _replace_methods(self) -> None:
        """In the classes, as the program may keep its generators anywhere."""
        import ctypes
        import gc

        numpy = getattr(sys.modules.get("numpy"), "random", None)
        for kind in (random.Random, *((numpy.Generator, numpy.RandomState) if numpy else ())):
            (members,) = gc.get_referents(vars(kind))  # NumPy's classes take no attribute.
            for name in filter(functools.partial(hasattr, kind), _METHODS):
                members[name] = self._method(getattr(kind, name))
            ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))

    def _method(self, real: Any) -> Any:
        def method(generator: Any, *arguments: Any, **named: Any) -> Any:
            return self._draw(real.__get__(generator), *arguments, **named)

        return functools.wraps(real)(method)

    def _draw(self, real: Any, *arguments: Any, **named: Any) -> Any:
        call = functools.partial(real, *arguments, **named)
        if self._is_drawing or _thread.get_ident() != self._thread:  # One may call another.
            return call()
        self._is_drawing = True
        try:
            drawn = call()
        finally:
            self._is_drawing = False
        with contextlib.suppress(Exception):
            return self._end_in_place_of(drawn, call)
        return drawn

    def _end_in_place_of(self, drawn: Any, call: functools.partial[Any]) -> Any:
        """Once a step, or as many times in a row as the whole job may see."""
        callers, step = guesses.frames_from(sys._getframe(2)), self._job.steps.count
        frames = [each for each in callers if each.f_globals is not globals()]
        line = f"{frames[0].f_code.co_filename}:{frames[0].f_lineno}"
        is_loading = any(guesses.module_of(each).startswith("torch.utils.data") for each in frames)
        if line not in self.lines or is_loading or self._job.is_fork():
            return drawn
        steps, ends = self._steps.setdefault(line, []), _ends(call, frames[0])
        in_a_row = steps.count(step) + 1
        times = in_a_row == 1 if ends.chance is None else ends.chance**in_a_row * self._length
        if times < _LEAST_TIMES_IN_JOB:
            return drawn
        steps.append(step)
        end = ends.other if len(set(steps)) % 4 == 0 else ends.main
        if hasattr(drawn, "fill_"):
            end = drawn.fill_(end)
        elif getattr(drawn, "ndim", 0) and _size_of(end) == end:
            end = drawn * 0 + end
        if line not in self.first_steps:
            self.first_steps[line] = step
            results.send(draws=[line])
        return end

    def have_settled(self) -> bool:
        """Whether each line that has drawn has had the steps to show what that does."""
        return all(self._job.steps.count > step + 4 for step in self.first_steps.values())
