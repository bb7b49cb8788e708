"""The JAX adapter's Python side. Imported only once JAX is."""

from __future__ import annotations

import functools
from collections.abc import Callable

from opmem import _core, _stacks


def prepare() -> None:
    _stacks.enable()  # Tells the user's files from libraries, and XLA's workers from Python's.


def attach(options: _core.Options) -> Callable[[], None]:
    return _join()()


@functools.cache
def _join() -> Callable[[], Callable[[], None]]:
    # Not imported above: a JAX that does not fit must not keep a profile from starting.
    from opmem._jax.executions import ExecutionWatch

    return ExecutionWatch().join
