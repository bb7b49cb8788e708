"""What a program tells the profiler: steps, names and its own allocations."""

from __future__ import annotations

import operator
from typing import Any

from opmem import _core
from opmem._spans import is_being_compiled

_MAX_SIZE = 1 << 47


def step() -> None:
    """Marks the end of one step of a loop, for `growth()`."""
    if not is_being_compiled():
        _core.step()


def _address(value: int) -> int:
    address = operator.index(value)
    if not 0 < address < 1 << 64:
        raise ValueError(f"address is {address}, and must be a positive 64-bit number")
    return address


def _size(name: str, value: int | str) -> int:
    size = value if type(value) is int else _core.parse_size(value, name)
    if not 0 <= size <= _MAX_SIZE:
        raise ValueError(f"{name} is {size}, and cannot be negative or above 128 TiB")
    return size


def report_alloc(
    address: int, size: int | str, *, device: str = "cpu", requested: int | str | None = None
) -> None:
    """Reports a block that your own allocator has just obtained."""
    actual = _size("size", size)
    asked = 0 if requested is None else _size("requested", requested)
    if asked > actual:
        raise ValueError(f"requested is {asked}, which is more than the block's size, {actual}")
    _core.report_alloc(_address(address), actual, str(device), asked)


def report_free(address: int, *, device: str = "cpu", size: int | str | None = None) -> None:
    """Reports a block before it is released. Only one older than the profile needs `size`."""
    _core.report_free(_address(address), 0 if size is None else _size("size", size), str(device))


def name_block(block: Any, name: str = "", role: str | None = None, *, device: str = "cpu") -> None:
    """Names a live block for its whole life: a torch tensor, a NumPy array or an address.

    `device` is for an address. A block that the profile has not seen is left alone.
    """
    if hasattr(block, "untyped_storage"):
        address, device = block.untyped_storage().data_ptr(), block.device
    elif hasattr(block, "__array_interface__"):
        while hasattr(block.base, "__array_interface__"):
            block = block.base
        address, device = block.__array_interface__["data"][0], "cpu"
    else:
        address = _address(block)
    _core.name_block(address, str(device), name, role)
