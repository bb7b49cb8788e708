"""The context manager, which takes torch.profiler.profile's arguments."""

from __future__ import annotations

import atexit
import operator
import os
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal

from opmem import _core, _frameworks
from opmem._results import Results

# torch.profiler.profile's other arguments, which are about kernels, FLOPs and Kineto.
_WITHOUT_EFFECT = (
    "with_flops",
    "experimental_config",
    "execution_trace_observer",
    "acc_events",
    "use_cuda",
    "custom_trace_id_callback",
    "post_processing_timeout_s",
)
_warned_of: set[str] = set()
_recording: set[profile] = set()


@atexit.register
def _stop_recording_at_exit() -> None:
    for each in list(_recording):
        each._stop_recording()


def _accept_without_effect(arguments: dict[str, Any]) -> None:
    for name, value in arguments.items():
        if name not in _WITHOUT_EFFECT:
            raise TypeError(f"profile() got an unexpected keyword argument {name!r}")
        if value and name not in _warned_of:
            _warned_of.add(name)
            warnings.warn(f"{name} does nothing in opmem.profile", stacklevel=3)


class profile(Results):
    """Profiles the block, with the frameworks that are imported before it or inside it.

    Args:
        activities: Accepted as in PyTorch. CPU and CUDA memory are always both recorded.
        schedule: A `torch.profiler.schedule`. Each of its cycles starts afresh.
        on_trace_ready: Called with this profile at the end of each cycle, or of the profile.
        record_shapes: Keep each scope's input shapes.
        profile_memory: False records calls and times only.
        with_stack: Keep Python stacks, which give blocks their line.
        with_modules: Keep `nn.Module` paths and roles, and count weights older than the profile.
        ops: False skips framework operators: the cheapest mode.
        with_tensors: Keep each block's dtype, shape and last use, which shows idle blocks.
        threads: "this" leaves out other threads' scopes and allocations.
        trace: A new file to record into. Later cycles go to "name.2.opmem" and so on.
        max_trace_bytes: The most that the trace may take: 1 GiB in a file, else 32 MiB.
    """

    def __init__(
        self,
        *,
        activities: Iterable[Any] | None = None,
        schedule: Callable[[int], Any] | None = None,
        on_trace_ready: Callable[[profile], object] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = True,
        with_stack: bool = False,
        with_modules: bool | None = False,
        ops: bool = True,
        with_tensors: bool = False,
        threads: Literal["all", "this"] = "all",
        trace: str | os.PathLike[str] | None = None,
        max_trace_bytes: int | None = None,
        **without_effect: Any,
    ) -> None:
        _accept_without_effect(without_effect)
        if threads not in ("all", "this"):
            raise ValueError(f"threads is {threads!r}, and must be 'all' or 'this'")
        self._options = _core.Options(
            record_shapes=bool(record_shapes),
            profile_memory=bool(profile_memory),
            with_stack=bool(with_stack),
            with_modules=bool(with_modules),
            ops=bool(ops),
            with_tensors=bool(with_tensors),
            this_thread=threads == "this",
        )
        if max_trace_bytes is not None:
            if not 8 << 20 <= operator.index(max_trace_bytes) <= 32 << 30:
                raise ValueError(
                    f"max_trace_bytes is {max_trace_bytes}, and must be between 8 MiB and 32 GiB"
                )
            self._options.max_trace_bytes = max_trace_bytes
        self._trace = None if trace is None else Path(trace)
        self._schedule = schedule
        self._on_trace_ready = on_trace_ready

        self.step_num = 0
        self._started = False
        self._action = "NONE"
        self._cycles = 0
        self._profiler: _core.Profiler | None = None  # The current cycle's, or the last one's.
        self._attachment: _frameworks.Attachment | None = None  # Set while a cycle records.
        self._step_scope: _core.Scope | None = None

    def __enter__(self) -> profile:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._started:
            self.stop()

    def start(self) -> None:
        """Starts the profile. After `stop`, it starts afresh."""
        if self._started:
            raise RuntimeError("this profile is already running")
        self._follow_schedule()
        self._started = True

    def stop(self) -> None:
        """Stops the profile. Its results stay."""
        if not self._started:
            raise RuntimeError("this profile is not running: call start() first")
        self._started = False
        self._end_cycle()

    def step(self) -> None:
        """Marks the end of a step, for `growth()` and the schedule."""
        if not self._started:
            raise RuntimeError("this profile is not running: call start() first")
        self._end_step_scope()
        if self._attachment is not None:
            _core.step()
        self.step_num += 1
        if self._action == "RECORD_AND_SAVE":
            self._end_cycle()
        self._follow_schedule()

    def _follow_schedule(self) -> None:
        action = "RECORD" if self._schedule is None else self._schedule(self.step_num)
        self._action = getattr(action, "name", action)
        if self._action not in ("NONE", "WARMUP", "RECORD", "RECORD_AND_SAVE"):
            raise ValueError(f"the schedule returned {action!r}, which is no ProfilerAction")
        if not self._action.startswith("RECORD"):
            self._end_cycle()
            return
        if self._attachment is None:
            self._begin_cycle()
        if self._schedule is not None:
            self._step_scope = _core.Scope("ProfilerStep*")

    def _begin_cycle(self) -> None:
        if self._trace is not None:
            number = f".{self._cycles + 1}" if self._cycles else ""
            self._options.trace = self._trace.parent / (
                self._trace.stem + number + self._trace.suffix
            )
        _frameworks.prepare(self._options)
        self._profiler = _core.Profiler(self._options)
        self._attachment = _frameworks.Attachment(self._options)
        self._cycles += 1
        _recording.add(self)

    def _stop_recording(self) -> bool:
        self._end_step_scope()
        attachment, self._attachment = self._attachment, None
        if attachment is None:
            return False
        _recording.discard(self)
        attachment.close()
        self._profiler_or_raise().stop()
        return True

    def _end_cycle(self) -> None:
        if self._stop_recording() and self._on_trace_ready is not None:
            self._on_trace_ready(self)

    def _end_step_scope(self) -> None:
        if self._step_scope is not None:
            self._step_scope.end()
            self._step_scope = None

    def _profiler_or_raise(self) -> _core.Profiler:
        if self._profiler is None:
            reason = (
                "its schedule has not recorded a step" if self._schedule else "it never started"
            )
            raise RuntimeError(f"this profile has no results: {reason}")
        return self._profiler

    def _report(self) -> _core.Report:
        return self._profiler_or_raise().report()
