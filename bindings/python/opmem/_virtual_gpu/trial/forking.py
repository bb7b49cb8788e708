"""Under `opmem tune`: forks each trial from the end of the script's imports, which take seconds.

The process that imported stays as a server: fit/trial/fork_servers.h has the other side. If it
cannot serve, it runs the first trial itself.
"""

from __future__ import annotations

import builtins
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

from opmem import _sandbox, _walks
from opmem._library_code import is_library_file
from opmem._virtual_gpu import allocator_settings, libraries, ranks, results
from opmem._virtual_gpu.ranks import peers
from opmem._virtual_gpu.request import amend, request
from opmem._virtual_gpu.trial import late_imports, open_files
from opmem._virtual_gpu.trial.job import Job, allocator_figure

# A process that has sent any other field has begun the job.
_FIELDS_OF_IMPORTS = {"torch_version", "rank", "communicators", "command", "is_expandable"}
_IMPORT_TORCH_LATER = set[str]().union(*libraries.each("IMPORTS_TORCH_LATER"))
# A script that sets its own would replace what a trial's command was started with.
_FIRST_ALLOCATOR_SETTINGS = allocator_settings.given()


def watch(job: Job, in_child: Callable[[], None]) -> None:
    real = builtins.__import__

    def outermost_import(*arguments: Any, **named: Any) -> Any:
        builtins.__import__ = real
        try:
            module = real(*arguments, **named)
        finally:
            caller = sys._getframe(1)
            is_last = _ends_imports(caller)
            if not is_last and builtins.__import__ is real:
                builtins.__import__ = outermost_import
        # A launcher goes on to the script, which serves.
        if is_last and not is_library_file(caller.f_code.co_filename):
            if _can_serve(job):
                _serve(job, Path(request.orders))
                in_child()
            amend(orders="")
        return module

    builtins.__import__ = outermost_import


def _ends_imports(frame: FrameType) -> bool:
    """Whether it calls something before it imports again. Without torch, it must import no more."""
    import dis

    has_torch = "torch" in sys.modules
    if not has_torch and not any(map(sys.modules.get, _IMPORT_TORCH_LATER)):
        return False
    later = (each for each in dis.get_instructions(frame.f_code) if each.offset > frame.f_lasti)
    ends = ("IMPORT_NAME", "CALL", "RETURN", "JUMP", "POP_JUMP") if has_torch else ("IMPORT_NAME",)
    return next((each.opname for each in later if each.opname.startswith(ends)), "") != ends[0]


def _can_serve(job: Job) -> bool:
    import threading

    return (
        threading.active_count() == 1
        and not job.is_fork()
        and allocator_figure("allocated_bytes", "peak") == 0
        and all(fields.keys() <= _FIELDS_OF_IMPORTS for fields in results.sent_so_far)
        and not _has_built_part_of_job()
        and _sandbox.mark()
    )


def _has_built_part_of_job() -> bool:
    """As in `from model import net`. A trial's changes would come too late for it."""
    import gc

    parts = {("torch.nn.parameter", "Parameter"), ("torch.utils.data.dataloader", "DataLoader")}
    parts = parts.union(*libraries.each("SETTINGS_CLASSES"))
    classes = tuple(getattr(sys.modules[each], name) for each, name in parts if each in sys.modules)
    kinds = {id(type(each)): type(each) for each in gc.get_objects()}
    return any(issubclass(kind, classes) for kind in kinds.values())


def _serve(job: Job, path: Path) -> None:
    """Returns only in a trial's process."""
    import random

    imports = path.with_name("imports")
    _import_for_trials(late_imports.read_list(imports))  # Those of an earlier server's trials.
    sys.stdout.flush()
    sys.stderr.flush()
    positions, random_state = open_files.positions(), random.getstate()
    job.has_ended = True
    _sandbox.keep(path)
    order: dict[str, Any] = {}
    with open(path) as orders:
        while child := os.fork():
            # It keeps its id until the next order, so opmem cannot kill another process by it.
            ending = os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
            assert ending is not None
            status = ending.si_status if ending.si_code == os.CLD_EXITED else -ending.si_status
            names = late_imports.read_list(imports)
            results.send(forked_status=status, can_fork_again=_sandbox.rewind())
            order = json.loads(orders.readline())
            os.waitpid(child, 0)
            if names:
                _import_for_trials(names)
            open_files.return_to(positions)
    random.setstate(random_state)
    late_imports.list_at_exit(imports)
    _become_trial(job, order)


def _import_for_trials(names: list[str]) -> None:
    """No gc.freeze() follows: with fewer objects, Python would free a job's cycles far sooner."""
    late_imports.import_all(names)
    _sandbox.mark()


def _become_trial(job: Job, order: dict[str, Any]) -> None:
    torch: Any = sys.modules.get("torch")
    process = os.getpid()
    results.send(is_forked=True)
    fields = order.get("request", {})
    if ranks.count():  # A launcher's stay.
        fields.pop("ranks", None)
    amend(orders="", **fields)
    if request.last_process == os.getppid():
        amend(last_process=process)
    if fields.get("ranks"):
        ranks.set_environment()
    job.take_over()
    if request.changes:
        _walks.forgo()
    for fields in results.sent_so_far:
        if fields.keys() <= _FIELDS_OF_IMPORTS:
            results.send(**fields)
    # By an import. The virtual GPU, unlike CUDA, survives a fork.
    if torch and torch.cuda._initialized:
        torch.cuda._is_in_bad_fork = lambda: os.getpid() != process
    if order.get("is_expandable") and allocator_settings.given() == _FIRST_ALLOCATOR_SETTINGS:
        for name in allocator_settings.without_expandable():
            own = os.environ.get(name, "")
            os.environ[name] = f"{own},{allocator_settings.EXPANDABLE}".lstrip(",")
            if torch:
                torch.cuda.memory._set_allocator_settings(os.environ[name])
        results.send(is_expandable=True)
    peers.take_over(allocator_settings.given())
