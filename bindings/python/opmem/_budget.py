"""What `assert_memory` and pytest's marker expect of a profile, and how they say that it failed."""

from __future__ import annotations

import math
import numbers
import operator
import warnings
from typing import Any

from opmem import _core
from opmem._results import Results

# None of these changes a figure, as `with_modules` would.
_TO_NAME_HOLDERS = ("record_shapes", "with_stack", "with_retainers")
_MAX_RETAINERS = 5
_MAX_ROWS = 10


def spelled_out(count: int) -> str:
    return f"{count:,} bytes" + (f" ({_core.format_bytes(count)})" if abs(count) >= 1024 else "")


def _size(name: str, size: int | str) -> int:
    if name == "net" and isinstance(size, str) and size.startswith("-"):
        return -_core.parse_size(size[1:], name)
    if isinstance(size, numbers.Real) and not isinstance(size, numbers.Integral):  # As in 1.5 * MB.
        if name == "peak_at_most" and size == math.inf:
            return 1 << 62
        if math.isfinite(size) and (name == "peak_at_most" or size == math.floor(size)):
            size = math.floor(size)
    count = _core.parse_size(size, name)
    if count < 0 and name != "net":
        raise ValueError(f"{name} is {size}, and cannot be negative")
    return count


class Budget:
    """The arguments of `assert_memory`, checked."""

    def __init__(self, *, device: str | None = None, **arguments: Any) -> None:
        names = ("net", "allocated", "freed", "peak_at_most")
        given = {name: arguments.pop(name, None) for name in names}
        self._exact = {name: _size(name, size) for name, size in given.items() if size is not None}
        if not self._exact:
            raise TypeError("assert_memory needs one of net, allocated, freed and peak_at_most")
        if arguments.get("schedule") is not None:
            raise TypeError("assert_memory takes no schedule: it would see only the last cycle")
        self._limit = self._exact.pop("peak_at_most", None)
        self._named_device = None if device is None else str(device)
        self.device = "cpu" if device is None else str(device)
        self.options: dict[str, Any] = dict.fromkeys(_TO_NAME_HOLDERS, True) | arguments

    def _misses(self, results: Results) -> dict[str, str]:
        totals = results.totals(self.device)
        misses = {
            name: f"{name} is {spelled_out(figure)}, expected {spelled_out(expected)}"
            for name, expected in self._exact.items()
            if (figure := getattr(totals, name)) != expected
        }
        if self._limit is not None and totals.peak > self._limit:
            misses["peak"] = (
                f"peak is {spelled_out(totals.peak)}, expected at most {spelled_out(self._limit)}"
            )
        return misses

    def _retainers(self, results: Results, least: float) -> str:
        if not (self.options["with_retainers"] or self.options.get("explain")):
            return ""
        found = [each for each in results.retainers(self.device) if each.bytes >= least]
        lines = [repr(each) for each in found[:_MAX_RETAINERS]]
        return "\n".join(["kept alive at the end by:", *lines]) if lines else ""

    def failure(self, results: Results, stacklevel: int) -> str:
        """The message for a stopped profile, or nothing if it proves that the budget held."""
        report, misses = results._report(), self._misses(results)
        doubts = _core.doubts(report, self.device, self._limit is not None)
        if overlooked := _core.overlooked_device(report, self._named_device):
            warnings.warn(
                f"assert_memory: {overlooked}: choose with device=", stacklevel=stacklevel + 1
            )
        causes = [*misses.values(), *(f"cannot be told: {cause}" for cause in doubts)]
        if not causes:
            return ""
        parts = [f"{self.device} memory: {'; '.join(causes)}"]
        if misses.keys() & {"peak", "allocated"}:
            parts.append(str(results.peak(self.device)))
        if misses.keys() & {"net", "freed"}:
            parts += [str(results.live(self.device)), self._retainers(results, least=1)]
        elif misses:  # What is left at the end explains a peak only if it is a good part of it.
            parts.append(self._retainers(results, least=results.totals(self.device).peak / 10))
        kind = "cpu" if self.device == "cpu" else "device"
        bytes_of = operator.attrgetter(f"{kind}_memory_allocated", f"{kind}_memory_freed")
        rows = results.key_averages(group_by_input_shape=True)
        rows.sort(key=bytes_of, reverse=True)
        # Rows with no memory stay in the list, since the shares of time are of all of them.
        shown = min(sum(any(bytes_of(row)) for row in rows), _MAX_ROWS)
        parts.append(rows.table(row_limit=shown) if shown else "")
        return "\n\n".join(part.rstrip("\n") for part in parts if part)
