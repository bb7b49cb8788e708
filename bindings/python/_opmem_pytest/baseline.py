"""Reads and writes the baseline file, and compares a test's peaks with it."""

from __future__ import annotations

import collections
import dataclasses
import json
import os
import re
from pathlib import Path
from typing import Any

from opmem import _core, _sandbox
from opmem._budget import spelled_out
from opmem._children import Children
from opmem._results import Results

from _opmem_pytest.caches import Caches, DeviceMemory, Kept, Key

_FORMAT = "opmem_baseline"
_UNKNOWN = "unknown"
_KEPT = "kept"
_KEPT_SIZES = ("size", "count", "so_far", "scratch", "at_peak")
_MAX_BYTES = 256 << 20


@dataclasses.dataclass
class Entry:
    peaks: dict[str, int]  # By device.
    doubts: list[str]  # Why the peaks may be too low.
    kept: list[Kept] = dataclasses.field(default_factory=list)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) is not value and found[key] != value:
            raise ValueError(f"{key!r} appears twice, perhaps after a merge: keep one")
    return found


def _entry(name: str, given: object) -> Entry:
    if not isinstance(given, dict) or not given:
        raise ValueError(f'{name!r} needs its peaks, as in {{"cpu": 1048576}}')
    doubts = given.pop(_UNKNOWN, [])
    peaks = {}
    for device, size in given.items():
        if isinstance(size, float) and size.is_integer():
            size = int(size)
        peaks[device] = _core.parse_size(size, f"the {device!r} peak of {name!r}")
        if peaks[device] < 0 or isinstance(size, bool):
            raise ValueError(f"the {device!r} peak of {name!r} is {size}, which is not a size")
    return Entry(peaks, [str(each) for each in (doubts if isinstance(doubts, list) else [doubts])])


def _kept(name: str, given: Any) -> list[Kept]:
    try:
        return [
            Kept(
                str(each["device"]), str(each["function"]), *(int(each[key]) for key in _KEPT_SIZES)
            )
            for each in given
        ]
    except (TypeError, ValueError, OverflowError, LookupError):
        cause = f'{name!r} under "{_KEPT}" is malformed: delete that line'
    raise ValueError(cause)


def read(path: Path) -> dict[str, Entry]:
    """Raises OSError, TypeError or ValueError."""
    if path.exists() and not path.is_file():
        raise ValueError("it is not a file")
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError("it is larger than 256 MiB, so --opmem-save did not write it")
    try:
        document = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise ValueError(f"it is not the JSON that --opmem-save writes ({error})") from None
    if not isinstance(document, dict) or not isinstance(document.get("tests"), dict):
        document = {}
    if _FORMAT not in document:
        raise ValueError("it is not a file that --opmem-save wrote")
    if document[_FORMAT] not in (1, "1"):
        raise ValueError(f"it has version {document[_FORMAT]!r}, and this opmem reads 1")
    entries = {name: _entry(name, given) for name, given in document["tests"].items()}
    kept = document.get(_KEPT)
    for name in entries.keys() & (kept if isinstance(kept, dict) else ()):
        entries[name].kept = _kept(name, document[_KEPT][name])
    return entries


def _object_by_lines(values: dict[str, object]) -> str:
    lines = [f" {json.dumps(name)}: {json.dumps(values[name])}" for name in sorted(values)]
    return "{\n" + ",\n".join(lines) + "\n}"


