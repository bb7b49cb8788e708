"""The expectations of `assert_memory` and of pytest's marker, and their failure messages."""

from __future__ import annotations

import dataclasses
import math
import numbers
import operator
from typing import Any

from opmem import _core
from opmem._children import Children
from opmem._results import Results

# On by default, to explain a failure. `with_modules` is not, because it changes the peak.
_DEFAULT_OPTIONS = ("record_shapes", "with_stack", "with_retainers")
_FIGURES = {"net": "net", "allocated": "allocated", "freed": "freed", "peak_at_most": "peak"}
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


@dataclasses.dataclass
class _Miss:
    argument: str
    text: str
    child: Results | None


class Budget:
    """The validated arguments of `assert_memory`."""

    def __init__(self, *, device: str | None = None, **arguments: Any) -> None:
        given = {name: arguments.pop(name, None) for name in _FIGURES}
        self.sizes = {name: _size(name, size) for name, size in given.items() if size is not None}
        if not self.sizes:
            raise TypeError("an assertion needs one of net, allocated, freed and peak_at_most")
        if arguments.get("schedule") is not None:
            raise TypeError("an assertion takes no schedule: it would see only the last cycle")
        self.device = None if device is None else _core.device_name(str(device))
        self.options: dict[str, Any] = dict.fromkeys(_DEFAULT_OPTIONS, True) | arguments
        self.counts_children = arguments.get("threads") != "this"
        # For each argument, the devices to skip because another marker names them.
        self.exempt: dict[str, list[str]] = {name: [] for name in self.sizes}

    def failure(self, results: Results, children: Children) -> str:
        """The failure message, or an empty string if the profile proves that the budget held."""
        traces = children.traces if self.counts_children else []
        reports = [trace._report() for trace in traces]
        doubts = list(children.doubts) if self.counts_children else []
        misses: dict[str, list[_Miss]] = {}  # By device.
        for name, expected in self.sizes.items():
            figure = _FIGURES[name]
            found, causes = _core.judge(
                results._report(), reports, figure, expected, self.device, self.exempt[name]
            )
            doubts += causes
            for device, size, index in found:
                child = None if index is None else traces[index]
                where = "" if child is None else children.where(child)
                text = (
                    f"{figure} is {spelled_out(size)}{where}, "
                    f"expected {'at most ' if figure == 'peak' else ''}{spelled_out(expected)}"
                )
                if all(miss.text != text for miss in misses.setdefault(device, [])):
                    misses[device].append(_Miss(name, text, child))
        if not misses and doubts:
            highest = max(results.devices(), key=lambda device: results.totals(device).peak)
            misses[self.device or highest] = []
        parts: list[str] = []
        for device, of_device in misses.items():
            causes = [miss.text for miss in of_device]
            if not parts:
                causes += [f"inconclusive: {cause}" for cause in dict.fromkeys(doubts)]
            parts.append(f"{device} memory: {'; '.join(causes)}")
            own = {miss.argument for miss in of_device if miss.child is None}
            if own:
                parts += self._holders(results, device, own)
            parts += [str(miss.child.peak(device)) for miss in of_device if miss.child][:1]
        return "\n\n".join(part.rstrip("\n") for part in parts if part)

    def _holders(self, results: Results, device: str, missed: set[str]) -> list[str]:
        parts = []
        if missed & {"peak_at_most", "allocated"}:
            parts.append(str(results.peak(device)))
        if missed & {"net", "freed"}:
            parts += [str(results.live(device)), self._retainers(results, device, least=1)]
        else:  # Show only retainers that are large enough to explain the peak.
            parts.append(self._retainers(results, device, least=results.totals(device).peak / 10))
        kind = "cpu" if device == "cpu" else "device"
        bytes_of = operator.attrgetter(f"{kind}_memory_allocated", f"{kind}_memory_freed")
        rows = results.key_averages(group_by_input_shape=True, device=device)
        rows.sort(key=bytes_of, reverse=True)
        # Hide rows with no memory but keep them in the list: time percentages sum over all rows.
        shown = min(sum(any(bytes_of(row)) for row in rows), _MAX_ROWS)
        return [*parts, rows.table(row_limit=shown) if shown else ""]

    def _retainers(self, results: Results, device: str, least: float) -> str:
        if not (self.options["with_retainers"] or self.options.get("explain")):
            return ""
        found = [each for each in results.retainers(device) if each.bytes >= least]
        lines = [repr(each) for each in found[:_MAX_RETAINERS]]
        return "\n".join(["kept alive at the end by:", *lines]) if lines else ""
