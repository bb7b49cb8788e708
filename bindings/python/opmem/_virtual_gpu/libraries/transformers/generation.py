"""Shortens the time of a long `generate()`, but not its length.

A decoding step differs from the one before only in the size of its cache. So once generating has
taken its share of the time, the model runs for one token in many, and for the last. For the
others its latest outputs are given again, and the cache grows as it would have.
"""

from __future__ import annotations

import functools
import math
import sys
import time
from typing import Any

from opmem._virtual_gpu import results
from opmem._virtual_gpu.request import request

_SHARE = 1 / 16  # Of the time for repeats.
_STRIDE = 128
_LAST_ONLY_SHARE = 3 / 16  # After it, the cache still grows by strides.
_FEWEST_STEPS = 16  # A shorter generation runs whole.
# Their whole state is keys and values, with a row for each token. A subclass may hold more.
_PLAIN_LAYERS = {"DynamicLayer", "DynamicSlidingWindowLayer"}


class _Decoding:
    """Stands in for the model in one generation, after its prefill."""

    seconds = 0.0  # That the model has taken, in all generations.
    skipped = 0

    def __init__(self, model: Any, cache: Any, steps: float) -> None:
        self._call, self._cache, self._steps_left = model.__call__, cache, steps
        self._outputs: Any = None  # Held only while the steps that follow are skipped.
        self._owed = 0  # Tokens that the cache lacks.

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if not any(value is self._cache for value in named.values()):  # Another thread's call.
            return self._call(*arguments, **named)
        self._steps_left -= 1
        if (outputs := self._outputs) is not None:
            self._owed += 1
            if self._owed == _STRIDE - 1 or self._steps_left <= 1:
                self.catch_up()
                if self._steps_left > 1 and _Decoding.seconds > _LAST_ONLY_SHARE * request.seconds:
                    self._outputs = outputs
            return outputs
        start = time.monotonic()
        outputs = self._call(*arguments, **named)
        _Decoding.seconds += time.monotonic() - start
        is_slow = _Decoding.seconds > _SHARE * request.seconds
        if is_slow and self._steps_left > 1 and self._repeats(outputs):
            self._outputs = outputs
        return outputs

    def _repeats(self, outputs: Any) -> bool:
        """Not if the program gathers each step's attentions or hidden states."""
        layers = self._cache.layers
        return (
            not any(isinstance(value, tuple) for value in outputs.values())
            and not getattr(self._cache, "offloading", False)
            and all(type(each).__name__ in _PLAIN_LAYERS for each in layers)
            and all(each.keys is not None and each.keys.is_cuda for each in layers)
        )

    def catch_up(self) -> None:
        """The last token goes in alone, as a sliding window holds on to all that it was given."""
        owed, self._owed, self._outputs = self._owed, 0, None
        if owed == 0:
            return
        for layer in self._cache.layers:
            for count in filter(None, (owed - 1, 1)):
                layer.update(_rows_like(layer.keys, count), _rows_like(layer.values, count))
        _Decoding.skipped += owed
        results.send(skipped_tokens=_Decoding.skipped)


def _rows_like(states: Any, count: int) -> Any:
    """Of the values' own trust, which `empty` would not have."""
    return states[..., -1:, :].clone().expand(*states.shape[:-2], count, -1)


def skip_repeated_steps(name: str) -> None:
    module: Any = sys.modules[name]
    real = getattr(module.GenerationMixin, "_sample", None)
    if real is None:
        return

    @functools.wraps(real)
    def sample(model: Any, input_ids: Any, *rest: Any, **named: Any) -> Any:
        caches = [each for each in named.values() if type(each).__name__ == "DynamicCache"]
        if not (caches and hasattr(caches[0], "layers")) or "__call__" in vars(model):
            return real(model, input_ids, *rest, **named)
        length = getattr(named.get("stopping_criteria"), "max_length", None) or math.inf
        if length - input_ids.shape[1] < _FEWEST_STEPS:
            return real(model, input_ids, *rest, **named)
        # The loop takes the model's `__call__` by name, and nothing else finds it on an instance.
        decoding = _Decoding(model, caches[0], length - input_ids.shape[1] - 1)
        vars(model)["__call__"] = decoding
        try:
            sequences = real(model, input_ids, *rest, **named)
        finally:
            vars(model).pop("__call__", None)
        decoding.catch_up()
        return sequences

    module.GenerationMixin._sample = sample
