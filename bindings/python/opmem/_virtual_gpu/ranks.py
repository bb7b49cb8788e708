"""Ranks with nobody to talk to: one process plays rank 0."""

from __future__ import annotations

import functools
import os
import pickle
import sys
import urllib.parse
from collections.abc import Iterator
from typing import Any, NoReturn

from opmem._virtual_gpu import ending, guesses, results
from opmem._virtual_gpu.request import is_trial, request


def count() -> int:
    return request.ranks


def set_environment() -> None:
    """Sets what torchrun would, with a rank on each card. Nothing listens at the address."""
    cards = int(os.environ["OPMEM_VIRTUAL_GPU"].partition(":")[2] or 1)
    local = min(cards, count())
    os.environ.update(dict.fromkeys(("RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK"), "0"))
    os.environ.update(dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE"), str(count())))
    os.environ.update(LOCAL_WORLD_SIZE=str(local), GROUP_WORLD_SIZE=str(count() // local))
    os.environ.update(TORCHELASTIC_RUN_ID="none", TORCHELASTIC_RESTART_COUNT="0")
    os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
    os.environ.setdefault("MASTER_PORT", "29500")
    if count() > 1:
        results.send(communicators=1)  # As the stand-in charges.


def meet_nobody(torch: Any) -> None:
    def rendezvous(url: str, **options: Any) -> Iterator[tuple[Any, int, int]]:
        given = dict(urllib.parse.parse_qsl(urllib.parse.urlparse(url).query))
        rank, size = (int(given.get(name, -1)) for name in ("rank", "world_size"))
        if size < 1 and not count():
            _refuse("joins a process group, and nothing says of how many ranks: add --ranks")
        if size >= 1 and count() not in (0, size):
            _refuse(f"makes a process group of {size} ranks, and not of {count()}")
        torch.cuda.init()  # NCCL may allocate next, before the profile would hear of the card.
        on_host = int(os.environ.get("LOCAL_WORLD_SIZE", min(size, torch.cuda.device_count())))
        results.send(ranks=count() or size, host_ranks=on_host)
        yield torch.distributed.HashStore(), max(rank, 0), count() or size

    handlers = sys.modules["torch.distributed.rendezvous"]._rendezvous_handlers
    handlers.update(dict.fromkeys(handlers, rendezvous))

    _replace_gloo(torch.distributed)
    _avoid_splits(torch.distributed)


def refuse_unsent_objects() -> None:
    """NCCL delivers nothing from another rank, and zeros are no pickle."""
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    real = getattr(c10d, "_tensor_to_object", None)
    if real is None:
        return

    @functools.wraps(real)
    def to_object(tensor: Any, *arguments: Any, **named: Any) -> object:
        try:
            return real(tensor, *arguments, **named)
        except (EOFError, pickle.UnpicklingError):
            if not tensor.is_cuda:
                raise
            hint = "" if is_trial() else ": `opmem fit` plays rank 0 alone"
            _refuse(f"takes an object from another rank, and virtual ranks do not talk{hint}")

    c10d._tensor_to_object = to_object  # type: ignore[union-attr]


def _replace_gloo(distributed: Any) -> None:
    """By torch's fake backend, in the releases that have that function. Older ones are refused."""

    def create_fake(options: Any, gloo_options: Any) -> Any:
        distributed.Backend._ensure_backend_registered("fake")
        return distributed.Backend._plugins["FAKE"].creator_fn(options, None)

    distributed.distributed_c10d._create_gloo_process_group = create_fake

    def refuse_gloo(*arguments: Any, **named: Any) -> None:
        _refuse("starts Gloo, which would wait for the other ranks: use the backend nccl")

    distributed.ProcessGroupGloo.__init__ = refuse_gloo


def _avoid_splits(distributed: Any) -> None:
    """NCCL is not told the size of a group that is split off, so meshes are to make new ones."""
    distributed.ProcessGroupNCCL.supports_splitting = property(
        lambda _: sys._getframe(1).f_code.co_name == "split_group"
    )


def _refuse(what: str) -> NoReturn:
    ending.end_process(f"{guesses.place()} {what}", status=2)
