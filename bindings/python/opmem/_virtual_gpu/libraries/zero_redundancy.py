"""torch's ZeroRedundancyOptimizer."""

from __future__ import annotations

import functools
import sys
from typing import Any

from opmem._import_watch import ImportWatch


def join_process() -> None:
    ImportWatch(["torch.distributed.optim.zero_redundancy_optimizer"], _receive_made_up_states)


def _receive_made_up_states(name: str) -> None:
    """`consolidate_state_dict` waits for the state of ranks that are not played."""
    module: Any = sys.modules[name]
    real_consolidate = module.ZeroRedundancyOptimizer.consolidate_state_dict
    real_broadcast = module._broadcast_object

    @functools.wraps(real_consolidate)
    def consolidate(optimizer: Any, *arguments: Any, **named: Any) -> None:
        def broadcast(sent: Any, src_rank: int, group: Any, device: Any) -> Any:
            rank = module.dist.get_group_rank(group, src_rank)
            return sent if rank == optimizer.rank else _state_of(optimizer, rank, device)

        module._broadcast_object = broadcast
        try:
            real_consolidate(optimizer, *arguments, **named)
        finally:
            module._broadcast_object = real_broadcast

    module.ZeroRedundancyOptimizer.consolidate_state_dict = consolidate


def _state_of(optimizer: Any, rank: int, device: Any) -> dict[str, Any]:
    """With this rank's kinds of state. As in a real run, its pickle is on the card beside it."""
    torch = sys.modules["torch"]
    example: dict[str, Any] = next(iter(optimizer.optim.state.values()), {})

    def like(value: Any, parameter: Any) -> Any:
        if not torch.is_tensor(value):
            return value
        shape = parameter.shape if value.dim() else ()
        return value.new_empty(shape, device=device) if shape else value.to(device, copy=True)

    parameters: list[Any] = []
    groups = []
    for group in optimizer._partition_parameters()[rank]:
        indices = range(len(parameters), len(parameters) + len(group["params"]))
        groups.append(group | {"params": list(indices)})
        parameters += group["params"]
    trained = {index: each for index, each in enumerate(parameters) if each.requires_grad}
    width = sum(each.element_size() for each in example.values() if getattr(each, "ndim", 0))
    size = width * sum(each.numel() for each in trained.values())
    pickled = torch.empty(size, dtype=torch.uint8, device=device)
    state = {i: {k: like(v, each) for k, v in example.items()} for i, each in trained.items()}
    del pickled
    return {"state": state if example else {}, "param_groups": groups}
