"""Finds the largest items of a list, or of a table. An item is a sample or a whole batch."""

from __future__ import annotations

import contextlib
import itertools
import math
import numbers
import operator
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from opmem._virtual_gpu import libraries
from opmem._virtual_gpu.trial.data import reading, samples, sizes

_FEWEST_SAMPLES = 16
_MOST_RECORDS = 1_000_000
_MOST_SETTINGS = 4


def largest_in(items: Any, containers: list[Any]) -> list[int]:
    """Their indices. An item that is a batch of indices may point into any of `containers`."""
    if isinstance(items, (list, tuple)) and (batches := _as_indices(items)):
        last = max(map(max, batches))
        fields = [each for source in containers for each in _lengths(source) if last < len(each)]
        if fields:
            grouped = ([[each[i] for i in batch] for batch in batches] for each in fields)
            return list(dict.fromkeys(itertools.chain(*map(_largest_batches, grouped))))
    found = [each.index(max(each)) for each in _lengths(items)]
    if isinstance(items, (list, tuple)) and _are_samples(items):
        found += _largest_settings(items)
    if isinstance(items, (list, tuple)) and found and all(map(_is_batch, items)):
        flat = [sample for batch in items for sample in batch]
        for lengths in map(iter, _lengths(flat)):
            found += _largest_batches([[next(lengths) for _ in batch] for batch in items])
    return list(dict.fromkeys(found))


def _largest_batches(lengths: list[list[int]]) -> Iterator[int]:
    """As memory may grow with the samples' sum, with their padded size, or with its square."""
    for size in (sum, lambda each: len(each) * max(each), lambda each: len(each) * max(each) ** 2):
        found = list(map(size, lengths))
        yield found.index(max(found))


def _largest_settings(items: Sequence[Any]) -> list[int]:
    """Of records such as (prompt, side, count), whose whole numbers may multiply the memory.

    Numbers that seldom repeat may be ids or seeds, so they do not weigh on the others.
    """
    rows = [list(_settings_in(each)) for each in items[:_MOST_RECORDS]]
    varied = [each for each in zip(*rows, strict=False) if min(each) < max(each)]
    repeating = [each for each in varied if len(set(each)) <= len(each) / 2]
    products = [math.prod(each[row] for each in repeating) for row in range(len(rows))]
    weighted = (list(map(operator.mul, each, products)) for each in varied[:_MOST_SETTINGS])
    return [each.index(max(each)) for each in weighted]


def _settings_in(item: Any) -> Iterator[int]:
    values = item if isinstance(item, tuple) else getattr(item, "__dict__", ())
    values = item if isinstance(item, dict) else values
    for value in values.values() if isinstance(values, dict) else values:
        if type(value) is int:
            yield max(value, 1)


def _is_batch(item: Any) -> bool:
    return isinstance(item, list) and bool(item) and not isinstance(item[0], numbers.Number)


def _as_indices(items: Sequence[Any]) -> list[list[int]]:
    """Unlike tokens, the indices of an epoch's batches hardly ever repeat."""
    batches, seen, count = [], set[Any](), 0
    for item in items:
        is_array = getattr(item, "ndim", 0) == 1 and not getattr(item, "is_cuda", False)
        batch = item.tolist() if is_array else item
        if not (isinstance(batch, (list, range)) and batch):
            return []
        seen.update(each for each in batch if isinstance(each, numbers.Integral))
        count += len(batch)
        if len(seen) < count / 2:
            return []
        batches.append(list(batch))
    return batches


def _lengths(items: Any) -> list[list[int]]:
    """In each field where they differ. Of a list, an array of objects, a table or a dataset."""
    for lengths_of in libraries.each("sample_lengths"):
        if fields := lengths_of(items):
            return [each for each in fields if min(each) < max(each)]
    is_table = hasattr(items, "iloc") and items.ndim == 2
    columns = [items[name] for name in items.columns] if is_table else [items]
    of_objects = (
        each for each in columns if getattr(getattr(each, "dtype", None), "kind", "") in ("O", "U")
    )
    lists = [items] if isinstance(items, (list, tuple)) else [each.tolist() for each in of_objects]
    return [field for each in lists if _are_samples(each) for field in _measure(each)]


def _are_samples(items: Sequence[Any]) -> bool:
    """Layers, weights and their averages differ in size too. Samples have one rank."""
    torch = sys.modules["torch"]
    if len(items) < _FEWEST_SAMPLES or isinstance(items[0], torch.nn.Module):
        return False
    parts = [each[-1] if isinstance(each, tuple) and each else each for each in items[:1000]]
    tensors = [each for each in parts if isinstance(each, torch.Tensor)]
    return len({each.dim() for each in tensors}) < 2 and not any(t.requires_grad for t in tensors)


def _sizes_of(item: Any) -> sizes.Sizes:
    if isinstance(item, (str, os.PathLike)) and sizes.is_file_name(os.fspath(item)):
        with contextlib.suppress(OSError):
            return {(0,): os.path.getsize(item)}
    return sizes.sizes_of(item)


def _measure(items: Sequence[Any]) -> list[list[int]]:
    table, indices = samples.Table(), range(len(items))
    clock = reading.Clock(lambda _: None)
    for index in samples.spread(indices):
        table.add(index, _sizes_of(items[index]))
        if not table.is_uneven and clock.has_looked(True):  # The others are taken to be alike.
            break
    fields = (each for field, each in table.fields.items() if field[-1] != sizes.NAME)
    lengths = ([each[index] for index in indices] for each in fields if table.is_uneven)
    return [each for each in lengths if min(each) < max(each)]
