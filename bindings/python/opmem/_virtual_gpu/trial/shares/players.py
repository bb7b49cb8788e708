"""Runs the other ranks, a few at a time, and reads what became of each."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
import math
import os
import time

from opmem._virtual_gpu import ranks, results
from opmem._virtual_gpu.ranks import peers
from opmem._virtual_gpu.request import request
from opmem._virtual_gpu.trial.data import reading
from opmem._virtual_gpu.trial.shares.files import Files
from opmem._virtual_gpu.trial.shares.signs import Outcome

_AT_ONCE = 2  # Each takes the host memory of a process with torch.
_ALIKE = 0.99  # The lowest peak's share of the highest.
_LEAST_SHARE_OF_STEPS = 1 / 2  # Of rank 0's. With fewer, a rank has skipped part of its data.
_SHOWN_BYTES = 4000  # Of the output of a rank that failed.


@dataclasses.dataclass
class Shares:
    """As in fit/trial/process_result.h."""

    line: str
    ranks: int
    played: int = 1
    is_uneven: bool = False
    is_same: bool = False
    seconds_left: float = 0
    obstacle: str = ""


def report(outcome: Outcome) -> None:
    peers.file_of(request.rank, "outcome").write_text(json.dumps(dataclasses.asdict(outcome)))


def _outcomes() -> dict[int, Outcome]:
    files = peers.folder().glob("*.outcome")
    return {int(each.stem): Outcome(**json.loads(each.read_text())) for each in files}


class Players:
    def __init__(self, shares: Shares, own: Outcome, has_picks: bool, files: Files) -> None:
        """`has_picks` says that the program's source picks by rank."""
        self._shares, self._own, self._has_picks, self._files = shares, own, has_picks, files
        self._at_once = _AT_ONCE if peers.is_alone() else 1  # A stage starts its whole pipeline.
        self._attempts = itertools.count(1)
        shares.is_uneven = own.is_uneven

    def play_in_time(self, order: list[int]) -> None:
        """As with samples, ranks that look alike get less time."""
        shares, began, is_first = self._shares, time.monotonic(), True
        while (order := [x for x in order if not peers.is_playing(x)]) and not shares.obstacle:
            self.play(order[: self._at_once])
            self._compare(list(_outcomes().values()))
            rounds_left = math.ceil(len(order) / self._at_once) - 1
            if is_first:
                shares.seconds_left = (time.monotonic() - began) * rounds_left
                is_long = shares.seconds_left > reading.most_seconds(shares.is_uneven)
                if shares.is_same or (is_long and not request.measures_all):
                    return
            is_first = False

    def _compare(self, outcomes: list[Outcome]) -> None:
        shares, own, peaks = self._shares, self._own, [each.peak for each in outcomes]
        shares.played = 1 + len(outcomes)
        shares.is_uneven |= any(each.is_uneven for each in outcomes)
        shares.is_uneven |= min(peaks, default=0) < _ALIKE * max(peaks, default=0)
        may_be_same = not (self._has_picks or shares.obstacle)
        shares.is_same = may_be_same and all(map(own.has_data_of, outcomes))

    def heaviest(self) -> list[int]:
        outcomes = _outcomes()
        return sorted(outcomes, key=lambda rank: outcomes[rank].peak)[-1:]

    def play(self, chosen: list[int]) -> None:
        """One that fails may need a file that rank 0 made on the card, and gets a second try."""
        chosen = [each for each in chosen if not peers.is_playing(each)]
        if not chosen:
            return
        which = f"rank{'s' * (len(chosen) > 1)} {' and '.join(map(str, chosen))}"
        _say(f"each rank may get its own data at {self._shares.line}. Playing {which}")
        is_hidden = self._files.hide_from(chosen)
        faults = self._run(chosen)
        if is_hidden and (failed := [x for x, fault in faults.items() if fault == "failed"]):
            self._files.is_hiding = False
            for rank in failed:
                peers.forget(rank)
                del faults[rank]
            faults |= self._run(failed)
        for rank, fault in faults.items():
            self._shares.obstacle = self._shares.obstacle or f"rank {rank} {fault}"
            output = (
                peers.file_of(rank, "output").read_bytes()[-_SHOWN_BYTES:].decode(errors="replace")
            )
            _say(f"rank {rank} {fault}" + (f". Its output ends:\n{output}" if output else ""))

    def _run(self, chosen: list[int]) -> dict[int, str]:
        """Returns the faults. The cause may be that rank 0 ran first, so they blame nobody."""
        children, faults = {}, {}
        attempts = dict(zip(chosen, self._attempts, strict=False))
        for rank, attempt in attempts.items():
            with open(peers.file_of(rank, "output"), "wb") as output:  # It would repeat rank 0's.
                if child := peers.start(rank, ranks.variables_of(rank), output, attempt=attempt):
                    children[rank] = child
        self._files.show_to(children)
        for rank, child in children.items():
            if fault := self._fault_of(child.wait(), _outcomes().get(rank)):
                faults[rank] = fault
                peers.file_of(rank, "outcome").unlink(missing_ok=True)
                results.send(discarded=[attempts[rank]])
        return faults

    def _fault_of(self, status: int, outcome: Outcome | None) -> str:
        if status:
            return "failed"
        if outcome is None:
            return "gave no figure"
        own = self._own
        fewest = own.steps * _LEAST_SHARE_OF_STEPS if outcome.is_whole else 1
        return f"took only {outcome.steps} steps" if outcome.steps < min(fewest, own.steps) else ""


def _say(text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"\nopmem: {text}\n".encode(errors="replace"))
