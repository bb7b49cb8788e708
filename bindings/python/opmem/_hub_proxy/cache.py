"""Keeps downloads in the real cache that the program, in its sandbox, believes it is filling.

A repository's folder has `blobs/ETAG`, links to those in `snapshots/COMMIT`, and a commit in each
of `refs`. A blob's bytes come only from the Hub. The links and refs are those that the client made.
"""

from __future__ import annotations

import contextlib
import os
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_REPOSITORY = re.compile("(models|datasets|spaces|kernels)--.*")
_PIECE = 1 << 20


class Caches:
    def __init__(self, changes: Path) -> None:
        """`changes` has what the program wrote, each file under its own absolute path."""
        self._changes = changes
        self._partial: set[Path] = set()

    def _repositories(self) -> Iterator[Path]:
        for folder, names, _ in os.walk(self._changes):
            if _REPOSITORY.fullmatch(os.path.basename(folder)):
                names.clear()
                yield Path(folder)

    def _real(self, changed: Path) -> Path:
        return "/" / changed.relative_to(self._changes)

    def _awaited_blob(self, tag: str) -> Path | None:
        """Where the client will put this file, as its own unfinished download shows."""
        if not re.fullmatch(r"[\w-]+", tag):
            return None
        for repository in self._repositories():
            if any(repository.glob(f"blobs/{tag}*.incomplete")):
                return self._real(repository) / "blobs" / tag
        return None

    def keeping(self, response: Any, tag: str) -> Iterator[bytes]:
        """The response's body. A blob is in its place before the client has its last piece."""
        blob = self._awaited_blob(tag)
        if blob is None or blob.exists():
            yield from iter(lambda: response.read(_PIECE), b"")
            return
        partial = blob.with_name(f"{blob.name}.{uuid.uuid4().hex[:8]}.incomplete")
        self._partial.add(partial)
        try:
            blob.parent.mkdir(parents=True, exist_ok=True)
            last = b""
            with open(partial, "wb") as file:
                while piece := response.read(_PIECE):
                    file.write(piece)
                    yield last
                    last = piece
                size = file.tell()
            if size == int(response.headers.get("Content-Length", size)):
                partial.replace(blob)
            yield last
        finally:
            partial.unlink(missing_ok=True)
            self._partial.discard(partial)

    def close(self) -> None:
        for partial in list(self._partial):
            partial.unlink(missing_ok=True)
        for repository in self._repositories():
            with contextlib.suppress(OSError):
                self._keep_links(repository)
                self._keep_refs(repository)

    def _keep_links(self, repository: Path) -> None:
        for link in repository.glob("snapshots/**/*"):
            if not link.is_symlink() or os.path.lexists(real := self._real(link)):
                continue
            blob = Path(os.path.normpath(real.parent / link.readlink()))
            if blob.parent == self._real(repository) / "blobs" and blob.exists():
                real.parent.mkdir(parents=True, exist_ok=True)
                real.symlink_to(link.readlink())

    def _keep_refs(self, repository: Path) -> None:
        for ref in filter(Path.is_file, repository.glob("refs/**/*")):
            commit = ref.read_text(errors="replace")
            snapshot = self._real(repository) / "snapshots" / commit
            if re.fullmatch("[0-9a-f]{40}", commit) and snapshot.exists():
                self._real(ref).parent.mkdir(parents=True, exist_ok=True)
                self._real(ref).write_text(commit)
