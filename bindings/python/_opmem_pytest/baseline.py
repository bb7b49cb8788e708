"""The file of each test's peaks, and what it takes for a test to be within it."""

from __future__ import annotations

import dataclasses
import json
import os
import re
from pathlib import Path
from typing import Any

from opmem import _core
from opmem._budget import spelled_out
from opmem._results import Results

_FORMAT = "opmem_baseline"
_UNKNOWN = "unknown"
_MAX_BYTES = 256 << 20


@dataclasses.dataclass
class Entry:
    peaks: dict[str, int]  # By device.
    doubts: list[str]  # Why they may be too low.


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) is not value and found[key] != value:
            raise ValueError(f"{key!r} stands twice, as after a merge: keep one")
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
            raise ValueError(f"the {device!r} peak of {name!r} is {size}, which is no size")
    return Entry(peaks, [str(each) for each in (doubts if isinstance(doubts, list) else [doubts])])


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
    return {name: _entry(name, given) for name, given in document["tests"].items()}


def write(path: Path, entries: dict[str, Entry]) -> None:
    """Writes all or nothing, with a line for each test, so that changes diff and merge well."""
    lines = [
        f" {json.dumps(name)}: "
        + json.dumps({**entry.peaks, **({_UNKNOWN: entry.doubts} if entry.doubts else {})})
        for name, entry in sorted(entries.items())
    ]
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_text(f'{{"{_FORMAT}": 1, "tests": {{\n' + ",\n".join(lines) + "\n}}\n")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class Baseline:
    def __init__(self, entries: dict[str, Entry], tolerance: str) -> None:
        self.entries = entries
        share = re.fullmatch(r" *\+?(\d{1,4}(\.\d*)?|\.\d+) *% *", tolerance)
        if not share and "%" in tolerance:
            raise ValueError(
                f"--opmem-tolerance {tolerance!r}: write a share such as 5%, or a size"
            )
        self._percent = float(share[1]) if share else 0.0
        self._bytes = 0 if share else _core.parse_size(tolerance, "--opmem-tolerance")

    def failure(self, name: str, now: Entry, results: Results) -> str:
        """The message, or nothing if the test is proven not to have grown, or is new."""
        before = self.entries.get(name)
        if before is None:
            return ""
        lines = [f"the baseline's peak is unknown: {cause}" for cause in before.doubts] + now.doubts
        lines += [
            f"the baseline has memory on {device}, and this run has none there"
            for device, peak in before.peaks.items()
            if peak and device != "cpu" and not now.peaks.get(device) and not now.doubts
        ]
        lines = [f"memory cannot be told: {cause}" for cause in lines]
        for device, peak in now.peaks.items():
            old = before.peaks.get(device, 0)
            most = old + self._bytes + int(old * self._percent / 100)
            if peak > most and not before.doubts:
                allowed = f", which allows {spelled_out(most)}" if most != old else ""
                lines.append(
                    f"{device} memory has grown: peak is {spelled_out(peak)}, and the baseline's "
                    f"is {spelled_out(old)}{allowed}\n\n{str(results.peak(device)).rstrip()}"
                )
        return "\n".join(lines)
