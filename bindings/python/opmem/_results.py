"""The queries that a running profile, a stopped one and a loaded trace share."""

from __future__ import annotations

import abc
import html
import os
import warnings
from collections.abc import Iterable
from typing import Generic, TypeVar

from opmem import _core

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


def _as_row(item: _core.Row | _core.Event) -> _core.Row:
    return item._as_row() if isinstance(item, _core.Event) else item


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
        rows = [_as_row(item) for item in self]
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


class Rows(_Listing[_core.Row]):
    """A list of rows, in order of first call."""


class Events(_Listing[_core.Event]):
    """A list of calls, in order of their start."""

    dropped = 0
    """How many earlier calls the trace no longer holds."""


class Results(abc.ABC):
    """A profile's results. Devices are spelled "cpu", "cuda:1", or "cuda" for cuda:0."""

    @abc.abstractmethod
    def _report(self) -> _core.Report: ...

    def key_averages(
        self,
        group_by_input_shape: bool = False,
        group_by_stack_n: int = 0,
        group_by_overload_name: bool = False,
    ) -> Rows:
        """One row for each scope name, or for each name with its input shapes or stack."""
        if group_by_overload_name:
            warnings.warn("opmem keeps an operator's overloads in one row", stacklevel=2)
        return Rows(*self._report().key_averages(group_by_input_shape, group_by_stack_n))

    def events(self) -> Events:
        """One event for each call of a scope, as far back as the trace holds them."""
        report = self._report()
        calls, dropped = report.events()
        by_id = {call.id: call for call in calls}
        for call in calls:
            call.parent = call.cpu_parent = by_id.get(call._parent_id)
        events = Events(calls, report.key_averages(False, 0)[1])
        events.dropped = dropped
        if dropped:
            warnings.warn(
                f"the first {dropped} calls are no longer in the trace: raise max_trace_bytes",
                stacklevel=2,
            )
        return events

    def devices(self) -> list[str]:
        """The CPU, and each CUDA device that was used."""
        return self._report().devices()

    def totals(self, device: str = "cpu") -> _core.Totals:
        """The device's bytes and counts over the whole profile."""
        return self._report().totals(str(device))

    def peak(self, device: str = "cpu") -> _core.MemoryView:
        """Who held the device's memory at its peak."""
        return self._report().peak(str(device))

    def live(self, device: str = "cpu") -> _core.MemoryView:
        """Who holds it now, or held it when the profile ended."""
        return self._report().live(str(device))

    def growth(self, device: str = "cpu") -> list[_core.Growth]:
        """The sites whose live bytes keep rising from step to step, largest first."""
        return self._report().growth(str(device))

    def out_of_memory(self) -> list[_core.OutOfMemoryReport]:
        """The latest failed allocation at each of up to eight sites, oldest first."""
        return self._report().out_of_memory()

    @property
    def warnings(self) -> list[ProfileWarning]:
        """All that makes a figure inexact. Empty when nothing does."""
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


class _Loaded(Results):
    def __init__(self, report: _core.Report) -> None:
        self._loaded = report

    def _report(self) -> _core.Report:
        return self._loaded


def load(path: str | os.PathLike[str]) -> Results:
    """Reads a trace, also one that is still being written or was left by a killed process."""
    return _Loaded(_core.load(path))
