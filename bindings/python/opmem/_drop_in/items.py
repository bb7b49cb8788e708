"""Gives rows the rest of FunctionEventAvg's attributes, and events the rest of FunctionEvent's.

They stay out of `dir()`, which lists what opmem measures.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from opmem import _core
from opmem._drop_in.attributes import NO_KERNELS, Attributes, always, look_up


class Interval(NamedTuple):
    """An event's `time_range`, in µs."""

    start: float
    end: float

    def elapsed_us(self) -> float:
        return self.end - self.start


def as_row(item: _core.Row | _core.Event) -> _core.Row:
    return item._as_row() if isinstance(item, _core.Event) else item


def _time_text(name: str, item: Any) -> str:
    microseconds = getattr(item, name)
    for unit, size in (("s", 1e6), ("ms", 1e3)):
        if microseconds >= size:
            return f"{microseconds / size:.3f}{unit}"
    return f"{microseconds:.3f}us"


def _cpu_type(_: object) -> Any:
    from torch.autograd import DeviceType

    return DeviceType.CPU


def _add(row: _core.Row, other: _core.Row | _core.Event) -> _core.Row:
    if not isinstance(other, _core.Row | _core.Event):
        raise TypeError(f"a row can add a row or an event, not {type(other).__name__}")
    if other.key != row.key:
        raise ValueError(f"the row {row.key!r} cannot add {other.key!r}: their keys differ")
    _core.add_to_row(row, as_row(other), False)
    return row


def _set_parent(event: _core.Event, parent: _core.Event) -> None:
    event.parent = event.cpu_parent = parent


_TIMES = (
    *("cpu_time", "cpu_time_total", "self_cpu_time_total"),
    *("device_time", "device_time_total", "self_device_time_total"),
)

_SHARED: Attributes = {
    **{f"{name}_str": functools.partial(_time_text, name) for name in _TIMES},
    # As in PyTorch, for a call that it times on this machine's CPU.
    "device_type": _cpu_type,
    "use_device": always(None),
    "node_id": always(-1),
    "overload_name": always(""),
    **dict.fromkeys(("is_async", "is_remote", "is_legacy"), always(False)),
    "flops": "it does not count FLOPs",
    **dict.fromkeys(
        ("scope", "is_user_annotation"), "its results do not tell user scopes from operators"
    ),
}

_OF_ROWS: Attributes = {
    **_SHARED,
    "add": lambda row: functools.partial(_add, row),
    **dict.fromkeys(
        ("cpu_parent", "cpu_children"), "a row sums many calls, so ask one of events()"
    ),
}

_OF_EVENTS: Attributes = {
    **_SHARED,
    "count": always(1),
    "time_range": lambda event: Interval(event.start, event.end),
    "trace_name": lambda event: event.name,
    "device_resource_id": lambda event: event.thread,
    "append_cpu_child": lambda event: event.cpu_children.append,
    "set_cpu_parent": lambda event: functools.partial(_set_parent, event),
    # These are PyTorch's values too, without its CUDA activity and its verbose setting.
    **dict.fromkeys(("kernels", "stack"), lambda _: []),
    **dict.fromkeys(("metadata", "event_metadata"), always(None)),
    "is_python_function": always(False),
    **dict.fromkeys(("python_id", "python_parent_id", "python_module_id"), always(-1)),
    "append_kernel": NO_KERNELS,
    **dict.fromkeys(
        (
            *("activity_type", "device_index", "external_id", "linked_correlation_id"),
            *("flow_id", "flow_start", "flow_type"),
        ),
        "that is Kineto's, which opmem does not use",
    ),
    **dict.fromkeys(
        ("sequence_nr", "fwd_thread"), "its events do not link a backward op to its forward op"
    ),
    **dict.fromkeys(
        (
            *("concrete_inputs", "kwinputs", "input_dtypes"),
            *("structured_input_shapes", "structured_input_strides"),
        ),
        "of a call's inputs it keeps only input_shapes",
    ),
    **dict.fromkeys(
        ("self_cpu_percent", "total_cpu_percent", "total_device_percent"),
        "a share depends on the list, so divide by the list's self_cpu_time_total",
    ),
}

_row_class: Any = _core.Row
_event_class: Any = _core.Event
_row_class.__iadd__ = _add
_row_class.__getattr__ = lambda row, name: look_up(_OF_ROWS, row, name)
_event_class.__getattr__ = lambda event, name: look_up(_OF_EVENTS, event, name)
