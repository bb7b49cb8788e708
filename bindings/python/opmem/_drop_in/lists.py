"""The rest of EventList's methods, for lists of rows and lists of events."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Hashable, Iterable
from typing import Any

from opmem import _core
from opmem._drop_in import files
from opmem._drop_in.attributes import NotRecordedError
from opmem._drop_in.items import as_row

EVERY_FRAME = 1 << 30
STACK_METRICS = (
    "self_cpu_time_total",
    "self_cuda_time_total",
    "self_xpu_time_total",
    "self_privateuse1_time_total",
)


def warn_of_groupings(by_overload_name: bool, python_functions: bool) -> None:
    if by_overload_name:
        warnings.warn("opmem keeps an operator's overloads in one row", stacklevel=3)
    if python_functions:
        warnings.warn("opmem has no rows for Python functions: see group_by_stack_n", stacklevel=3)


def total_of(items: Iterable[_core.Row | _core.Event]) -> _core.Row:
    total = _core.empty_row("Total", [], [])
    for item in items:
        _core.add_to_row(total, as_row(item), False)
    return total


def rows_of(items: list[Any], by_shape: bool, by_stack: int) -> list[_core.Row]:
    """Sums events, or rows further. A call inside another of its row adds to the totals once."""

    def group_of(item: Any) -> Hashable:
        return item.key, str(item.input_shapes) if by_shape else "", tuple(item.stack[:by_stack])

    groups = {id(item): group_of(item) for item in items}
    rows: dict[Hashable, _core.Row] = {}
    for item in items:
        group = groups[id(item)]
        if group not in rows:
            shapes = item.input_shapes if by_shape else []
            rows[group] = _core.empty_row(item.key, shapes, item.stack[:by_stack])
        outer = getattr(item, "parent", None)
        while outer is not None and groups.get(id(outer)) != group:
            outer = outer.parent
        _core.add_to_row(rows[group], as_row(item), outer is not None)
    return list(rows.values())


def export_stacks(
    rows: list[_core.Row], footer: _core.TableFooter, path: str | os.PathLike[str], metric: str
) -> None:
    """The stacks of a run on the virtual GPU share an outermost frame that says so."""
    if metric not in STACK_METRICS:
        raise ValueError(f"metric is {metric!r}, and must be one of {', '.join(STACK_METRICS)}")
    if rows and not any(row.stack for row in rows):
        raise RuntimeError(
            "there are no stacks to export: profile with with_stack=True, and group rows with "
            "group_by_stack_n"
        )
    is_timed = metric == "self_cpu_time_total"
    if not is_timed:
        warnings.warn(f"opmem does not time kernels: {os.fspath(path)} is empty", stacklevel=3)
    machine = footer.virtual_gpu
    root = f"virtual_gpu:{machine};" if machine else ""
    separators = str.maketrans(dict.fromkeys(" ;\t\n", "_"))
    with files.written(path) as file:
        for row in rows if is_timed else ():
            if row.stack and (microseconds := int(row.self_cpu_time_total)) > 0:
                frames = ";".join(frame.translate(separators) for frame in reversed(row.stack))
                file.write(f"{root}{frames} {microseconds}\n".encode())


def export_slices(items: list[Any], path: str | os.PathLike[str]) -> None:
    if not all(isinstance(item, _core.Event) for item in items):
        raise NotRecordedError("rows have no timestamps: export events(), or the profile")
    slices: list[dict[str, Any]] = [
        {"name": event.name, "ph": "X", "ts": event.start, "dur": event.cpu_time_total}
        | {"tid": event.thread, "pid": "CPU functions", "args": {}}
        for event in items
    ]
    with files.written(path) as file:
        file.write(json.dumps(slices).encode())
