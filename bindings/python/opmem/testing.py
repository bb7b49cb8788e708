"""Assertions about memory, for unit tests."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from opmem import _core
from opmem._profile import profile

__all__ = ["assert_memory"]


def _bytes(count: int) -> str:
    return f"{count:,} bytes" + (f" ({_core.format_bytes(count)})" if abs(count) >= 1024 else "")


@contextlib.contextmanager
def assert_memory(
    *,
    net: int | None = None,
    allocated: int | None = None,
    freed: int | None = None,
    peak_at_most: int | None = None,
    device: str = "cpu",
) -> Iterator[profile]:
    """Asserts the bytes of the block, over all threads, and yields its profile.

    A failure raises AssertionError with the table that explains it.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line.
    exact = {"net": net, "allocated": allocated, "freed": freed}
    if peak_at_most is None and all(value is None for value in exact.values()):
        raise TypeError("assert_memory needs one of net, allocated, freed and peak_at_most")

    with profile(record_shapes=True) as results:
        results.totals(device)  # Refuses an unknown device before the block runs.
        yield results

    totals = results.totals(device)
    failures = [
        f"{name} is {_bytes(getattr(totals, name))}, expected {_bytes(expected)}"
        for name, expected in exact.items()
        if expected is not None and getattr(totals, name) != expected
    ]
    if peak_at_most is not None and totals.peak > peak_at_most:
        failures.append(f"peak is {_bytes(totals.peak)}, expected at most {_bytes(peak_at_most)}")
    if failures:
        key = "cpu_memory_allocated" if str(device) == "cpu" else "device_memory_allocated"
        table = results.key_averages(group_by_input_shape=True).table(sort_by=key, row_limit=20)
        raise AssertionError(f"{device} memory: {'; '.join(failures)}\n{table}")
