"""Tells the profiles which tensors a module takes, returns and keeps, for their advice."""

from __future__ import annotations

import ctypes
import random
import sys
from typing import Any

import torch

from opmem import _core
from opmem._torch import library, private

_BATCH, _RETURNED, _ATTRIBUTE = 1, 2, 3  # As in adapter::Fact.
_PLAIN = (torch.Tensor,)
_MT19937_BYTES = 625 * 4  # Its key and its position.


def host_random_state() -> object:
    """Changes with each draw from Python's or NumPy's global generator, which no op shows."""
    current = getattr(sys.modules.get("numpy.random"), "get_bit_generator", None)
    if current is None:
        return random.getstate()
    generator = current()
    if type(generator).__name__ != "MT19937":
        return random.getstate(), repr(generator.state)
    # Its `state` would allocate an array, which the profile would count.
    return random.getstate(), ctypes.string_at(generator.ctypes.state_address, _MT19937_BYTES)


class Facts:
    """Passes over tensor subclasses, which may have no memory of their own."""

    def __init__(self) -> None:
        stated = library.address_of("opmem_torch_fact")
        self._finder = _core.TensorFinder(stated, torch.Tensor, private.TENSOR_ADDRESS)

    def record_batch(self, arguments: tuple[Any, ...]) -> bool:
        """Returns whether one of the arguments is a tensor."""
        tensors = [each for each in arguments if type(each) is torch.Tensor]
        self._record([(tensors, _BATCH, b"")])
        return bool(tensors)

    def record_returned(self, output: Any) -> None:
        self._record([(output, _RETURNED, b"")])

    def record_attributes(self, tensors: list[tuple[str, Any]]) -> None:
        self._record(
            [(value, _ATTRIBUTE, name.encode(errors="backslashreplace")) for name, value in tensors]
        )

    def _record(self, entries: list[tuple[Any, int, bytes]]) -> None:
        with private.without_overrides():
            self._finder.find(entries, _PLAIN)
