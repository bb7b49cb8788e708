"""The queries that a running profile, a stopped one and a loaded trace share."""

from __future__ import annotations

import abc
import html
import math
import operator
import os
import warnings
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from opmem import _core
from opmem._drop_in import files, lists
from opmem._drop_in.attributes import NotRecordedError
from opmem._drop_in.items import as_row

_Item = TypeVar("_Item", bound="_core.Row | _core.Event")


class Table(str):
    """A table's text, which shows unquoted at a prompt and unwrapped in Jupyter."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre; overflow-x: auto">{html.escape(self)}</pre>'


class ProfileWarning(str):
    """Something that makes a figure inexact. `kind` is stable; the wording is not."""

    kind: str


class _Listing(list[_Item], Generic[_Item]):
    def __init__(self, items: Iterable[_Item], footer: _core.TableFooter) -> None:
        super().__init__(items)
        self._footer = footer

    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        max_src_column_width: int | None = 75,
        max_name_column_width: int | None = 55,
        max_shapes_column_width: int | None = 80,
        header: str | None = None,
        top_level_events_only: bool = False,
        time_unit: str | None = None,
    ) -> Table:
        """The table, with the arguments of PyTorch's. A negative `row_limit` shows every row."""
        rows = [as_row(item) for item in self]
        name, shapes, source = (
            -1 if width is None else width
            for width in (max_name_column_width, max_shapes_column_width, max_src_column_width)
        )
        text = _core.table(
            rows,
            self._footer,
            sort_by or "",
            max(min(row_limit, len(rows)), -1),
            name,
            shapes,
            source,
            header or "",
            top_level_events_only,
            time_unit or "",
        )
        return Table(text)

    def __str__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()

    @property
    def self_cpu_time_total(self) -> float:
        return sum(item.self_cpu_time_total for item in self)

    def total_average(self) -> _core.Row:
        """One row, "Total", that sums the list as PyTorch does, children and parents alike."""
        return lists.total_of(self)

    def key_averages(
        self,
        group_by_input_shapes: bool = False,
        group_by_stack_n: int = 0,
        group_by_overload_name: bool = False,
        include_python_functions: bool = False,
    ) -> Rows:
        """Sums what is in the list now. Only rows that have stacks can be grouped by them."""
        lists.warn_of_groupings(group_by_overload_name, include_python_functions)
        if group_by_stack_n and not any(getattr(item, "stack", None) for item in self):
            warnings.warn("this list has no stacks: use the profile's key_averages", stacklevel=2)
        return Rows(lists.rows_of(self, group_by_input_shapes, group_by_stack_n), self._footer)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the list's events as slices. The profile's own export also has the memory."""
        lists.export_slices(self, path)

    def supported_export_stacks_metrics(self) -> list[str]:
        return list(lists.STACK_METRICS)


class Rows(_Listing[_core.Row]):
    """A list of rows, in order of first call."""

    def export_stacks(self, path: str | os.PathLike[str], metric: str) -> None:
        """Writes folded stacks, of rows that were grouped by them."""
        lists.export_stacks(self, self._footer, path, metric)


class Events(_Listing[_core.Event]):
    """A list of calls, in order of their start."""

    dropped = 0
    """How many earlier calls the trace no longer holds."""

    def __init__(self, calls: list[_core.Event], by_stack: Rows) -> None:
        super().__init__(calls, by_stack._footer)
        self._by_stack = by_stack
        self._calls = len(calls)

    def export_stacks(self, path: str | os.PathLike[str], metric: str) -> None:
        """The same as the profile's `export_stacks`."""
        if len(self) != self._calls:
            raise NotRecordedError(
                "opmem keeps stacks by row, so it cannot export only some events"
            )
        self._by_stack.export_stacks(path, metric)


