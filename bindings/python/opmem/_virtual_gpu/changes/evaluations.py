"""Changes the batch_size of the DataLoaders that a plain loop or Lightning only evaluates on."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

from opmem._virtual_gpu.changes import edits, record

_KIND = "eval_batch"


class _Evaluations:
    """A loader is known by its batch sampler, which a library's copy of it shares."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self.sites: weakref.WeakKeyDictionary[Any, edits.Site] = weakref.WeakKeyDictionary()
        self.is_in_eval_mode = False  # A module has been put in it since the latest backward.
        self._has_trained = False
        self._training: weakref.WeakSet[Any] = weakref.WeakSet()
        self._resized: weakref.WeakSet[Any] = weakref.WeakSet()
        # By iterator: its sampler, and how many batches it had given by the latest backward.
        self._open: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def sampler_of(self, loader: Any) -> Any:
        """None unless the script made it. Accelerate wraps it for several ranks."""
        sampler = getattr(loader.batch_sampler, "batch_sampler", loader.batch_sampler)
        is_plain = type(sampler) is self._torch.utils.data.BatchSampler
        return sampler if is_plain and sampler in self.sites else None

    def iterate(self, real: Any, loader: Any) -> Any:
        if (sampler := self.sampler_of(loader)) is None:
            return real(loader)
        has_no_gradients = not self._torch.is_grad_enabled()
        if sampler not in self._training and (
            has_no_gradients or (self._has_trained and self.is_in_eval_mode)
        ):
            self._resize(loader, sampler)
            record.describe(eval_batch=sampler.batch_size)
        batches = real(loader)
        self._open[batches] = sampler, 0
        return batches

    def _resize(self, loader: Any, sampler: Any) -> None:
        size = record.number(_KIND)
        if 0 < size < sampler.batch_size:
            edits.keywords(_KIND, self.sites[sampler], "DataLoader", batch_size=str(size))
            sampler.batch_size = loader.batch_sampler.batch_size = vars(loader)["batch_size"] = size
            self._resized.add(sampler)

    def before_backward(self) -> None:
        """It is on a loader's batch if no other has given one since the last."""
        self._has_trained, self.is_in_eval_mode = True, False
        drawn = []
        for batches, (sampler, count) in list(self._open.items()):
            self._open[batches] = sampler, batches._num_yielded
            drawn += [sampler] * (batches._num_yielded != count)
        if len(drawn) == 1:
            self._training.add(drawn[0])
            if drawn[0] in self._resized:
                record.refuse(_KIND, f"the loader from {self.sites[drawn[0]]} is trained on too")


def watch(torch: Any, has_own_setting: Callable[[], bool]) -> None:
    """`has_own_setting` tells whether a trainer makes this change."""
    from opmem._torch.private import keep_from_compiler

    state, cls = _Evaluations(torch), torch.utils.data.DataLoader
    real_init, real_iter = cls.__init__, cls.__iter__
    real_train, real_backward = torch.nn.Module.train, torch.autograd.backward

    @functools.wraps(real_init)
    def init(loader: Any, *arguments: Any, **named: Any) -> None:
        real_init(loader, *arguments, **named)
        # Lightning wraps the constructor in a module's hooks.
        between = {frame.f_code.co_name for frame in edits.libraries_between()}
        if loader.batch_size and between <= {"__init__", "wrapper"}:
            state.sites[loader.batch_sampler] = edits.site()

    @functools.wraps(real_iter)
    def iterate(loader: Any) -> Any:
        return real_iter(loader) if has_own_setting() else state.iterate(real_iter, loader)

    def train(module: Any, mode: bool = True) -> Any:
        state.is_in_eval_mode = not mode
        return real_train(module, mode)

    def backward(*arguments: Any, **named: Any) -> Any:
        state.before_backward()
        return real_backward(*arguments, **named)

    keep_from_compiler(train, backward)
    cls.__init__, cls.__iter__ = init, iterate
    torch.nn.Module.train = functools.wraps(real_train)(train)
    torch.autograd.backward = functools.wraps(real_backward)(backward)
