"""Divides the batches of a plain loop's DataLoader among cards, and into micro-batches.

The edit is an inner loop over the parts of a batch, which leaves the script's counts of batches and
its schedule as they are. Here the loader yields those parts, and what belongs outside that inner
loop does nothing until the last of them.
"""

from __future__ import annotations

import collections
import copy
import functools
import os
import sys
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from opmem._virtual_gpu.changes import edits, loaders, record, sharding

_NO_LOADER = "no trainer or DataLoader sets the size of the training's batches"


class _Loop:
    def __init__(self) -> None:
        self.has_optimizer = False
        self.has_trained = False
        # Each loader and its batch size, by its iterator.
        self.open_loaders: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self.inner_loaders: weakref.WeakSet[Any] = weakref.WeakSet()  # Read by another loader.
        self.not_training: set[edits.Site] = set()
        self.running: weakref.ref[_Parts] | None = None  # It gave the latest part.
        self.is_mid_batch = False
        self.postponed: dict[Any, Callable[[], Any]] = {}  # Calls that came in mid-batch.


state = _Loop()


def _ranks_that_share_batch() -> int:
    """Ranks times one card's batch is what a loader's batch stands for."""
    return record.number("shard") if loaders.are_per_rank() else 1


def _samples_in(batch: Any) -> int:
    """0 if it holds no tensor."""
    if getattr(batch, "ndim", 0):
        return len(batch)
    members = batch.values() if isinstance(batch, Mapping) else batch
    return next(filter(None, map(_samples_in, members)), 0) if _is_nested(batch) else 0


def _is_nested(value: Any) -> bool:
    return isinstance(value, (Mapping, list, tuple))


def _part_of(batch: Any, samples: int, part: slice) -> Any:
    if isinstance(batch, Mapping):
        made: Any = copy.copy(batch)
        for name, member in batch.items():
            made[name] = _part_of(member, samples, part)
        return made
    if _is_nested(batch) and any(_samples_in(member) == samples for member in batch):
        members = [_part_of(member, samples, part) for member in batch]
        return type(batch)(*members) if hasattr(batch, "_fields") else type(batch)(members)
    has_rows = _is_nested(batch) or getattr(batch, "ndim", 0) > 0
    return batch[part] if has_rows and len(batch) == samples else batch


