"""Finds the largest batch that a DataLoader could give, by measuring its samples."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from opmem._virtual_gpu import libraries
from opmem._virtual_gpu.trial.data import samples, streams
from opmem._virtual_gpu.trial.data.reading import Reader

_MOST_INDICES = 1_000_000
MOST_FIELDS = 4

Lengths = Mapping[Any, int] | Sequence[int]  # Of one field, by the sample's index.


@dataclasses.dataclass
class Largest:
    """There are no batches if all samples are alike, or cannot be read."""

    batches: list[Any] = dataclasses.field(default_factory=list)  # As the sampler gives them.
    measured: int = 0
    samples: int = 0  # 0 for a stream whose end was not reached. A stream's are its batches.
    repeats: int = 1  # How often the sampler gives each batch in a row.
    collated: list[Any] = dataclasses.field(default_factory=list)  # A stream's, for each of them.
    is_of_all_samples: bool = False  # Also of those that the sampler gives to other ranks.
    has_limit: bool | None = None  # Of a stream that was read: its sizes pile up at the largest.
    sums: list[int] = dataclasses.field(default_factory=list)  # Of each uneven field's lengths.


def is_streamed(iterator: Any) -> bool:
    return bool(iterator._dataset_kind)


def find(iterator: Any, earlier: list[Any], reader: Reader, needed: float = math.inf) -> Largest:
    """`earlier` has what the iterator's sampler has given so far, of `needed` at most."""
    if not earlier:
        return Largest()
    if is_streamed(iterator):
        with contextlib.suppress(Exception):  # The program itself would fail there.
            found = streams.largest_batches(iterator._dataset, reader, needed, iterator._world_size)
            indices = earlier[:1] * len(found.batches)
            largest = Largest(indices, found.count, found.count * found.is_all)
            largest.collated, largest.has_limit = found.batches, found.has_limit
            return largest
        return Largest()
    is_batched, coming = iterator._auto_collation, iterator._sampler_iter
    most = _MOST_INDICES // (len(earlier[0]) if is_batched else 1)
    ahead = list(itertools.islice(coming, most))
    iterator._sampler_iter = itertools.chain(ahead, coming)
    batches = [list(batch) if is_batched else [batch] for batch in earlier + ahead]
    try:
        has_others = iterator._world_size > 1 or len(ahead) == most
        largest = _largest_of(iterator, batches, has_others, reader)
        largest.repeats = sum(1 for _ in itertools.takewhile(batches[0].__eq__, batches))
    except Exception:  # The dataset is the program's, and may not expect to be read this way.
        return Largest()
    largest.batches = [each if is_batched else each[0] for each in largest.batches]
    return largest


def _largest_of(
    iterator: Any, batches: list[list[Any]], has_others: bool, reader: Reader
) -> Largest:
    """`has_others` says that the job has more batches than these, on other ranks or later."""
    dataset, ranks, size = iterator._dataset, iterator._world_size, len(batches[0])
    indices = list(itertools.chain.from_iterable(batches))
    # Batches of one size may hold any samples, if they are shuffled or only some are known.
    is_even = all(len(batch) == size for batch in batches[:-1])
    is_numbered = isinstance(indices[0], numbers.Integral)
    can_mix = is_even and is_numbered and (has_others or indices != sorted(indices))
    covers_all = can_mix and (len(indices) + size) * ranks >= min(len(dataset), _MOST_INDICES)
    candidates = range(len(dataset)) if covers_all else list(dict.fromkeys(indices))
    known = (lengths_of(dataset) for lengths_of in libraries.each("sample_lengths"))
    fields: list[Lengths] | None = next(filter(None, known), None)
    measured = candidates
    if fields is None or not is_numbered:
        table = samples.measure(dataset, candidates, reader)
        allowed = candidates if covers_all else set(candidates)
        fields = list(table.fields.values())
        measured = [index for index in table.indices if index in allowed]
    count = len(measured)
    uneven = [each for each in fields if len(set(map(each.__getitem__, measured))) > 1]
    if not uneven and is_even:
        return Largest()

    sums = sorted(sum(map(each.__getitem__, measured)) for each in uneven)

    def packed(batch: list[Any]) -> int:
        return sum(sum(map(each.__getitem__, batch)) for each in fields or ())

    def padded(batch: list[Any]) -> int:
        return len(batch) * sum(max(map(each.__getitem__, batch)) for each in fields or ())

    heaviest = max(batches[:-1] or batches if can_mix else batches, key=packed)
    if not can_mix:
        widest = max(batches, key=padded)
        both = [widest] + [heaviest] * (heaviest is not widest)
        return Largest(both, count, len(candidates), sums=sums)
    # All the longest samples together would be far more than any real batch, if none is padded.
    heaviest = sorted(heaviest, key=lambda index: -packed([index]))
    longest = list(dict.fromkeys(max(measured, key=each.__getitem__) for each in uneven))
    groups = [longest[at : at + size] for at in range(0, min(len(longest), MOST_FIELDS), size)]
    mixed = [list(dict.fromkeys(group + heaviest))[:size] for group in groups]
    filled = [(each * size)[:size] for each in mixed]
    return Largest(filled, count, len(candidates), is_of_all_samples=covers_all, sums=sums)
