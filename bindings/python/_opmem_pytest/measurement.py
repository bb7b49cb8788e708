"""Profiles one test's function, without its fixtures, and checks its markers and baseline."""

from __future__ import annotations

import collections
import contextlib
import gc
import os
import sys
from collections.abc import Generator
from typing import Any

import pytest
from opmem import _core
from opmem._children import Children
from opmem._profile import profile

from _opmem_pytest.baseline import Entry, Run
from _opmem_pytest.caches import Key
from _opmem_pytest.markers import budgets_of
from _opmem_pytest.peaks import Measurement, Peaks


def _name_of(item: pytest.Item) -> str:
    """The test's id in the baseline. pytest's own id depends on its rootdir, which it guesses from
    all arguments, including the baseline's path."""
    config = item.config
    chosen = config.inipath is not None or config.option.rootdir is not None
    nodes = item.listchain()
    files = [at for at, node in enumerate(nodes) if isinstance(node, pytest.File)]
    for base in [*([config.rootpath] if chosen else []), config.invocation_params.dir]:
        if files and item.path.is_relative_to(base):
            inside = [node.name for node in nodes[files[-1] + 1 :]]
            return "::".join([os.path.relpath(item.path, base), *inside])
    return item.nodeid


_left_by_tests: collections.Counter[Key] = collections.Counter()  # Blocks, in this process.
_cannot_start: list[str] = []  # The first error. A retry may compile for a minute.


def _start(results: profile) -> bool:
    if not _cannot_start:
        try:
            results.start()
        except _core.Error as error:
            if results._trace is not None:  # The cause may be this test's own trace file.
                raise
            _cannot_start.append(str(error))
    return not _cannot_start


def measure(item: pytest.Item, peaks: Peaks | None) -> Generator[None, Any, None]:
    """The body of the hook that wraps the test's call."""
    __tracebackhide__ = True
    vars(item).pop("_opmem", None)  # A plugin may rerun the test.
    budgets = budgets_of(item)
    baseline = None if peaks is None else peaks.baseline
    name = _name_of(item)
    # Older garbage would count as freed, and JAX's also in the peak. In other cases, only reset the
    # collector's counts, because a full collection takes 0.1 s with torch loaded.
    gc.collect(2 if budgets or "jax" in sys.modules else 1)

    with contextlib.ExitStack() as running:
        children = running.enter_context(Children())
        # The flags get their own profile, so that no marker's options change their figures.
        profiles = [profile(**budget.options) for budget in budgets]
        if peaks is not None:
            profiles.append(peaks.profile())
        for each in profiles:
            if _start(each):
                running.push(each)
        yield

    run = None
    if peaks is not None and not _cannot_start:
        run = Run(profiles[-1], children, str(item.path), _left_by_tests)
    entry = Entry({}, _cannot_start) if run is None else run.entry
    measurement = vars(item)["_opmem"] = Measurement(name, entry)
    for budget, results in zip(budgets, profiles, strict=False):
        try:
            if _cannot_start:
                measurement.failures.append(f"memory check is inconclusive: {_cannot_start[0]}")
            elif failure := budget.failure(results, children):
                measurement.failures.append(failure)
        except ValueError as error:
            measurement.failures.append(f"the marker opmem(...): {error}")
    if baseline is not None and name in baseline.entries:
        if run is None:
            failure = f"memory check is inconclusive: {_cannot_start[0]}"
        else:
            failure = baseline.failure(name, run, _left_by_tests)
        if failure:
            measurement.failures.append(failure)
            measurement.has_grown = True
    _left_by_tests.update({each.key: each.count for each in entry.kept})