def write(path: Path, entries: dict[str, Entry]) -> None:
    """Writes atomically, with a line for each test, so that changes diff and merge well."""
    peaks: dict[str, object] = {
        name: {**entry.peaks, **({_UNKNOWN: entry.doubts} if entry.doubts else {})}
        for name, entry in entries.items()
    }
    kept: dict[str, object] = {
        name: [dataclasses.asdict(each) for each in entry.kept]
        for name, entry in entries.items()
        if entry.kept
    }
    card = os.environ.get("OPMEM_VIRTUAL_GPU")
    label = "" if card is None else f'"virtual_gpu": {json.dumps(card)}, '
    text = f'{{"{_FORMAT}": 1, {label}"tests": {_object_by_lines(peaks)}'
    if kept:
        text += f', "{_KEPT}": {_object_by_lines(kept)}'
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_text(text + "}\n")
        _sandbox.keep(path)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class Run:
    """One test's baseline entry, computed from its profile and those of its child processes."""

    def __init__(
        self,
        results: Results,
        children: Children,
        test_file: str,
        earlier: collections.Counter[Key],
    ) -> None:
        self.results, self.children = results, children
        report = results._report()
        devices = (device for each in (results, *children.traces) for device in each.devices())
        self.memory = {each: DeviceMemory(report, each, test_file) for each in devices}
        doubts = _core.doubts(report) + children.doubts
        doubts += [
            cause
            for each in children.traces
            for cause in _core.doubts(each._report(), of_child=True)
        ]
        self.entry = Entry({}, list(dict.fromkeys(doubts)))
        for device, memory in self.memory.items():
            theirs = max((each.totals(device).peak for each in self.children_on(device)), default=0)
            self.entry.peaks[device] = max(memory.peak, theirs)
            self.entry.kept += memory.kept(earlier, theirs)

    def children_on(self, device: str) -> list[Results]:
        return [each for each in self.children.traces if device in each.devices()]


class Baseline:
    def __init__(self, entries: dict[str, Entry], tolerance: str) -> None:
        self.entries = entries
        self._caches = Caches(each for entry in entries.values() for each in entry.kept)
        share = re.fullmatch(r" *\+?(\d{1,4}(\.\d*)?|\.\d+) *% *", tolerance)
        if not share and "%" in tolerance:
            raise ValueError(
                f"--opmem-tolerance {tolerance!r}: write a percentage such as 5%, or a size"
            )
        self._percent = float(share[1]) if share else 0.0
        self._bytes = 0 if share else _core.parse_size(tolerance, "--opmem-tolerance")

    def failure(self, name: str, run: Run, earlier: collections.Counter[Key]) -> str:
        """The failure message, or an empty string if the test is proven not to have grown.

        `earlier` counts the blocks that this process's earlier tests have left.
        """
        now, before = run.entry, self.entries[name]
        lines = [f"the baseline's peak is unknown: {cause}" for cause in before.doubts] + now.doubts
        lines += [
            f"the baseline has memory on {device}, and this run has none there"
            for device, peak in before.peaks.items()
            if device != "cpu"
            and not now.peaks.get(device)
            and not now.doubts
            and peak
            > sum(
                each.size * each.count
                for each in before.kept
                if each.device == device and earlier[each.key]
            )
        ]
        lines = [f"memory check is inconclusive: {cause}" for cause in lines]
        lines += self._caches.wrongly_excused(now.kept)
        for device in () if before.doubts else now.peaks:
            lines += self._growth(name, device, run, earlier)
        return "\n".join(lines)

    def _growth(
        self, name: str, device: str, run: Run, earlier: collections.Counter[Key]
    ) -> list[str]:
        before, memory = self.entries[name], run.memory[device]
        kept_before, kept = (
            [each for each in entry.kept if each.device == device] for entry in (before, run.entry)
        )
        found = Caches.already_cached(kept_before, memory, earlier)
        old = before.peaks.get(device, 0) - found
        most = old + self._bytes + int(old * self._percent / 100)
        over = [(child.totals(device).peak, child) for child in run.children_on(device)]
        over = [each for each in over if each[0] > most]
        if memory.peak > most and not self._caches.excuses(name, kept_before, kept, memory, most):
            over = [(memory.peak, run.results)]
        if not over:
            return []
        peak, holder = max(over, key=lambda each: each[0])
        where = "" if holder is run.results else run.children.where(holder)
        without = " without what an earlier test had cached" if found else ""
        allowed = f", which allows {spelled_out(most)}" if most != old else ""
        return [
            f"{device} memory has grown: peak is {spelled_out(peak)}{where}, and the baseline's "
            f"is {spelled_out(old)}{without}{allowed}\n\n{str(holder.peak(device)).rstrip()}"
        ]