class _Parts:
    """Stands in for a loader's iterator. If no backward follows its first part, it is not the
    training's: it then yields the rest of that batch, and the others whole."""

    def __init__(self, batches: Any, size: int) -> None:
        self._batches, self._size = batches, size
        self._part_size, count = sharding.divide_batch(size, 1, _ranks_that_share_batch())
        self._own_size = self._part_size * count
        self._batch: Any = None
        self._queue: collections.deque[tuple[slice, float]] = collections.deque()
        self._share, self._backward_passes = 1.0, 0
        self._first_part: slice | None = None
        self._site: edits.Site | None = None
        self._trains = False

    def __iter__(self) -> _Parts:
        return self

    def __len__(self) -> int:
        return len(self._batches)

    def __next__(self) -> Any:
        self._site = self._site or edits.site()
        if self._first_part is not None and not self._trains:
            state.not_training.add(self._site)
            return self._rest_of_first_batch()
        if self._site in state.not_training:
            return next(self._batches)
        if not self._queue:
            _make_postponed_update()
            self._batch = next(self._batches)
            self._queue.extend(self._plan(_samples_in(self._batch)))
        part, self._share = self._queue.popleft()
        self._first_part, self._backward_passes = self._first_part or part, 0
        state.running = weakref.ref(self)
        batch = self._batch
        self._batch = batch if self._queue or not self._trains else None
        return _part_of(batch, _samples_in(batch), part)

    def _plan(self, samples: int) -> list[tuple[slice, float]]:
        own = max(-(-samples * self._own_size // self._size), 1)
        start = int(os.environ.get("RANK", 0)) * own % max(samples, 1)
        # A collator may make several rows of a sample.
        size = self._part_size * max(samples // self._size, 1)
        ends = [(at, min(at + size, own)) for at in range(0, own, size)]
        return [(slice(start + at, start + end), (end - at) / own) for at, end in ends]

    def _rest_of_first_batch(self) -> Any:
        batch, taken = self._batch, self._first_part or slice(0)
        self._batch = self._first_part = state.running = None
        samples = _samples_in(batch)
        if taken.stop >= samples:
            return next(self._batches)
        return _part_of(batch, samples, slice(taken.stop, None))

    def before_backward(self) -> float:
        """Returns the part's share of its batch."""
        if not self._trains:
            self._record_edits()
        self._trains, state.is_mid_batch = True, bool(self._queue)
        self._backward_passes += 1
        if self._backward_passes > 1 and self._part_size < self._own_size:
            record.refuse("micro_batch", "the loop runs several backward passes on each batch")
        return self._share

    def _record_edits(self) -> None:
        if not _samples_in(self._batch):
            record.describe(keeps_global_batch=False)
            if record.is_asked("micro_batch"):
                name = type(self._batch).__name__
                record.refuse("micro_batch", f"a batch is a {name}, which opmem cannot divide")
            return
        if self._own_size < self._size:
            record.add_edit(
                "shard",
                f"{self._site}: seed all ranks alike, and of each tensor of the batch keep:\n"
                f"    tensor.tensor_split({record.number('shard')})[torch.distributed.get_rank()]",
            )
        if self._part_size < self._own_size:
            record.add_edit(
                "micro_batch",
                f"{self._site}: before the batch moves to the card, loop over its parts:\n"
                f"    tensor.split({self._part_size})\n"
                f"{edits.site()}: end that inner loop with this backward, and multiply its loss by "
                "len(part) / len(batch). zero_grad(), clipping and step() stay outside.",
            )
        elif record.is_asked("micro_batch"):
            record.add_no_edit("micro_batch", "each card's batch has that size")
        _describe(self._part_size, self._own_size // self._part_size)


def _describe(batch: int, accumulation: int) -> None:
    record.describe_batch(batch, accumulation, int(os.environ.get("WORLD_SIZE", 1)))


def _only_between_batches(owner: Any, name: str) -> None:
    real = getattr(owner, name)
    if getattr(real, "waits_for_whole_batch", False):
        return

    @functools.wraps(real)
    def call(*arguments: Any, **named: Any) -> Any:
        # A method's own object, and the optimizer that a GradScaler is given.
        key = name, owner, *map(id, arguments[:2] if isinstance(owner, type) else ())
        if state.is_mid_batch and state.running and state.running() is not None:
            state.postponed[key] = functools.partial(real, *arguments, **named)
            return None
        state.postponed.pop(key, None)
        return real(*arguments, **named)

    vars(call)["waits_for_whole_batch"] = True
    setattr(owner, name, call)


def _make_postponed_update() -> None:
    """A loop that updates at every nth batch counts parts, and may never do so at a last one."""
    calls, state.postponed = state.postponed, {}
    if any(name == "step" for name, *_ in calls):
        for call in calls.values():
            call()


def note_optimizer(torch: Any, optimizer: Any) -> None:
    state.has_optimizer = True
    if not record.is_asked("micro_batch"):
        return
    for owner, *names in (
        (type(optimizer), "step", "zero_grad"),
        (torch.nn.Module, "zero_grad"),
        (torch.amp.GradScaler, "unscale_", "step", "update"),
        (torch.optim.lr_scheduler.LRScheduler, "step"),
        (torch.nn.utils.clip_grad, "_clip_grads_with_norm_"),
    ):
        for name in filter(functools.partial(hasattr, owner), names):
            _only_between_batches(owner, name)


def watch_epochs(cls: Any, is_trainers: Callable[[], bool]) -> None:
    real = cls.__iter__

    @functools.wraps(real)
    def iterate(loader: Any) -> Any:
        batches = real(loader)
        size = getattr(loader.batch_sampler, "batch_size", None)
        if not (size and state.has_optimizer and sys.modules["torch"].is_grad_enabled()):
            return batches
        if is_trainers() or loader in state.inner_loaders:
            return batches
        if not state.has_trained:  # The first forward may run out of memory.
            _describe(size, 1)
        state.open_loaders[batches] = weakref.ref(loader), size
        is_sliced = record.is_asked("shard") and not loaders.are_per_rank()
        return _Parts(batches, size) if is_sliced or record.is_asked("micro_batch") else batches

    cls.__iter__ = iterate


def watch_backward(torch: Any, is_trainers: Callable[[], bool]) -> None:
    from opmem._torch.private import is_in_backward, keep_from_compiler

    real = torch.autograd.backward

    def backward(tensors: Any, *arguments: Any, **named: Any) -> Any:
        if state.has_optimizer and not state.has_trained:
            record.refuse_ruled_out()
        if state.has_optimizer and not is_in_backward() and not is_trainers():
            parts = state.running() if state.running else None
            if not state.has_trained:
                _note_first_backward(is_divided=parts is not None)
            state.has_trained = True
            if parts is not None and (share := parts.before_backward()) != 1:
                is_one = isinstance(tensors, torch.Tensor)
                tensors = tensors * share if is_one else [each * share for each in tensors]
        return real(tensors, *arguments, **named)

    keep_from_compiler(backward)
    torch.autograd.backward = functools.wraps(real)(backward)


def _note_first_backward(is_divided: bool) -> None:
    """The training's loader is the latest whose iterator is still alive, if there is one."""
    loader, size = next(reversed(list(state.open_loaders.values())), (lambda: None, 0))
    if cards := record.number("shard"):
        is_per_rank = loaders.are_per_rank()
        is_kept = is_per_rank and (
            cards == sharding.unchanged_ranks() or loaders.is_exact(loader())
        )
        record.facts.keeps_global_batch &= is_kept or (is_divided and not is_per_rank)
        if not size and not is_kept:
            record.add_edit(
                "shard",
                f"No DataLoader sets the batch, so each of the {cards} cards makes its own. Unless "
                "the script does so already, give each rank other samples, and divide the "
                "accumulation or the batch among them.",
            )
    if is_divided:
        return
    if record.is_asked("micro_batch"):
        record.refuse("micro_batch", "the loop fetches its batches ahead" if size else _NO_LOADER)
    _describe(size, min(size, 1))
