"""Ranks with no network. One process plays rank 0, and `peers` plays those that differ from it."""

from __future__ import annotations

import functools
import os
import sys
import urllib.parse
from collections.abc import Iterator
from typing import Any, NoReturn

from opmem._virtual_gpu import ending, guesses, results
from opmem._virtual_gpu.ranks import peers, store
from opmem._virtual_gpu.request import card_count, is_trial, request


def count() -> int:
    return request.ranks


def variables_of(rank: int) -> dict[str, str]:
    """What torchrun would set, with a rank on each card."""
    local = min(card_count(), max(count(), 1))
    variables = {
        "RANK": rank,
        "ROLE_RANK": rank,
        "LOCAL_RANK": rank % local,
        "GROUP_RANK": rank // local,
        "WORLD_SIZE": count(),
        "ROLE_WORLD_SIZE": count(),
        "LOCAL_WORLD_SIZE": local,
        "GROUP_WORLD_SIZE": count() // local,
        "TORCHELASTIC_RUN_ID": "none",
        "TORCHELASTIC_RESTART_COUNT": 0,
    }
    return {name: str(value) for name, value in variables.items()}


def set_environment() -> None:
    """Nothing listens at the address."""
    os.environ.update(variables_of(request.rank))
    os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
    os.environ.setdefault("MASTER_PORT", "29500")
    if count() > 1:
        results.send(rank=request.rank, communicators=1)  # As the stand-in charges.


def meet_nobody(torch: Any, values: Any) -> None:
    @functools.cache
    def carry_messages() -> None:
        from opmem._virtual_gpu.ranks import messages

        messages.carry(torch, values, lambda rank: peers.play(rank, variables_of(rank)))

    def rendezvous(url: str, **options: Any) -> Iterator[tuple[Any, int, int]]:
        given = dict(urllib.parse.parse_qsl(urllib.parse.urlparse(url).query))
        rank, size = (int(given.get(name, -1)) for name in ("rank", "world_size"))
        if size < 1 and not count():
            _refuse("joins a process group, and nothing says of how many ranks: add --ranks")
        if size >= 1 and count() not in (0, size):
            _refuse(f"makes a process group of {size} ranks, and not of {count()}")
        # Above 128 ranks, torch would wait for ids that further ranks publish.
        os.environ["TORCH_NCCL_RANKS_PER_ROOT"] = str(count() or size)
        torch.cuda.init()  # NCCL may allocate next, before the profile would hear of the card.
        on_host = int(os.environ.get("LOCAL_WORLD_SIZE", min(size, torch.cuda.device_count())))
        rank = rank if rank >= 0 else int(os.environ.get("RANK", 0))
        results.send(rank=request.rank, ranks=count() or size, host_ranks=on_host)
        results.send(group_rank=rank)
        if is_trial():
            peers.join(rank)
            carry_messages()
        yield store.make(torch.distributed, rank), rank, count() or size

    handlers = sys.modules["torch.distributed.rendezvous"]._rendezvous_handlers
    handlers.update(dict.fromkeys(handlers, rendezvous))

    _replace_gloo(torch.distributed)


def _replace_gloo(distributed: Any) -> None:
    """By torch's fake backend, in the releases that have that function. Older ones are refused."""

    def create_fake(options: Any, gloo_options: Any) -> Any:
        distributed.Backend._ensure_backend_registered("fake")
        return distributed.Backend._plugins["FAKE"].creator_fn(options, None)

    distributed.distributed_c10d._create_gloo_process_group = create_fake

    def refuse_gloo(*arguments: Any, **named: Any) -> None:
        _refuse("starts Gloo, which would wait for the other ranks: use the backend nccl")

    distributed.ProcessGroupGloo.__init__ = refuse_gloo


def _refuse(what: str) -> NoReturn:
    ending.end_process(f"{guesses.place()} {what}", status=2)
