"""What a rank's run shows of its data: whether another's may be larger, or is the same."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import itertools
import operator
from typing import Any

from opmem._virtual_gpu import ending, guesses
from opmem._virtual_gpu.trial.data import largest_batch, streams
from opmem._virtual_gpu.trial.job import STEADY_STEPS, Job, allocator_figure

_WATCHED_STEPS = 16
_COMPARED = 6  # Batches or steps.


@dataclasses.dataclass
class Loader:
    """What is known of the batches that one gives this rank."""

    line: str
    is_stream: bool
    is_sampled: bool  # A sampler shares its dataset out.
    trains: bool = False
    is_uneven: bool = False
    lengths: list[int] = dataclasses.field(default_factory=list)  # They tell its data from others'.
    sizes: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)

    def add(self, batch: Any, largest: largest_batch.Largest | None, trains: bool) -> None:
        self.trains = trains
        if self.is_sampled:
            self.is_uneven = bool(largest and largest.batches and not largest.is_of_all_samples)
            return
        with contextlib.suppress(Exception):  # The batch may be any object of the program's.
            self.sizes[size := streams.size_of(batch)] += 1
            self.lengths += [size] * (len(self.lengths) < _COMPARED)
        if largest and largest.sums:
            self.lengths = [*largest.sums]
        is_read = largest is not None and largest.has_limit is not None
        has_limit = largest.has_limit if largest and is_read else streams.has_limit(self.sizes)
        self.is_uneven = not has_limit

    def is_suspect(self) -> bool:
        """An evaluation's dataset is often whole on each rank."""
        return self.is_uneven and (self.is_stream or self.is_sampled or self.trains)


loaders: list[Loader] = []


class StepSizes:
    """The bytes that the first steps ask for, which follow their batches."""

    def __init__(self) -> None:
        self.line = ""
        self._totals: dict[int, int] = {}

    def add(self, step: int) -> None:
        if step <= _WATCHED_STEPS:
            self.line = self.line or guesses.place()
            self._totals[step] = allocator_figure("requested_bytes", "allocated")

    def sizes(self) -> list[int]:
        return [later - earlier for earlier, later in itertools.pairwise(self._totals.values())]

    def is_uneven(self) -> bool:
        """More than a step that also logs or evaluates would make them."""
        sizes = self.sizes()
        return len(set(sizes)) >= max(min(STEADY_STEPS, len(sizes)), len(sizes) / 2, 2)


@dataclasses.dataclass
class Outcome:
    peak: int
    steps: int
    is_whole: bool  # No step was skipped.
    is_uneven: bool
    uneven_at: str  # The line, if that is reason enough to play other ranks.
    lengths: list[list[int]]

    def has_data_of(self, other: Outcome) -> bool:
        """One may have taken more steps than the other."""
        return len(self.lengths) == len(other.lengths) and all(
            own and theirs and all(map(operator.eq, own, theirs))
            for own, theirs in zip(self.lengths, other.lengths, strict=True)
        )


def outcome_of(job: Job, steps: StepSizes) -> Outcome:
    suspects = [each for each in loaders if each.is_suspect()]
    lines, lengths = [each.line for each in suspects], [each.lengths for each in suspects]
    if not job.training_epochs and steps.is_uneven():
        lines.append(steps.line)
        lengths.append(steps.sizes()[:_COMPARED])
    return Outcome(
        peak=allocator_figure("allocated_bytes", "peak"),
        steps=job.steps.count,
        is_whole=not (job.is_cut or ending.is_stopped()),
        is_uneven=bool(lines) or any(each.is_uneven for each in loaders),
        uneven_at=next(iter(lines), ""),
        lengths=lengths,
    )
