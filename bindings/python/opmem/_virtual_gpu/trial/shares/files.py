"""Lets a rank that is played after rank 0 start with the files that a real one would.

Until its first step it does not see what rank 0 wrote after starting to work, such as a checkpoint
to resume from. Then it does, as it may load the best checkpoint at its end.
"""

from __future__ import annotations

import functools
import time
from typing import Any

from opmem import _sandbox
from opmem._virtual_gpu import ranks
from opmem._virtual_gpu.ranks import peers
from opmem._virtual_gpu.request import request
from opmem._virtual_gpu.trial.job import allocator_figure

_MOST_MOMENTS = 8
_STEP = "step"
_POLL_SECONDS = 0.02


def _allocations() -> int:
    return allocator_figure("allocation", "allocated")


class Files:
    def __init__(self) -> None:
        self.is_hiding = True
        self._moments: dict[str, int] = {}  # Of rank 0, with the allocations that it had made.
        self._has_stepped = False

    def watch(self, torch: Any) -> None:
        """A job with no steps has prepared its data by some barrier."""
        from opmem._torch import private

        private.call_once_cuda_has_started(lambda: self._note("start", 0))
        if not torch.distributed.is_available():
            return
        real = torch.distributed.ProcessGroup.barrier

        @functools.wraps(real)
        def barrier(*arguments: Any, **named: Any) -> Any:
            if not self._has_stepped and len(self._moments) < _MOST_MOMENTS:
                self._note(f"barrier {len(self._moments)}", _allocations())
            return real(*arguments, **named)

        torch.distributed.ProcessGroup.barrier = barrier

    def _note(self, moment: str, allocations: int) -> None:
        if ranks.count() > 1 and not request.rank and _sandbox.note_files(moment):
            self._moments[moment] = allocations

    def after_step(self) -> None:
        if self._has_stepped:
            return
        self._has_stepped = True
        self._note(_STEP, 0)
        if request.attempt and peers.file_of(request.rank, "hidden").exists():
            peers.file_of(request.rank, "stepped").touch()
            deadline = time.monotonic() + request.patience
            while peers.file_of(request.rank, "hidden").exists() and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)

    def hide_from(self, chosen: list[int]) -> bool:
        """Since its first step, or else since the latest moment before half of its work."""
        early = [name for name, count in self._moments.items() if count <= _allocations() / 2]
        if not (self.is_hiding and early and _sandbox.set_aside_files(early[-1])):
            return False
        for rank in chosen:
            peers.file_of(rank, "hidden").touch()
        return True

    def show_to(self, children: dict[int, Any]) -> None:
        """Once each has taken a step, or has ended."""
        for rank, child in children.items():
            while child.poll() is None and not peers.file_of(rank, "stepped").exists():
                time.sleep(_POLL_SECONDS)
        _sandbox.bring_back_files()
        for marker in peers.folder().glob("*.hidden"):
            marker.unlink()
