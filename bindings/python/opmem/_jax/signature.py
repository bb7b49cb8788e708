"""A compiled function's arguments and results as Python saw them. Private API of JAX 0.10."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any, NamedTuple


class Signature(NamedTuple):
    """The lists have an entry for each leaf of their tree."""

    in_tree: Any
    out_tree: Any
    paths: list[str]  # Such as "state.params['kernel']".
    in_shapes: list[Any]
    out_shapes: list[Any]
    constants: int  # How many arrays the executable is given before the leaves.
    jaxpr: Any  # None for a function that was compiled ahead of time, which does not keep it.
    source: str = ""  # Such as "step at /home/me/train.py:12".
    closed_jaxpr: Any = None  # `jaxpr` with its constants.


def of_compiled(compiled: Any, jaxpr: Any = None) -> Signature | None:
    return _signature(compiled._executable, compiled._params, jaxpr)


def of_running_call(call: Any) -> Signature | None:
    """The executable knows no trees, so they are read from the frames that are calling it.

    A function under `grad` or `vmap` has none: it runs as another, with flat arguments.
    """
    frame: FrameType | None = sys._getframe()
    while frame is not None and (caller := frame.f_back) is not None:
        module, function = frame.f_globals.get("__name__"), frame.f_code.co_name
        if (module, function) == ("jax._src.pjit", "_pjit_call_impl_python"):
            own = frame.f_locals
            if caller.f_code.co_name != "_run_python_pjit" or not _runs(own.get("compiled"), call):
                return None
            return _signature(own["compiled"], caller.f_locals["p"], own["jaxpr"])
        if (module, function) == ("jax._src.stages", "call"):
            trees = frame.f_locals["params"]
            executable = trees.executable
            return _signature(executable, trees, None) if _runs(executable, call) else None
        frame = caller
    return None


def _runs(executable: Any, call: Any) -> bool:
    """False for a frame further out, such as that of a function whose callback is running."""
    return getattr(executable, "_unsafe_call", None) is call


def _signature(executable: Any, trees: Any, jaxpr: Any) -> Signature | None:
    known, leaves = executable._all_args_info, trees.in_tree.num_leaves
    if known is None or len(known.in_avals) < leaves:
        return None
    constants = len(known.in_avals) - leaves
    paths = known.debug_info.arg_names or ()
    return Signature(
        trees.in_tree,
        trees.out_tree,
        list(paths[len(paths) - leaves :]) if len(paths) >= leaves else [""] * leaves,
        [getattr(each, "shape", None) for each in known.in_avals[constants:]],
        [getattr(each, "shape", None) for each in executable.out_avals],
        constants,
        None if jaxpr is None else jaxpr.jaxpr,
        str(known.debug_info.func_src_info),
        jaxpr,
    )


def label_plan(plan: Any, call: Any, arguments: dict[int, str], results: dict[int, str]) -> None:
    """XLA numbers tokens first, and leaves out the arguments that are not used."""
    tokens = len(call.ordered_effects)
    kept = enumerate(sorted(call.kept_var_idx), tokens)
    # New values of references come between the results.
    returned = range(len(call.mut.out_mut)) if call.mut else range(max(results, default=-1) + 1)
    visible = [each for each in returned if not call.mut or call.mut.out_mut[each] is None]
    plan.set_roles(
        {number: arguments[place] for number, place in kept if place in arguments},
        {visible[place] + tokens: role for place, role in results.items()},
    )
