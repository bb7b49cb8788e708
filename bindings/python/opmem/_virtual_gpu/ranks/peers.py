"""Under `opmem fit`: plays further ranks, such as those that a playing rank sends to.

Such a rank is the same Python command, started again. The ranks of a job share a folder, whose
files say which of them have been started, have joined, are waiting and have ended.
"""

from __future__ import annotations

import _thread
import contextlib
import dataclasses
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from opmem import _sandbox
from opmem._virtual_gpu import ending, guesses, request, results

_MOST_RANKS = 16  # Each takes the host memory of a process with torch.


@dataclasses.dataclass
class _Origin:
    """The process that a launcher would start once for each rank, as it was at its start."""

    pid: int
    arguments: list[str]
    folder: str
    environment: dict[str, str]


_origin = _Origin(0, [], "", {})
_running: list[Any] = []  # A lock for each rank that this process started, held until it has ended.
_has_company = False  # It has started a rank.
on_first_start: list[Callable[[], None]] = []
_joined = (0, 0)  # This process's id and rank, once it is in a process group.


def note_origin() -> None:
    global _origin
    pid, words = os.getpid(), sys.orig_argv
    with contextlib.suppress(OSError):
        if "--multiprocessing-fork" in words:  # torch.multiprocessing.spawn chooses the rank.
            pid = os.getppid()
            words = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")[:-1]
        _origin = _Origin(pid, words[1:], os.getcwd(), dict(os.environ))


def take_over(variables: dict[str, str]) -> None:
    """In a fork that runs the job in place of its parent, with those variables changed."""
    _origin.pid = os.getpid()
    _origin.environment |= variables


def folder() -> Path:
    return Path(request.request.results).parent / f"ranks-{request.request.job or _origin.pid}"


def join(rank: int) -> None:
    global _joined
    _sandbox.keep(folder())
    folder().mkdir(exist_ok=True)
    _joined = os.getpid(), rank
    for state in ("started", "joined"):
        file_of(rank, state).touch()
    ending.before_stop(_leave)


def join_if_alone(rank: int) -> None:
    """A job may take its ranks from the launcher's variables, and make no process group."""
    if _joined[0] != os.getpid():
        join(rank)


def own_rank() -> int:
    return _joined[1]


def is_playing(rank: int) -> bool:
    return file_of(rank, "started").exists()


def has_ended(rank: int) -> bool:
    return file_of(rank, "ended").exists()


def is_alone() -> bool:
    """With no count of ranks in the request, the program starts them all itself."""
    return bool(request.request.ranks) and not (_has_company or own_rank())


def start(
    rank: int, variables: dict[str, str], output: IO[bytes] | None = None, **more: int
) -> Any:
    """Its process, or None if it has been started. `variables` are a launcher's for it.

    `more` has further fields of its request.
    """
    global _has_company
    import subprocess

    try:
        file_of(rank, "started").touch(exist_ok=False)
    except FileExistsError:
        return None
    _has_company = True
    while on_first_start:
        on_first_start.pop()()
    job = request.request.job or _origin.pid
    has_launcher = request.request.has_launcher if own_rank() else "RANK" in _origin.environment
    asked = request.variable_with(rank=rank, job=job, has_launcher=has_launcher, **more)
    local = variables["LOCAL_RANK"]
    words = [re.sub(r"^(--local[-_]rank=)\d+$", rf"\g<1>{local}", w) for w in _origin.arguments]
    place, words = _origin.folder, [sys.executable, *words]
    if output and request.request.wrapper:  # A shell script may pick the rank's file.
        place, *words = (each.replace("${local_rank}", local) for each in request.request.wrapper)
    return subprocess.Popen(
        words,
        cwd=place,
        env=_origin.environment | variables | asked,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
    )


def play(rank: int, variables: dict[str, str]) -> None:
    """Starts a rank that this one talks to, and does not end before it."""
    if not request.request.ranks or is_playing(rank):
        return
    started, ended = (len(list(folder().glob(f"*.{state}"))) for state in ("started", "ended"))
    if started - ended >= _MOST_RANKS:
        ending.end_process(
            f"{guesses.place()} exchanges messages along more than {_MOST_RANKS} ranks, which is "
            "as many as opmem plays: ask about a job with fewer",
            status=2,
        )
    if (child := start(rank, variables)) is None:
        return
    os.write(2, f"\nopmem: rank {own_rank()} talks to rank {rank}. Playing that too\n".encode())
    _running.append(lock := _thread.allocate_lock())
    lock.acquire()
    # Not by threading, so that the program neither lists this thread nor waits for it.
    _thread.start_new_thread(_await_end, (rank, child, lock))


def forget(rank: int) -> None:
    """So that it can be started again."""
    for marker in folder().glob(f"{rank}.*"):
        marker.unlink()


def finish() -> None:
    """A rank outlasts those that it started, so that only the first ends the command."""
    file_of(own_rank(), "ended").touch()
    for lock in _running:
        with lock:
            pass


def file_of(rank: int, kind: str) -> Path:
    return folder() / f"{rank}.{kind}"


def _await_end(rank: int, child: Any, lock: Any) -> None:
    """If one rank fails, a launcher ends them all. So does `opmem fit`, on hearing of a stop."""
    status = child.wait()
    if status > 0 or (status < 0 and not has_ended(rank)):
        how = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
        results.send(stop="rank", stopped_at=f"rank {rank} {how}")
    elif not file_of(rank, "joined").exists():
        results.send(
            stop="refusal",
            stopped_at=f"the program was started again as rank {rank}, and did not join as that "
            "rank. Run it from a file, and take its rank from the variable RANK",
        )
    else:
        file_of(rank, "ended").touch()
        lock.release()


def _leave(reason: ending.Reason | None) -> ending.Reason | None:
    if _joined[0] != os.getpid() or reason not in (None, "time", "steps"):
        return reason
    if getattr(sys, "last_value", None) is not None and reason is None:
        if _running:
            return "rank"
        _retry_on_own_node()
        return None
    finish()
    return "time" if reason and request.request.rank else reason


def _retry_on_own_node() -> None:
    """With no launcher, the node's size is opmem's guess. A script may need one card a node."""
    torch, local = sys.modules["torch"], int(os.environ.get("LOCAL_RANK", 0))
    if (
        request.request.has_launcher
        or not request.request.rank
        or local == 0
        or _origin.pid != os.getpid()
    ):
        return
    if torch.cuda.max_memory_allocated(0) <= torch.cuda.max_memory_allocated(local):
        return
    os.write(2, f"\nopmem: rank {own_rank()} uses cuda:0. Playing it on its own node\n".encode())
    for trace in folder().parent.glob(f"*-{os.getpid()}.opmem"):
        trace.unlink()
    os.chdir(_origin.folder)
    environment = _origin.environment | {request.MACHINE_VARIABLE: request.card_name()}
    os.execve(sys.executable, [sys.executable, *_origin.arguments], environment)
