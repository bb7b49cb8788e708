"""Assertions about memory, for unit tests."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator
from typing import Any

from opmem._budget import Budget
from opmem._children import Children
from opmem._profile import profile

__all__ = ["assert_memory"]


@contextlib.contextmanager
def assert_memory(
    *,
    net: int | str | None = None,
    allocated: int | str | None = None,
    freed: int | str | None = None,
    peak_at_most: int | str | None = None,
    device: str | None = None,
    **options: Any,
) -> Iterator[profile]:
    """Asserts the memory use of the `with` block, on all threads, and yields its profile.

    A size is a number of bytes, or a text such as "20MiB". Any other argument is an option of
    `opmem.profile`. Shapes, stacks and retainers are on by default.

    With no `device`, a limit or a zero applies to each device, and any other exact figure to the
    only device used. A limit also applies to each child process.

    A tensor that is older than the block counts in `freed` and `net` if the block frees it. It is
    in the peak only if `with_modules` or `explain` finds it. JAX's older arrays always are.

    A failure raises AssertionError, which shows what held the memory. If the profile may have
    missed memory, the assertion fails as inconclusive, with the cause.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line.
    budget = Budget(
        net=net,
        allocated=allocated,
        freed=freed,
        peak_at_most=peak_at_most,
        device=device,
        **options,
    )
    gc.collect()  # Otherwise older garbage could be collected in the block, and count as freed.
    with Children() as children, profile(**budget.options) as results:
        if budget.device is not None:
            results.totals(budget.device)  # Rejects an unknown device before the block runs.
        yield results
    if failure := budget.failure(results, children):
        raise AssertionError(failure)
