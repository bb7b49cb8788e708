"""The files of torch.profiler's exports, made from opmem's own."""

from __future__ import annotations

import contextlib
import gzip
import json
import os
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from opmem import _core, _sandbox
from opmem._drop_in.attributes import NotRecordedError

# The columns of PyTorch's timeline, before a last one for the rest. It never fills the first, and
# opmem has no role for the last of these, "autograd detail".
_TIMELINE_ROLES = (
    *(None, "parameter", "optimizer_state", "input"),
    *("temporary", "activation", "gradient", None),
)


@contextlib.contextmanager
def written(path: str | os.PathLike[str]) -> Iterator[Any]:
    """A binary file that appears whole or not at all, and is compressed if it ends in ".gz"."""
    target = Path(path)
    opener: Any = gzip.open if target.suffix == ".gz" else open
    try:
        if target.exists() and not target.is_file():  # Such as a pipe.
            with opener(target, "wb") as file:
                yield file
            return
        target = target.resolve()
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".opmem-") as folder:
            partial = Path(folder, target.name)
            with opener(partial, "wb") as file:
                yield file
            if target.exists():
                shutil.copymode(target, partial)
            _sandbox.keep(target)
            partial.replace(target)
    except OSError as error:
        raise _core.Error(f"cannot write {os.fspath(path)}: {error.strerror}") from error


@contextlib.contextmanager
def _exported(report: _core.Report, format: str) -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as folder:
        report.export(Path(folder, "export"), format, None)
        with open(Path(folder, "export"), "rb") as file:
            yield file


def export_chrome_trace(
    report: _core.Report, path: str | os.PathLike[str], metadata: dict[str, Any]
) -> None:
    """With `metadata` as further keys of the trace's object."""
    with _exported(report, "chrome") as trace, written(path) as file:
        file.write(json.dumps(metadata).encode().removesuffix(b"}") + b",")
        trace.seek(len("{"))
        shutil.copyfileobj(trace, file)


def export_memory_timeline(
    report: _core.Report, path: str | os.PathLike[str], device: str | None
) -> None:
    name = os.fspath(path)
    if name.endswith("raw.json.gz"):
        raise NotRecordedError(
            "opmem does not have torch.profiler's raw timeline: it keeps roles along a curve, not "
            "for each event. Choose another ending, or export a .pickle for each allocation"
        )
    if name.endswith(".html"):
        report.export(path, "html", None)
        return
    if device is None:
        device = max(report.devices(), key=lambda each: (each != "cpu", report.totals(each).peak))
    with _exported(report, "json") as document:
        exported = json.load(document)
    if machine := exported["process"]["virtual_gpu"]:
        # Its readers unpack exactly two lists of numbers.
        message = (
            f"the GPU was virtual ({machine}), and the format of {name} has no place to say so"
        )
        warnings.warn(message, stacklevel=3)
    used = exported["devices"].get(report.live(str(device)).device)
    times, sizes = [], []
    if used is not None:
        curve = used["curve"]
        for point, (time, total) in enumerate(zip(curve["time_us"], curve["bytes"], strict=True)):
            known = [curve["roles"][role][point] if role else 0 for role in _TIMELINE_ROLES]
            times.append(int(time))
            sizes.append([*known, total - sum(known)])
    with written(path) as file:
        file.write(json.dumps([times, sizes]).encode())
