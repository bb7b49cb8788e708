"""opmem's plugin for pytest.

pytest loads it in every environment that has opmem. So it is a package of its own, which imports
opmem only for a test that is measured, and it keeps to the hooks that pytest 7 has.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("opmem", "tensor memory of each test")
    group.addoption("--opmem", action="store_true", help="List each test's peak.")
    group.addoption("--opmem-save", metavar="FILE", help="Save each passing test's peak in FILE.")
    group.addoption(
        "--opmem-baseline", metavar="FILE", help="Fail a test whose peak is above the one in FILE."
    )
    group.addoption(
        "--opmem-tolerance",
        metavar="SIZE|PERCENT",
        help="Allowed excess over the baseline, such as 1MiB or 5%% (default: 0).",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "opmem(net=, allocated=, freed=, peak_at_most=, device=, **options): fail the test unless "
        "its memory use matches. The arguments are those of opmem.testing.assert_memory.",
    )
    given = config.option
    if given.opmem or (given.opmem_save, given.opmem_baseline) != (None, None):
        from _opmem_pytest.peaks import Peaks

        config.pluginmanager.register(Peaks(config), "opmem-peaks")


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    peaks = item.config.pluginmanager.get_plugin("opmem-peaks")
    if peaks is None and item.get_closest_marker("opmem") is None:
        yield
    else:
        from _opmem_pytest.measurement import measure

        yield from measure(item, peaks)


# This hook runs after unittest's plugin has set the test's own failure, and before the report.
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> None:
    measurement = getattr(item, "_opmem", None)
    if measurement is not None and call.when == "call":
        measurement.conclude(call)