class Results(abc.ABC):
    """A profile's results. Devices are spelled "cpu", "cuda:1", "xpu:0", or "cuda" for cuda:0."""

    @abc.abstractmethod
    def _report(self) -> _core.Report: ...

    def summary(self, device: str | None = None) -> Table:
        """The conclusions on one screen: who holds the peak, how to lower it, and what grows.

        The device is by default the accelerator with the highest peak, or else the CPU.
        """
        self._walk()
        return Table(self._report().summary(None if device is None else str(device)).rstrip("\n"))

    def __str__(self) -> str:
        return str(self.summary())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return Table(str(self))._repr_html_()

    def _walk(self, *, asked: bool = False) -> None:  # noqa: B027
        """In a running profile, finds what holds each block now."""

    def key_averages(
        self,
        group_by_input_shape: bool = False,
        group_by_stack_n: int = 0,
        group_by_overload_name: bool = False,
        include_python_functions: bool = False,
        *,
        device: str | None = None,
    ) -> Rows:
        """One row for each scope name, or for each name with its input shapes or stack.

        With a device, the `device_` figures are that accelerator's alone.
        """
        lists.warn_of_groupings(group_by_overload_name, include_python_functions)
        name = None if device is None else str(device)
        return Rows(*self._report().key_averages(group_by_input_shape, group_by_stack_n, name))

    def events(self, *, device: str | None = None) -> Events:
        """One event for each call of a scope, as far back as the trace holds them.

        With a device, the `device_` figures are that accelerator's alone.
        """
        report, name = self._report(), None if device is None else str(device)
        calls, dropped = report.events(name)
        by_id = {call.id: call for call in calls}
        for call in calls:
            call.cpu_children = []
        for call in calls:
            call.parent = call.cpu_parent = by_id.get(call._parent_id)
            if call.parent is not None:
                call.parent.cpu_children.append(call)
        events = Events(calls, Rows(*report.key_averages(False, lists.EVERY_FRAME, name)))
        events.dropped = dropped
        if dropped:
            warnings.warn(
                f"the first {dropped} calls are no longer in the trace: raise max_trace_bytes",
                stacklevel=2,
            )
        return events

    def devices(self) -> list[str]:
        """The CPU, and each accelerator that was used."""
        return self._report().devices()

    def totals(self, device: str = "cpu") -> _core.Totals:
        """The device's bytes and counts over the whole profile."""
        return self._report().totals(str(device))

    def peak(
        self,
        device: str = "cpu",
        *,
        step: int | None = None,
        phase: str | None = None,
        scope: str | None = None,
    ) -> _core.MemoryView:
        """Who held the device's memory at its peak: overall, or within a step, phase or scope.

        Steps count from 1. Raises opmem.Error for a part that the trace no longer holds.
        """
        number = None if step is None else max(min(operator.index(step), 1 << 62), -(1 << 62))
        view = self._report().peak(str(device), number, phase, scope)
        if view.partial:
            warnings.warn(
                "the trace no longer holds all of that part, so its peak may have been higher: "
                "raise max_trace_bytes",
                stacklevel=2,
            )
        return view

    def live(self, device: str = "cpu") -> _core.MemoryView:
        """Who holds it now, or held it when the profile ended."""
        return self._report().live(str(device))

    def retainers(self, device: str | None = None) -> list[_core.Retainer]:
        """What keeps the live blocks alive, largest first. They sum to the live bytes.

        The device is by default the accelerator with the highest peak, or else the CPU.
        """
        self._walk(asked=True)
        return _core.retainers(self._report(), None if device is None else str(device))

    def growth(self, device: str = "cpu") -> list[_core.Growth]:
        """The sites whose live bytes keep rising from step to step, largest first.

        Where there are no steps, they are those that keep gaining blocks, and a site's
        `bytes_per_step` is the size of one. `summary()` says when that is inconclusive.
        """
        self._walk()
        return self._report().growth(str(device))

    def out_of_memory(self) -> list[_core.OutOfMemoryReport]:
        """The latest failed allocation at each of up to eight sites, oldest first."""
        return self._report().out_of_memory()

    def advice(
        self, device: str | None = None, *, budget: int | str | None = None
    ) -> list[_core.Fix]:
        """Changes that lower the peak, largest saving first. It needs `explain=True`.

        With a budget, such as "20GiB": the changes to apply in turn, least costly first. The device
        is by default the accelerator with the highest peak, or else the CPU.
        """
        if isinstance(budget, float) and math.isfinite(budget):  # As in peak / 2.
            budget = math.floor(budget)
        limit = None if budget is None else _core.parse_size(budget, "budget")
        limit = None if limit is None else max(min(limit, 1 << 62), -(1 << 62))
        return _core.advice(self._report(), None if device is None else str(device), limit)

    @property
    def warnings(self) -> list[ProfileWarning]:
        """What opmem knows to make a figure inexact. It cannot detect every cause."""
        found = []
        for kind, message in self._report().warnings():
            found.append(ProfileWarning(message))
            found[-1].kind = kind
        return found

    def export(
        self, path: str | os.PathLike[str], format: str | None = None, *, device: str | None = None
    ) -> None:
        """Writes the whole file or nothing. With no `format`, the file's ending decides."""
        self._report().export(path, format or "", None if device is None else str(device))

    def export_chrome_trace(self, path: str | os.PathLike[str], **for_torch: object) -> None:
        """Writes a timeline for Perfetto, compressed if `path` ends in ".gz".

        The keyword arguments of PyTorch's method are accepted, and do nothing.
        """
        self.export(path, "chrome")

    def export_stacks(
        self, path: str | os.PathLike[str], metric: str = "self_cpu_time_total"
    ) -> None:
        """Writes each Python stack with its self time in µs, for flamegraph.pl, as PyTorch does."""
        self.key_averages(group_by_stack_n=lists.EVERY_FRAME).export_stacks(path, metric)

    def export_memory_timeline(
        self, path: str | os.PathLike[str], device: str | None = None
    ) -> None:
        """Writes memory over time by role: a page for ".html", else PyTorch's [times, sizes].

        The device is by default the accelerator with the highest peak, or else the CPU.
        """
        files.export_memory_timeline(self._report(), path, device)


class _Loaded(Results):
    def __init__(self, report: _core.Report) -> None:
        self._loaded = report

    def _report(self) -> _core.Report:
        return self._loaded


def load(path: str | os.PathLike[str]) -> Results:
    """Reads a trace, also one that is still being written or was left by a killed process.

    It also takes a PyTorch memory snapshot or a `torch.profiler` trace, and any of them gzipped.
    """
    return _Loaded(_core.load(path))
