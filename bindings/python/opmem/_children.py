"""Profiles the processes that work for a gate's block, each into a trace of its own.

A fork starts a profile as it begins. A new Python joins as under `opmem run`, by its environment.
Any other process that holds tensors is a doubt.
"""

from __future__ import annotations

import atexit
import collections
import contextlib
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterable
from pathlib import Path

from opmem import _core, _sandbox
from opmem._profile import profile
from opmem._results import Results, load

_FOLDER_VARIABLE = "OPMEM_RUN_DIR"
_MAX_TRACE_BYTES = 32 << 20
_MAX_COMMAND = 80

_lock = threading.RLock()
_open_gates: collections.Counter[Path] = collections.Counter()  # By the folder for their traces.
_replaced: dict[str, str | None] = {}  # The environment's own values, while we have set ours.
_folders: dict[int, Path] = {}  # By process: a fork inherits its parent's entry.
_forks = 0
_fork_profiles: list[_core.Profiler] = []  # They run until the process ends.


def _own_folder() -> Path:
    """It outlasts a gate if a child does, since a pool's workers may serve many gates.

    If it cannot be made, the path is no folder, and no child is profiled.
    """
    pid = os.getpid()
    if pid not in _folders:
        _folders[pid] = Path(os.devnull)
        with contextlib.suppress(OSError):
            folder = Path(tempfile.gettempdir(), f"opmem-children-{os.urandom(8).hex()}")
            _sandbox.keep(folder)
            folder.mkdir(0o700)
            _folders[pid] = folder
    return _folders[pid]


@atexit.register
def _remove_own_folder() -> None:
    folder = _folders.pop(os.getpid(), None)
    if folder is not None and folder.is_dir():
        shutil.rmtree(folder, ignore_errors=True)


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _count_fork() -> None:
    global _forks
    _forks += 1


def _profile_fork() -> None:
    global _lock
    _lock = threading.RLock()  # The thread that held it is gone.
    _replaced.clear()  # They are the parent's to put back.
    for folder in filter(Path.is_dir, +_open_gates):
        options = profile(with_stack=True, max_trace_bytes=_MAX_TRACE_BYTES)._options
        options.trace = folder / f"{os.uname().nodename}-{os.getpid()}-{time.time_ns()}.opmem"
        try:
            _fork_profiles.append(_core.Profiler(options))
        except _core.Error as error:
            options.trace.with_suffix(".incomplete").write_text(f"a fork is not profiled: {error}")


os.register_at_fork(after_in_parent=_count_fork, after_in_child=_profile_fork)


def _open_gate() -> Path:
    with _lock:
        folder = _own_folder()
        _open_gates[folder] += 1
        # An outer gate or `opmem run` may have them join already.
        if _FOLDER_VARIABLE in os.environ or not folder.is_dir():
            return folder
        settings = {
            _FOLDER_VARIABLE: str(folder),
            "OPMEM_RUN_SITE": str(Path(__file__).parent / "share" / "opmem" / "site"),
            "OPMEM_RUN_OPTIONS": "profile_memory ops with_stack",
            "OPMEM_RUN_MAX_TRACE": str(_MAX_TRACE_BYTES),
            "OPMEM_RUN_QUIET": "1",
        }
        _replaced.update({name: os.environ.get(name) for name in settings})
        os.environ.update(settings)
        return folder


def _close_gate(folder: Path, finished: Iterable[Path]) -> None:
    with _lock:
        _open_gates[folder] -= 1
        if _open_gates[folder]:
            return
        del _open_gates[folder]
        while _replaced:
            name, value = _replaced.popitem()
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        for path in finished:
            if path.parent == folder:
                path.unlink(missing_ok=True)
        if not _has_children():
            _remove_own_folder()


def _traces_of(pid: int, folder: Path) -> list[Path]:
    stem = f"{os.uname().nodename}-{pid}"
    return [path for path in folder.glob("*.opmem") if f"{path.stem}-".startswith(f"{stem}-")]


