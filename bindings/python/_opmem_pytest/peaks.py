"""The --opmem flags: gathers each test's peaks, also from xdist, and lists or saves them."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest
from opmem import _core
from opmem._profile import profile

from _opmem_pytest import baseline
from _opmem_pytest.baseline import Baseline, Entry
from _opmem_pytest.caches import Kept

_MAX_NAMES = 10


@dataclasses.dataclass
class Measurement:
    name: str
    entry: Entry
    failures: list[str] = dataclasses.field(default_factory=list)
    has_grown: bool = False
    passed: bool = False  # Whether the test function itself passed.

    def conclude(self, call: pytest.CallInfo[None]) -> None:
        """Fails the test for its memory, unless it has already failed or been skipped."""
        self.passed = call.excinfo is None
        if self.passed and self.failures:
            try:
                pytest.fail("\n\n".join(self.failures), pytrace=False)
            except pytest.fail.Exception:
                call.excinfo = pytest.ExceptionInfo.from_current()


def _tests(count: int) -> str:
    return f"{count} test{'' if count == 1 else 's'}"


def _named(heading: str, lines: list[str]) -> list[str]:
    more = [f"and {len(lines) - _MAX_NAMES} more"] if len(lines) > _MAX_NAMES else []
    return [heading, *(f"  {line}" for line in sorted(lines)[:_MAX_NAMES] + more)] if lines else []


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def _saved_in(path: Path) -> dict[str, Entry]:
    """The file's entries. Raises if it is not a baseline, so that it is never overwritten."""
    is_blank = not path.exists() or (path.is_file() and path.stat().st_size == 0)
    return {} if is_blank else baseline.read(path)


class Peaks:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._measured: dict[str, Measurement] = {}
        self._remarks: list[str] = []
        self._errors: list[str] = []
        self.baseline: Baseline | None = None
        self._old, self._new = self._path("baseline"), self._path("save")
        given = config.option
        try:
            if self._old is not None:
                flag = f"--opmem-baseline {given.opmem_baseline}: "
                entries = baseline.read(self._old)
                flag = ""
                tolerance = "0" if given.opmem_tolerance is None else given.opmem_tolerance
                self.baseline = Baseline(entries, tolerance)
            if self._new is not None:
                flag = f"--opmem-save {given.opmem_save}: "
                _saved_in(self._new)
                self._new.parent.mkdir(parents=True, exist_ok=True)
        except (OSError, TypeError, ValueError) as error:
            raise pytest.UsageError(flag + _reason(error)) from None

    def _path(self, flag: str) -> Path | None:
        given = self._config.getoption(f"opmem_{flag}")
        if given == "":  # Probably an unset shell variable.
            raise pytest.UsageError(f"--opmem-{flag} needs a file")
        if given is None:
            return None
        folder = self._config.invocation_params.dir  # A test may change the working directory.
        return Path(os.path.realpath(folder / os.path.expanduser(given)))

    def profile(self) -> profile:
        """A profile for one test. A baseline needs stacks to identify caches, and `with_tensors` to
        identify workspaces. JAX has no workspaces, and `with_tensors` would make it recompile."""
        has_file = (self._old, self._new) != (None, None)
        has_workspaces = "torch" in sys.modules and "jax" not in sys.modules
        return profile(with_stack=has_file, with_tensors=has_file and has_workspaces)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        report = (yield).get_result()
        measurement = getattr(item, "_opmem", None)
        if measurement is not None and report.when == "call":
            # Plain data, so that xdist can send it from a worker to the controller.
            report.opmem = dataclasses.asdict(dataclasses.replace(measurement, failures=[]))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        sent = getattr(report, "opmem", None)
        if sent is not None and (sent["passed"] or not report.skipped):
            kept = [Kept(**each) for each in sent["entry"]["kept"]]
            entry = Entry(**{**sent["entry"], "kept": kept})
            self._measured[sent["name"]] = Measurement(**{**sent, "entry": entry})

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(self._config, "workerinput") or not self._measured:
            return
        passing = {name: each for name, each in self._measured.items() if each.passed}
        unknown = [
            f"{name}: {each.entry.doubts[0].splitlines()[0]}"
            for name, each in passing.items()
            if each.entry.doubts
        ]
        self._remarks += _named(f"The peak of {_tests(len(unknown))} is unknown:", unknown)
        if self.baseline is not None:
            self._account_for(self.baseline.entries, passing)
        if self._new is not None:
            self._save(self._new, passing)
        if self._errors and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _account_for(self, entries: dict[str, Entry], passing: dict[str, Measurement]) -> None:
        file = self._config.option.opmem_baseline
        new = [name for name in passing if name not in entries]
        if passing and len(new) == len(passing):
            example = f" Its test names look like {next(iter(entries))}." if entries else ""
            self._errors.append(f"No test that ran is in {file}, so nothing was checked.{example}")
        else:
            failed = sum(each.has_grown for each in passing.values())
            self._remarks.append(
                f"{len(passing) - len(new) - failed} of the {_tests(len(entries))} in {file} "
                "stayed within the baseline."
            )
        self._remarks += _named("Not in the baseline, so not checked:", new)

    def _save(self, path: Path, passing: dict[str, Measurement]) -> None:
        file = self._config.option.opmem_save
        # Otherwise a test that has grown would pass on the second try.
        kept = {
            name: each.entry
            for name, each in passing.items()
            if not (each.has_grown and path == self._old)
        }
        try:
            baseline.write(path, _saved_in(path) | kept)
        except (OSError, TypeError, ValueError) as error:
            self._errors.append(f"Cannot write {file}: {_reason(error)}")
        else:
            self._remarks.append(f"Saved the peaks of {_tests(len(kept))} in {file}.")

    def _listing(self) -> list[str]:
        tests = sorted(
            self._measured.values(), key=lambda each: (-sum(each.entry.peaks.values()), each.name)
        )
        devices = sorted({"cpu", *(device for each in tests for device in each.entry.peaks)})
        rows = [([f"{device} peak" for device in devices], "test")]
        for each in tests:
            sizes = [_core.format_bytes(each.entry.peaks.get(device, 0)) for device in devices]
            if each.entry.doubts:
                sizes = [f">= {size}" for size in sizes]
            rows.append((sizes, each.name + ("" if each.passed else "  (until it failed)")))
        width = max(len(cell) for cells, _ in rows for cell in cells)
        return ["  ".join([*(cell.rjust(width) for cell in cells), name]) for cells, name in rows]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._measured:
            return
        terminalreporter.section("opmem")
        for line in (self._listing() if self._config.option.opmem else []) + self._remarks:
            terminalreporter.line(line)
        for line in self._errors:
            terminalreporter.line(line, red=True, bold=True)
