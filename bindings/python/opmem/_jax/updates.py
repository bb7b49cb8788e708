"""Finds the results of a jaxpr that are an argument with something added, as an update makes."""

from __future__ import annotations

from typing import Any

from jax.extend.core import Literal, jaxprs_in_params

from opmem._jax.signature import Signature

_Sources = frozenset[int]
_NONE: _Sources = frozenset()

_KEEP_THE_VALUE = {
    *("convert_element_type", "copy", "reshape", "squeeze", "broadcast_in_dim"),
    *("sharding_constraint", "reshard", "pvary", "device_put"),
}


def sources_of_results(signature: Signature, roles: list[str | None]) -> list[_Sources]:
    """For each result, the arguments with a role of which it is the next value."""
    jaxpr = signature.jaxpr
    if jaxpr is None:
        return [_NONE] * signature.out_tree.num_leaves

    def follow(*, averages: bool) -> list[_Sources]:
        given = [
            frozenset([leaf]) if role and (role != "parameter") == averages else _NONE
            for leaf, role in enumerate(roles)
        ]
        return _follow(jaxpr, [_NONE] * (len(jaxpr.invars) - len(given)) + given, averages)

    return [a | b for a, b in zip(follow(averages=False), follow(averages=True), strict=True)]


def _follow(jaxpr: Any, given: list[_Sources], averages: bool) -> list[_Sources]:
    """`averages` also follows a value that decays. A scaled parameter is often a gradient."""
    known = {var: sources for var, sources in zip(jaxpr.invars, given, strict=True) if sources}
    arguments = set(jaxpr.invars)

    def sources(var: Any) -> _Sources:
        return _NONE if isinstance(var, Literal) else known.get(var, _NONE)

    for equation in jaxpr.eqns if known else ():
        inputs = [sources(var) for var in equation.invars]
        if any(inputs):
            made = _through(equation, inputs, arguments, averages)
            known.update(zip(equation.outvars, made, strict=False))
    return [sources(var) for var in jaxpr.outvars]


def _through(
    equation: Any, inputs: list[_Sources], arguments: set[Any], averages: bool
) -> list[_Sources]:
    name = equation.primitive.name
    if name in _KEEP_THE_VALUE:
        return inputs
    if name == "select_n":
        return [frozenset.intersection(*inputs[1:])]
    if name in ("add", "sub"):  # Differentiation sums with another primitive, add_any.
        if averages:
            return [inputs[0] | inputs[1]]
        # `params + x` and `params - older` are a sum and a difference, not a step.
        other = equation.invars[1]
        return [inputs[0]] if isinstance(other, Literal) or other not in arguments else []
    if name == "mul" and averages:
        left, right = (var.aval.shape == () for var in equation.invars)
        return [(inputs[0] if right else _NONE) | (inputs[1] if left else _NONE)]

    # A call, a scan or the branches of a cond: each has the equation's own inputs and outputs.
    passed = inputs[1:] if name == "cond" else inputs
    bodies = list(jaxprs_in_params(equation.params))
    if any(
        (len(body.invars), len(body.outvars)) != (len(passed), len(equation.outvars))
        for body in bodies
    ):
        return []
    outcomes = [_follow(body, passed, averages) for body in bodies]
    return [frozenset.intersection(*each) for each in zip(*outcomes, strict=True)]