def _events_in(trace: Results) -> int:
    totals = [trace.totals(device) for device in trace.devices()]
    return sum(each.allocations + each.frees for each in totals)


def _is_running(trace: Results) -> bool:
    return any(warning.kind == "still_running" for warning in trace.warnings)


class Children:
    """A context manager. Afterwards it has the traces of the processes that worked meanwhile."""

    def __init__(self) -> None:
        self.traces: list[Results] = []
        self.doubts: list[str] = []  # One for each process that may have held memory unseen.
        self._older: list[Results] = []

    def __enter__(self) -> Children:
        self._pid, self._forks = os.getpid(), _forks
        self._watch = _core.ChildWatch()
        self._folder = _open_gate()
        try:
            self._joined_folder = Path(os.environ.get(_FOLDER_VARIABLE, self._folder))
            self._earlier_gaps = set(self._folder.glob("*.incomplete"))
            earlier = self._read(self._watch.children())
            self._earlier_events = {path: _events_in(trace) for path, trace in earlier.items()}
        except BaseException:
            _close_gate(self._folder, [])
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        finished = []
        try:
            if os.getpid() == self._pid:
                finished = self._collect()
        finally:
            del self._watch
            _close_gate(self._folder, finished)

    def where(self, trace: Results) -> str:
        """A phrase that says which process a trace's figure is from."""
        is_older = any(trace is each for each in self._older)
        return f" in a child process{', since it started' if is_older else ''}"

    def _collect(self) -> list[Path]:
        """Returns the files that no later gate needs."""
        children = self._watch.children()
        traces = self._read(children)
        for path, trace in traces.items():
            if _events_in(trace) != self._earlier_events.get(path):
                self.traces.append(trace)
            if path in self._earlier_events:
                self._older.append(trace)
        self.doubts += [self._doubt_of(child) for child in children if self._is_missed(child)]
        if _forks != self._forks and not self._folder.is_dir():
            self.doubts.append(
                "a fork is not profiled, as there is no temporary folder: set TMPDIR"
            )
        gaps = set(self._folder.glob("*.incomplete"))
        for gap in sorted(gaps - self._earlier_gaps):
            self.doubts.append(gap.read_text(errors="replace").strip())
        return [*gaps, *(path for path, trace in traces.items() if not _is_running(trace))]

    def _read(self, children: list[_core.WatchedChild]) -> dict[Path, Results]:
        paths = set(self._folder.glob("*.opmem"))
        for child in children:  # The run's folder has other processes too, such as xdist's workers.
            if not _traces_of(child.pid, self._folder):
                paths.update(_traces_of(child.pid, self._joined_folder))
        traces = {}
        for path in sorted(paths):
            try:
                traces[path] = load(path)
            except _core.Error as error:
                if _has_header(path):
                    self.doubts.append(str(error))
        return traces

    def _is_missed(self, child: _core.WatchedChild) -> bool:
        folders = (self._folder, self._joined_folder)
        has_trace = any(_traces_of(child.pid, folder) for folder in folders)
        return child.has_worked and (child.lacks_profiler or not has_trace)

    @staticmethod
    def _doubt_of(child: _core.WatchedChild) -> str:
        command = " ".join(child.command.decode(errors="replace").split())
        if len(command) > _MAX_COMMAND:
            command = f"...{command[-_MAX_COMMAND:]}"
        return (
            f"child process {child.pid} ({command}) has loaded NumPy or PyTorch, and is not "
            "profiled. Start it inside the test, with this Python and its environment, or run "
            "the tests under `opmem run`"
        )


def _has_header(trace: Path) -> bool:
    """A process that is only just starting has written nothing yet, and holds nothing."""
    try:
        with trace.open("rb") as file:
            return any(file.read(8))
    except FileNotFoundError:
        return False
