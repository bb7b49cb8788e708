"""Finds the largest batch that a DataLoader could give, by measuring its samples."""

from __future__ import annotations

import heapq
import itertools
import numbers
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from opmem._virtual_gpu import libraries, results

_MOST_INDICES = 1_000_000
_MOST_FIELDS = 4
# Measuring may take this long, as a sample may be an image to decode. Longer if their sizes differ.
_SECONDS, _SECONDS_IF_UNEVEN = 2, 8

Extents = dict[tuple[object, ...], int]  # The length of each field of a sample, along each axis.


def is_streamed(iterator: Any) -> bool:
    return bool(iterator._dataset_kind)


def find(iterator: Any, earlier: list[Any]) -> tuple[list[Any], Iterator[Any]]:
    """The indices of the largest batches, and an iterator in place of the loader's own.

    There are none if all samples are alike, or cannot be read ahead.
    """
    coming = iterator._sampler_iter
    if is_streamed(iterator) or not earlier:
        return [], coming
    is_batched = iterator._auto_collation
    ahead = list(itertools.islice(coming, _MOST_INDICES // (len(earlier[0]) if is_batched else 1)))
    batches = [list(batch) if is_batched else [batch] for batch in earlier + ahead]
    try:
        largest = _largest_of(iterator._dataset, batches, iterator._world_size)
    except Exception:  # The dataset is the program's, and may not expect to be read this way.
        largest = []
    return [each if is_batched else each[0] for each in largest], itertools.chain(ahead, coming)


def _largest_of(dataset: Any, batches: list[list[Any]], ranks: int) -> list[list[Any]]:
    size = len(batches[0])
    indices = list(itertools.chain.from_iterable(batches))
    # Batches of one size may hold any samples, if they are shuffled or shared among ranks.
    is_even = all(len(batch) == size for batch in batches[:-1])
    is_numbered = is_even and isinstance(indices[0], numbers.Integral)
    can_mix = is_numbered and (ranks > 1 or indices != sorted(indices))
    covers_all = can_mix and (len(indices) + size) * ranks >= min(len(dataset), _MOST_INDICES)
    candidates = range(len(dataset)) if covers_all else indices
    if covers_all or (is_numbered and len(indices) == len(dataset)):
        shortlists = (each(dataset, size) for each in libraries.each("longest_samples"))
        candidates = next(filter(None, shortlists), candidates)
    sizes = _measure(dataset, candidates)
    uneven = _uneven_fields(sizes.values())
    if not uneven and is_even:
        return []
    results.send(largest_batch={"measured": len(sizes), "samples": len(candidates)})
    totals = {index: sum(extents.values()) for index, extents in sizes.items()}
    if can_mix:
        longest = [max(sizes, key=lambda i: sizes[i].get(field, 0)) for field in uneven]
        return _mixed(list(dict.fromkeys(longest))[:_MOST_FIELDS], totals, size)
    padded = max(batches, key=lambda batch: len(batch) * max(totals.get(i, 0) for i in batch))
    packed = max(batches, key=lambda batch: sum(totals.get(i, 0) for i in batch))
    return [padded] if packed is padded else [padded, packed]


def _mixed(longest: list[int], totals: dict[int, int], size: int) -> list[list[int]]:
    """Batches with the samples that are longest in some field, filled up with the largest."""
    largest = heapq.nlargest(size, totals, key=totals.__getitem__)
    groups = [longest[start : start + size] for start in range(0, len(longest), size)]
    return [list(dict.fromkeys(group + largest))[:size] for group in groups]


def _uneven_fields(sizes: Iterable[Extents]) -> list[tuple[object, ...]]:
    first, *others = sizes
    fields = (field for each in others if each != first for field in each)
    return [f for f in dict.fromkeys(fields) if any(o.get(f) != first.get(f) for o in others)]


def _measure(dataset: Any, indices: Iterable[Any]) -> dict[Any, Extents]:
    sizes: dict[Any, Extents] = {}
    start, seconds, first = time.monotonic(), _SECONDS, None
    for index in indices:
        extents = sizes[index] = {}
        _add_extents(dataset[index], (), extents)
        first = extents if first is None else first
        seconds = seconds if extents == first else _SECONDS_IF_UNEVEN
        if time.monotonic() > start + seconds:
            break
    return sizes


def _is_number(value: object) -> bool:
    return isinstance(value, (int, float))


def _add_extents(value: Any, field: tuple[object, ...], extents: Extents) -> None:
    def add(axis: int, length: int) -> None:
        extents[(*field, axis)] = extents.get((*field, axis), 0) + length

    if _is_number(value) or len(field) > 6:
        return
    if isinstance(value, (str, bytes)) or (
        isinstance(value, (list, tuple)) and all(map(_is_number, value[:2] + value[-1:]))
    ):
        add(0, len(value))
    elif isinstance(value, (list, tuple)):
        # A tuple's items are fields. A list's, such as a chat's messages, add up.
        for place, item in enumerate(value):
            _add_extents(item, (*field, place if isinstance(value, tuple) else "*"), extents)
    elif isinstance(shape := getattr(value, "shape", getattr(value, "size", None)), tuple):
        for axis, length in enumerate(shape):
            add(axis, length)
    else:
        members = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        for name, member in members.items():
            _add_extents(member, (*field, name), extents)
