"""What `shard` and `offload` have in common under every trainer."""

from __future__ import annotations

import contextlib
import functools
import gc
import math
import os
from collections.abc import Iterator
from typing import Any

from opmem._virtual_gpu import libraries
from opmem._virtual_gpu.changes import edits, models, record
from opmem._virtual_gpu.request import request

# Gradient clipping adds up the norms of offloaded shards, which NCCL cannot.
OFFLOAD_BACKEND = "cuda:nccl,cpu:gloo"


def kind() -> str:
    """The change whose edit has the FSDP2 that both need, or "" if neither is wanted."""
    return next(iter([each for each in ("shard", "offload") if record.wants(each)]), "")


def note_launcher(for_kind: str) -> None:
    size, local = (int(os.environ[name]) for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"))
    if size != request.unchanged_ranks:
        nodes = f"--nnodes {size // local} " if size > local else ""
        edit = f"Start it with:\n    torchrun {nodes}--nproc-per-node {local}"
        own = (each(size, size // local) for each in libraries.each("launcher_edit"))
        record.add_edit(for_kind, next(filter(None, own), edit))


def watch_backend(torch: Any) -> None:
    real = torch.distributed.init_process_group

    @functools.wraps(real)
    def init_process_group(backend: Any = None, *rest: Any, **named: Any) -> Any:
        if record.is_asked("offload") and backend in (None, "nccl") and edits.is_called_by_user():
            backend = OFFLOAD_BACKEND
            text = f'{edits.site()}: give init_process_group this backend:\n    "{backend}"'
            record.add_edit("offload", text)
        return real(backend, *rest, **named)

    torch.distributed.init_process_group = init_process_group


def note_offload() -> None:
    if record.is_asked("shard") and record.is_asked("offload"):
        record.add_edit("offload", "The edit for shard switches it on.")


@contextlib.contextmanager
def new_parameters_in_lists(model: Any) -> Iterator[None]:
    """FSDP2 makes new ones. Its edit comes before the script's lists, but here it runs later."""
    whole = tuple(model.named_parameters())
    yield
    shards = dict(model.named_parameters())
    new = {id(weight): shards.get(name, weight) for name, weight in whole}
    for holder in gc.get_referrers(*(weight for _, weight in whole)):
        if type(holder) is list:
            holder[:] = [new.get(id(each), each) for each in holder]
        elif type(holder) is dict:
            holder.update({key: new[id(each)] for key, each in holder.items() if id(each) in new})


def unchanged_ranks() -> int:
    """Of a job that would use every card."""
    return request.unchanged_ranks or request.unchanged_cards


def divide_batch(batch: int, accumulation: int, ranks_before: int) -> tuple[int, int]:
    """One card's batch and accumulation, after `shard` and `micro_batch`.

    More cards first take the place of accumulation, which is faster than a smaller batch.
    """
    samples = batch * accumulation
    if cards := record.number("shard"):
        record.facts.keeps_global_batch = samples * ranks_before % cards == 0
        samples = math.ceil(samples * ranks_before / cards)
        batch = next(size for size in range(min(batch, samples), 0, -1) if samples % size == 0)
    if record.wants("micro_batch"):
        batch = record.number("micro_batch")
        if samples % batch:
            reason = f"{batch} does not divide the {samples} samples that a card takes in a step"
            record.refuse("micro_batch", reason)
    return batch, samples // batch


def fully_shard_code(model: Any) -> str:
    """With "MODEL" for the model."""
    names, rest = "fully_shard", ""
    if record.is_asked("offload"):
        names, rest = f"CPUOffloadPolicy, {names}", ", offload_policy=CPUOffloadPolicy()"
    lines = [f"from torch.distributed.fsdp import {names}"]
    if units := models.units_of(model):
        lines += [f"for block in {models.expression_for(units)}:", f"    fully_shard(block{rest})"]
    return "\n".join([*lines, f"fully_shard(MODEL{rest})"])
