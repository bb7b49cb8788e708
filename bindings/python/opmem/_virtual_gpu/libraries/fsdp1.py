"""torch's FullyShardedDataParallel."""

from __future__ import annotations

import functools
import sys
from typing import Any

from opmem._import_watch import ImportWatch


def join_process() -> None:
    ImportWatch(["torch.distributed.fsdp._optim_utils"], _gather_other_ranks_states)


def _is_sharded(value: Any) -> bool:
    return bool(getattr(value, "ndim", 0))


def _gather_other_ranks_states(name: str) -> None:
    """With use_orig_params, a rank has optimizer state only for the parameters in its own shard.

    A save learns of the others from ranks that are not played. Here they get an empty share.
    """
    module: Any = sys.modules[name]
    real = getattr(module, "_convert_state_with_orig_params", None)
    if real is None:
        return

    @functools.wraps(real)
    def convert(keys: Any, places: Any, units: Any, states: Any, *rest: Any, **named: Any) -> Any:
        own = {key.unflat_param_names[0] for key in keys}
        example: dict[str, Any] = next(iter(states.values()), {})
        trained = (
            path
            for unit in {id(each): each for each in units.values()}.values()
            for path, index in unit.param_indices.items()
            if unit.param_requires_grad[index]
        )
        others = {module._OptimStateKey((path,), True): path for path in trained if path not in own}
        if not (example and others):
            return real(keys, places, units, states, *rest, **named)
        empty = {k: v.new_empty(0) for k, v in example.items() if _is_sharded(v)}
        states = states | dict.fromkeys(others.values(), empty)
        whole = real(sorted([*keys, *others]), places | others, units, states, *rest, **named)
        for path in whole.keys() & others.values():
            whole[path] |= {
                k: v.to("cpu", copy=True) if hasattr(v, "ndim") else v
                for k, v in example.items()
                if not _is_sharded(v)
            }
        return whole

    module._convert_state_with_orig_params = convert
