"""The rest of torch.profiler.profile's methods and attributes."""

from __future__ import annotations

import abc
import json
import os
import uuid
import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from opmem import _core, _frameworks
from opmem._drop_in import files
from opmem._drop_in.attributes import NO_KERNELS, Attributes, always, look_up
from opmem._results import Events, Results, Table

# torch.profiler.profile's other arguments, which are about kernels, FLOPs and Kineto.
_WITHOUT_EFFECT = {
    "with_flops": False,
    "experimental_config": None,
    "execution_trace_observer": None,
    "acc_events": False,
    "use_cuda": None,
    "post_processing_timeout_s": None,
}
_warned_of: set[str] = set()


def _warn_once(name: str, stacklevel: int, reason: str = "") -> None:
    if name not in _warned_of:
        _warned_of.add(name)
        warnings.warn(f"{name} does nothing in opmem.profile{reason}", stacklevel=stacklevel + 1)


def _action(name: str) -> Any:
    from torch.profiler import ProfilerAction

    return ProfilerAction[name]


def _activities(prof: TorchProfile) -> set[Any]:
    from torch.profiler import supported_activities

    if prof._activities is None:
        return set(supported_activities())
    return {
        each for item in prof._activities for each in (item if isinstance(item, dict) else [item])
    }


class _AutogradProfile:
    """`prof.profiler`, through which older code asks for the results."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self.key_averages = results.key_averages
        self.export_chrome_trace = results.export_chrome_trace
        self.export_stacks = results.export_stacks

    @property
    def function_events(self) -> Events:
        return self._results.events()

    @property
    def self_cpu_time_total(self) -> float:
        return self.key_averages().self_cpu_time_total

    def table(self, *args: Any, **kwargs: Any) -> Table:
        return self.function_events.table(*args, **kwargs)

    def total_average(self) -> _core.Row:
        return self.function_events.total_average()


def _option(name: str) -> Callable[[TorchProfile], bool]:
    return lambda prof: bool(getattr(prof._options, name))


_ATTRIBUTES: Attributes = {
    **{n: _option(n) for n in ("record_shapes", "profile_memory", "with_stack", "with_modules")},
    "activities": _activities,
    "current_action": lambda prof: _action(prof._action),
    "profiler": lambda prof: None if prof._profiler is None else _AutogradProfile(prof),
    "use_device": always(None),  # The device whose kernels are timed.
    **dict.fromkeys(("activity_configs", "has_cudagraphs"), NO_KERNELS),
    **dict.fromkeys(
        ("take_pending_cuspy_export", "wait_for_exports"),
        lambda _: lambda *_, **__: None,  # An export is complete when its call returns.
    ),
    **dict.fromkeys(
        ("action_map", "step_rec_fn"), "it follows a schedule without it: see current_action"
    ),
    "mem_tl": "export_memory_timeline() writes the timeline, and keeps no object",
}


class TorchProfile(Results):
    """The base of `opmem.profile`."""

    _options: _core.Options
    _cycles: int

    def __init__(
        self,
        activities: Iterable[Any] | None,
        schedule: Callable[[int], Any] | None,
        others: dict[str, Any],
    ) -> None:
        self.custom_trace_id_callback = others.pop("custom_trace_id_callback", None)
        for name, value in others.items():
            if name not in _WITHOUT_EFFECT:
                raise TypeError(f"profile() got an unexpected keyword argument {name!r}")
            if value:
                _warn_once(name, stacklevel=3)
        vars(self).update(_WITHOUT_EFFECT | others)
        self._activities = activities
        self.record_steps = schedule is not None
        self.schedule = schedule if schedule is not None else lambda _: _action("RECORD")
        self.preset_metadata: dict[str, str] = {}
        self._metadata: dict[str, str] = {}
        self._trace_ids: tuple[int, str | None] = (0, None)  # A cycle's number, and its id.

    if not TYPE_CHECKING:  # Which would then accept any name.

        def __getattr__(self, name: str) -> Any:
            return look_up(_ATTRIBUTES, self, name)

    @abc.abstractmethod
    def start(self) -> None: ...

    @abc.abstractmethod
    def stop(self) -> None: ...

    def prepare_trace(self) -> None:
        """Does the slow part of a start, such as an adapter's compile."""
        _frameworks.prepare(self._options)

    def start_trace(self) -> None:
        """The same as `start`."""
        self.start()

    def stop_trace(self) -> None:
        """The same as `stop`."""
        self.stop()

    def toggle_collection_dynamic(self, enable: bool, activities: Iterable[Any]) -> None:
        """Warns, and goes on recording."""
        reason = ": a pause would miss frees, so it goes on recording"
        _warn_once("toggle_collection_dynamic", stacklevel=2, reason=reason)

    def add_metadata(self, key: str, value: str) -> None:
        """Adds a string to what `export_chrome_trace` writes."""
        self.add_metadata_json(key, json.dumps(value))

    def add_metadata_json(self, key: str, value: str) -> None:
        """Adds a value, given as JSON, to what `export_chrome_trace` writes."""
        self._metadata[key] = value

    def preset_metadata_json(self, key: str, value: str) -> None:
        """The same as `add_metadata_json`, which also works before the start."""
        self.preset_metadata[key] = value

    def set_custom_trace_id_callback(self, callback: Callable[[], str]) -> None:
        """Sets the function that makes each cycle's id, when that is first needed."""
        self.custom_trace_id_callback = callback

    def get_trace_id(self) -> str | None:
        """The latest cycle's id, or None before the first."""
        if self._trace_ids[0] != self._cycles:
            make = self.custom_trace_id_callback or (lambda: uuid.uuid4().hex.upper())
            self._trace_ids = (self._cycles, make())
        return self._trace_ids[1]

    def export_chrome_trace(self, path: str | os.PathLike[str], **for_torch: object) -> None:
        """Writes a timeline for Perfetto with the metadata, compressed if `path` ends in ".gz".

        The keyword arguments of PyTorch's method are accepted, and do nothing.
        """
        metadata = {}
        for key, text in (self._metadata | self.preset_metadata).items():
            try:
                metadata[key] = json.loads(text)
            except ValueError:
                warnings.warn(f"the metadata {key!r} is not JSON, and is left out", stacklevel=2)
        if self.custom_trace_id_callback is not None:
            metadata["trace_id"] = self.get_trace_id()
        if metadata:
            files.export_chrome_trace(self._report(), path, metadata)
        else:
            super().export_chrome_trace(path)
