import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias, overload

class Error(Exception): ...

class Figures:
    cpu_time: float
    cpu_time_total: float
    self_cpu_time_total: float
    cpu_memory_usage: int
    self_cpu_memory_usage: int
    cpu_memory_allocated: int
    cpu_memory_freed: int
    cpu_memory_peak: int
    device_time: float
    device_time_total: float
    self_device_time_total: float
    device_memory_usage: int
    self_device_memory_usage: int
    device_memory_allocated: int
    device_memory_freed: int
    device_memory_peak: int
    cuda_time: float
    cuda_time_total: float
    self_cuda_time_total: float
    cuda_memory_usage: int
    self_cuda_memory_usage: int
    cuda_memory_allocated: int
    cuda_memory_freed: int
    cuda_memory_peak: int

class Row(Figures):
    key: str
    count: int
    input_shapes: list[list[int]]
    stack: list[str]

class Event(Figures):
    id: int
    name: str
    key: str
    thread: int
    parent: Event | None
    cpu_parent: Event | None
    start: float
    end: float
    input_shapes: list[list[int]]
    cpu_memory_in_use: int
    device_memory_in_use: int
    _parent_id: int
    def _as_row(self) -> Row: ...

class TableFooter: ...

class Block:
    address: int
    size: int
    requested: int
    preexisting: bool
    reused: bool
    idle: bool
    idle_since: str
    op: str
    scope: str
    module: str
    line: str
    role: str
    tag: str
    shape: str
    source: str
    stack: list[str]

class Reconciliation:
    requested: int
    rounding: int
    allocated: int
    unseen: int
    cached: int
    reserved: int
    untracked: int | None
    system: int | None
    held_at_start: int | None
    kept_by_malloc: int | None

class MemoryView:
    device: str
    bytes: int
    preexisting_bytes: int
    idle_bytes: int
    planned_bytes: int
    peak_rss_gap: int | None
    blocks: list[Block]
    phases: dict[str, int]
    reconciliation: Reconciliation
    def by(self, key: str) -> dict[str, int]: ...

class Totals:
    allocated: int
    freed: int
    net: int
    peak: int
    allocations: int
    frees: int

class Growth:
    line: str
    op: str
    bytes_per_step: int
    bytes: int

class OutOfMemoryReport:
    device: str
    requested: int
    op: str
    line: str
    held: int
    fragmentation: bool

class Report:
    def key_averages(self, by_shape: bool, by_stack: int) -> tuple[list[Row], TableFooter]: ...
    def events(self) -> tuple[list[Event], int]: ...
    def devices(self) -> list[str]: ...
    def totals(self, device: str) -> Totals: ...
    def peak(self, device: str) -> MemoryView: ...
    def live(self, device: str) -> MemoryView: ...
    def growth(self, device: str) -> list[Growth]: ...
    def out_of_memory(self) -> list[OutOfMemoryReport]: ...
    def warnings(self) -> list[tuple[str, str]]: ...
    def export(self, path: str | os.PathLike[str], format: str, device: str | None) -> None: ...

class Options:
    def __init__(
        self,
        *,
        record_shapes: bool,
        profile_memory: bool,
        with_stack: bool,
        with_modules: bool,
        ops: bool,
        with_tensors: bool,
        this_thread: bool,
    ) -> None: ...
    profile_memory: bool
    with_stack: bool
    with_modules: bool
    trace: Path
    max_trace_bytes: int

class Profiler:
    def __init__(self, options: Options) -> None: ...
    def report(self) -> Report: ...
    def stop(self) -> Report: ...

class Scope:
    def __init__(self, name: str) -> None: ...
    def end(self) -> None: ...

class Tag:
    def __init__(self, name: str, role: str | None, replace: bool) -> None: ...
    def end(self) -> None: ...

_Entries: TypeAlias = list[tuple[Any, int, bytes]]

class TensorFinder:
    def __init__(self, found: int, base: type) -> None: ...
    def find(self, entries: _Entries, plain: tuple[type, ...]) -> _Entries: ...

_Stack: TypeAlias = Sequence[tuple[str, str, int]]
_Where: TypeAlias = tuple[int, int, str]

class Plan:
    @overload
    def __init__(self, name: str) -> None: ...
    @overload
    def __init__(
        self, name: str, hlo: bytes, assignment: bytes, compiled_under: _Stack
    ) -> None: ...
    def dry_run(self, device: str) -> Report: ...

class Execution:
    def __init__(self, plan: Plan, devices: Sequence[str]) -> None: ...
    def results(self) -> list[_Where]: ...
    def launch(self) -> None: ...
    def end(self) -> None: ...

class ArrayBlock:
    def __init__(self, block: _Where, planned: bool) -> None: ...
    def found(self) -> None: ...
    def leave_live(self) -> None: ...

def report_out_of_memory(size: int, device: str) -> None: ...
def export_equations(
    equations: Sequence[tuple[str, int, _Stack]], path: str | os.PathLike[str]
) -> None: ...
def load(path: str | os.PathLike[str]) -> Report: ...
def table(
    rows: Sequence[Row],
    footer: TableFooter,
    sort_by: str,
    row_limit: int,
    name_width: int,
    shapes_width: int,
    source_width: int,
    header: str,
    top_level: bool,
    time_unit: str,
) -> str: ...
def format_bytes(size: int) -> str: ...
def step() -> None: ...
def role_code(name: str) -> int: ...
def name_block(address: int, device: str, name: str, role: str | None) -> None: ...
def report_alloc(address: int, size: int, device: str, requested: int) -> None: ...
def report_free(address: int, size: int, device: str) -> None: ...
def warn(kind: str, message: str) -> None: ...
def set_module(path: bytes) -> None: ...
def forget_modules() -> None: ...
def provide_stacks(library_folders: Sequence[bytes]) -> bool: ...
def hide_frames(file: str) -> None: ...
def withdraw_stacks() -> None: ...
def attach_numpy() -> None: ...
def numpy_uses_default_handler() -> bool: ...
def run_options() -> Options | None: ...
def stop_run() -> None: ...
