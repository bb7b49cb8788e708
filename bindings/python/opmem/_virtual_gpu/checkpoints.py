"""Tells the files that hold weights from other files."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator

SUFFIXES = (".ckpt", ".distcp", ".pt", ".pt2", ".pth", ".safetensors")
_OLD_TORCH_MAGIC = b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"


def _holds_weights(path: str) -> bool:
    if path.endswith(SUFFIXES):
        return True
    with open(path, "rb") as file:
        start = file.read(512)
    is_torch_archive = start.startswith(b"PK") and b"/data.pkl" in start
    is_safetensors = start[4:10] == b'\0\0\0\0{"'
    is_pickled_tensor = start.startswith(b"\x80") and b"_rebuild_tensor" in start
    return (
        is_torch_archive
        or is_safetensors
        or is_pickled_tensor
        or start.startswith(_OLD_TORCH_MAGIC)
    )


def _files_at(path: str) -> Iterator[str]:
    yield path
    if os.path.islink(path):  # Removing it leaves the folder.
        return
    for folder, _, names in os.walk(path):
        yield from (os.path.join(folder, name) for name in names)


def older_checkpoint(path: str, than_ns: int) -> str | None:
    """A file of weights at or under `path`, last written before that time."""
    for file in _files_at(path):
        try:
            status = os.stat(file)
            is_older = stat.S_ISREG(status.st_mode) and status.st_mtime_ns < than_ns
            if is_older and _holds_weights(file):
                return file
        except OSError:
            continue
    return None
