"""Questions about a JAX function that are answered without running it. JAX is imported on use."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from opmem import _core, _stacks

__all__ = ["Equation", "EquationProfile", "equation_profile", "planned_peak"]

_Stack = tuple[tuple[str, str, int], ...]


class Equation(NamedTuple):
    """One equation of a jaxpr. `stack` has (file, function, line) triples, innermost first."""

    primitive: str
    output_bytes: int
    stack: _Stack


class EquationProfile(list[Equation]):
    """A function's equations, nested ones too, in the order of its jaxpr."""

    def export(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """Writes the whole pprof file or nothing."""
        if format not in (None, "pprof"):
            raise ValueError(f"unknown format {format!r}: an equation profile has only pprof")
        _core.export_equations(self, path)


def equation_profile(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> EquationProfile:
    """Traces `fn`, and maps each equation to the Python stack that made it.

    The arguments may be `jax.ShapeDtypeStruct`s. A function that is called twice counts twice.
    """
    import jax

    try:
        traced = jax.make_jaxpr(fn)(*args, **kwargs)
    except (TypeError, ValueError):
        if not hasattr(fn, "trace"):
            raise
        traced = fn.trace(*args, **kwargs).jaxpr  # Only `jit` knows which arguments are static.
    return EquationProfile(_equations(traced.jaxpr, ()))


def planned_peak(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> _core.MemoryView:
    """Compiles `fn`, and says who would hold one device's memory at its peak.

    The arguments may be `jax.ShapeDtypeStruct`s, so the function may be too large to run. Raises
    `opmem.Error` if this JAX does not give its plan.
    """
    import jax

    from opmem._jax import private, roles, signature

    _stacks.enable()
    jitted: Any = fn if hasattr(fn, "lower") else jax.jit(fn)
    traced = jitted.trace(*args, **kwargs) if hasattr(jitted, "trace") else None
    compiled = private.compile_with_plan(
        traced.lower() if traced else jitted.lower(*args, **kwargs)
    )
    try:
        call = private.call_of(compiled)
        device, plan = private.first_device_of(call), private.read_plan(call)
        known = signature.of_compiled(compiled, traced and traced.jaxpr)
        signature.label_plan(plan, call, *roles.roles_of(known))
        return plan.dry_run(device).peak(device)
    except Exception as error:
        raise _core.Error(f"cannot read XLA's plan in JAX {jax.__version__}: {error}") from error


def _equations(jaxpr: Any, callers: _Stack) -> Iterator[Equation]:
    from jax.extend.core import jaxprs_in_params

    from opmem._jax import private

    for equation in jaxpr.eqns:
        # A nested equation's own stack ends where its jaxpr began.
        stack = (*private.stack_of(equation.source_info.traceback), *callers)
        size = sum(_size_of(output.aval) for output in equation.outvars)
        yield Equation(equation.primitive.name, size, stack)
        for inner in jaxprs_in_params(equation.params):
            yield from _equations(inner, stack)


def _size_of(value: Any) -> int:
    """0 for a token, and for a shape that is symbolic."""
    if not hasattr(value, "dtype") or not all(isinstance(extent, int) for extent in value.shape):
        return 0
    return math.prod(value.shape) * int(value.dtype.itemsize)
