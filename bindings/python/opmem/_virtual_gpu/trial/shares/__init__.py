"""Plays the other ranks, if each may have its own share of the data.

A sampler's shares need no playing, since every sample is in rank 0's dataset. The others run once
rank 0 has ended, so they get its broadcasts. Later trials of the same kind play only the heaviest.
"""

from __future__ import annotations

import dataclasses
import sys
import zlib
from typing import Any

from opmem._virtual_gpu import ending, ranks, results
from opmem._virtual_gpu.ranks import peers
from opmem._virtual_gpu.request import request
from opmem._virtual_gpu.trial.data import reading, samples
from opmem._virtual_gpu.trial.job import Job
from opmem._virtual_gpu.trial.shares import players, rank_uses, signs
from opmem._virtual_gpu.trial.shares.files import Files

# The fields of a request that may make another rank the heaviest.
_WHAT_RUNS = ("changes", "looks_ahead", "branches", "has_whole_evaluations")


class Watch:
    def __init__(self, job: Job) -> None:
        """Must come before the other actions at exit, so that its own runs after them."""
        self._job, self._files, self._steps = job, Files(), signs.StepSizes()
        job.after_step.append(self._after_step)
        ending.before_exit(self._end)
        if request.attempt:
            results.send(attempt=request.attempt)

    def join_torch(self, torch: Any) -> None:
        self._files.watch(torch)

    def _after_step(self) -> None:
        if ranks.count() > 1 and not self._job.is_fork():
            self._files.after_step()
            self._steps.add(self._job.steps.count)

    def _end(self) -> None:
        if ranks.count() < 2 or self._job.is_fork():
            return
        if ending.has_failed():
            if request.attempt:
                ending.keep_refusal_to_process()
            return
        outcome = signs.outcome_of(self._job, self._steps)
        if outcome.peak and request.rank:
            peers.join_if_alone(request.rank)
            players.report(outcome)
        elif outcome.peak:
            picks = rank_uses.find() if peers.is_alone() else ""  # A pipeline picks its layers.
            if line := picks or outcome.uneven_at:
                self._play_others(players.Shares(line, ranks.count()), outcome, bool(picks))

    def _play_others(self, shares: players.Shares, own: signs.Outcome, has_picks: bool) -> None:
        ending.hold_main_thread()
        peers.join_if_alone(0)
        others = players.Players(shares, own, has_picks, self._files)
        peers.finish()
        order = [x for x in samples.spread(range(shares.ranks)) if not peers.is_playing(x)]
        if not order:
            return
        name = f"shares-{zlib.crc32(ascii((sys.orig_argv, shares.ranks)).encode())}"
        kind = repr([getattr(request, each) for each in _WHAT_RUNS])
        known: dict[str, tuple[list[int], players.Shares]] = reading.recall(name) or {}
        heaviest, earlier = known.get(kind) or next(reversed(known.values()), ([], None))
        results.send(shares=dataclasses.asdict(shares))
        if earlier and (kind in known or request.is_probe or earlier.is_same):
            others.play(heaviest * (not earlier.is_same))
            shares = dataclasses.replace(earlier, obstacle=earlier.obstacle or shares.obstacle)
        else:
            others.play_in_time(list(dict.fromkeys(heaviest + order)))
            reading.remember(name, known | {kind: (others.heaviest(), shares)})
        results.send(shares=dataclasses.asdict(shares))
