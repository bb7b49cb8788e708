"""Plays the other ranks, if each may have its own share of the data.

A sampler's shares need no playing, since every sample is in rank 0's dataset. The others run once
rank 0 has ended, so they find its files and its broadcasts. Later trials play only the heaviest.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import json
import os
import sys
import time
import zlib
from pathlib import Path
from typing import Any

from opmem._virtual_gpu import ending, ranks, results
from opmem._virtual_gpu.ranks import peers
from opmem._virtual_gpu.request import request
from opmem._virtual_gpu.trial.data import largest_batch, rank_uses, reading, samples, streams
from opmem._virtual_gpu.trial.job import Job, allocator_figure

_AT_ONCE = 2  # Each takes the host memory of a process with torch.
_ALIKE = 0.99  # The lowest peak's share of the highest.
_SHOWN_BYTES = 4000  # Of the output of a rank that failed.


@dataclasses.dataclass
class Loader:
    """What is known of the batches that one of them gives this rank."""

    line: str
    is_stream: bool
    is_sampled: bool = False  # A sampler shares its dataset out.
    is_uneven: bool = False  # So another rank's may be larger.
    sizes: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)

    def add(self, batch: Any, largest: largest_batch.Largest | None) -> None:
        if self.is_sampled:
            self.is_uneven = bool(largest and largest.batches and not largest.is_of_all_samples)
        elif largest and largest.has_limit is not None:
            self.is_uneven = not largest.has_limit
        else:
            with contextlib.suppress(Exception):  # The batch may be any object of the program's.
                self.sizes[streams.size_of(batch)] += 1
            self.is_uneven = not streams.has_limit(self.sizes)


@dataclasses.dataclass
class _Shares:
    """As Shares in fit/trial/process_result.h."""

    line: str
    ranks: int
    played: int = 1
    is_uneven: bool = False
    seconds_left: float = 0
    obstacle: str = ""


loaders: list[Loader] = []


def watch(job: Job) -> None:
    """Must come before the other actions at exit, so that it runs after them."""
    ending.before_exit(lambda: _end(job))


def _end(job: Job) -> None:
    if ranks.count() < 2 or job.is_fork() or ending.has_failed():
        return
    peak = allocator_figure("allocated_bytes", "peak")
    uneven = [each for each in loaders if each.is_uneven]
    if request.rank and peak:
        peers.join_if_alone(request.rank)
        outcome = {"peak": peak, "steps": job.steps.count, "is_uneven": bool(uneven)}
        _outcome_file(request.rank).write_text(json.dumps(outcome))
    elif peak:
        # A library may split those, where the user's code does not show it.
        hidden = (each.line for each in uneven if each.is_stream or each.is_sampled)
        if line := rank_uses.find() or next(hidden, ""):
            _play_others(job, _Shares(line, ranks.count(), is_uneven=bool(uneven)))


def _outcome_file(rank: int) -> Path:
    return peers.folder() / f"{rank}.outcome"


def _play_others(job: Job, shares: _Shares) -> None:
    ending.hold_main_thread()
    peers.join_if_alone(0)
    is_pipeline = not peers.is_alone()
    peers.finish()
    others = [x for x in samples.spread(range(shares.ranks)) if not peers.is_playing(x)]
    if not others:
        return
    players = _Players(job, shares, 1 if is_pipeline else _AT_ONCE)
    name = f"shares-{zlib.crc32(ascii((sys.orig_argv, shares.ranks)).encode())}"
    changes, heaviest, earlier = reading.recall(name) or (None, [], None)
    results.send(shares=dataclasses.asdict(shares))
    if earlier and (changes == request.changes or request.is_probe):
        players.play(heaviest)
        earlier.obstacle = earlier.obstacle or shares.obstacle
        shares = earlier
    else:
        players.play_in_time(list(dict.fromkeys(heaviest + others)))
        peaks = players.peaks()
        reading.remember(name, (request.changes, sorted(peaks, key=peaks.__getitem__)[-1:], shares))
    results.send(shares=dataclasses.asdict(shares))


class _Players:
    def __init__(self, job: Job, shares: _Shares, at_once: int) -> None:
        self._job, self._shares, self._at_once = job, shares, at_once

    def play_in_time(self, order: list[int]) -> None:
        """As with samples, ranks that look alike get less time."""
        shares, began, rounds = self._shares, time.monotonic(), 0
        while (order := [x for x in order if not peers.is_playing(x)]) and not shares.obstacle:
            if rounds:
                spent = time.monotonic() - began
                shares.seconds_left = spent / rounds * -(-len(order) // self._at_once)
                is_late = spent + shares.seconds_left > reading.most_seconds(shares.is_uneven)
                # Once it has gone on, it finishes, so that the time is not spent for nothing.
                if rounds == 1 and is_late and not request.measures_all:
                    return
            self.play(order[: self._at_once])
            rounds += 1
            outcomes, peaks = self._outcomes().values(), self.peaks().values()
            shares.played = 1 + len(outcomes)
            shares.is_uneven |= any(each["is_uneven"] for each in outcomes)
            shares.is_uneven |= min(peaks, default=0) < _ALIKE * max(peaks, default=0)

    def peaks(self) -> dict[int, int]:
        return {rank: each["peak"] for rank, each in self._outcomes().items()}

    def _outcomes(self) -> dict[int, Any]:
        return {int(x.stem): json.loads(x.read_text()) for x in peers.folder().glob("*.outcome")}

    def play(self, chosen: list[int]) -> None:
        """Their output would repeat rank 0's, so it is shown only after a failure."""
        children = {}
        for rank in chosen:
            with open(peers.folder() / f"{rank}.output", "wb") as output:
                if child := peers.start(rank, ranks.variables_of(rank), output):
                    children[rank] = child
        if children:
            which = f"rank{'s' * (len(children) > 1)} {' and '.join(map(str, children))}"
            _say(f"{self._shares.line} may give each rank its own data. Playing {which}")
        for rank, child in children.items():
            if fault := self._fault_of(rank, child.wait()):
                self._discard(rank, fault)

    def _fault_of(self, rank: int, status: int) -> str:
        outcome = self._outcomes().get(rank)
        if status:
            return "failed"
        if outcome is None:
            return "never used the GPU"
        return "took no step" if self._job.steps.count and not outcome["steps"] else ""

    def _discard(self, rank: int, fault: str) -> None:
        """The cause may be that rank 0 ran first, so the program is not to blame."""
        self._shares.obstacle = self._shares.obstacle or f"rank {rank} {fault}"
        _outcome_file(rank).unlink(missing_ok=True)
        results.send(discarded_ranks=[rank])
        output = (peers.folder() / f"{rank}.output").read_bytes()[-_SHOWN_BYTES:]
        _say(f"rank {rank} {fault}. Its output ends:\n{output.decode(errors='replace')}")


def _say(text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"\nopmem: {text}\n".encode(errors="replace"))
