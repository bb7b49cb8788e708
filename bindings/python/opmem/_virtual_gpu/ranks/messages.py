"""Under `opmem fit`: carries short tensors of integers between the ranks that are playing.

Those are the sizes, shapes and pickled objects that decide what the receiver allocates. Activations
and gradients are not carried, so a rank never waits for them, and their values are unknown.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import itertools
import os
import sys
import threading
import time
import weakref
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

from opmem._virtual_gpu import ending, guesses
from opmem._virtual_gpu.ranks import peers

_MOST_BYTES = 64 << 10  # As kMaxCopiedBytes.
_MOST_UNSENT = 1000  # Broadcasts that are kept for ranks which may be started later.
_MOST_POLL_SECONDS = 0.1
_POLLS_IN_DEADLOCK = 100  # Another rank may yet break it.


class _Awaited(NamedTuple):
    tensor: Any
    source: int
    channel: str
    name: str  # Of the message's file.


class _Thread(threading.local):
    batch: list[_Awaited] | None = None  # While operations are being coalesced.


class _Messages:
    def __init__(self, torch: Any, values: Any, play: Callable[[int], None]) -> None:
        self._torch, self._values, self._play = torch, values, play
        self._counts: collections.Counter[str] = collections.Counter()  # By channel.
        self._latest: dict[str, bytes] = {}
        self._unsent: list[tuple[str, bytes]] = []
        self._groups: weakref.WeakKeyDictionary[Any, tuple[list[int], int]] = (
            weakref.WeakKeyDictionary()
        )
        self._awaited: weakref.WeakKeyDictionary[Any, list[_Awaited]] = weakref.WeakKeyDictionary()
        self._thread = _Thread()
        peers.on_first_start.append(self._flush)

    def send(self, real: Any, group: Any, tensors: Any, peer: int, tag: int = 0) -> Any:
        with guesses.playing_peer():
            work = real(group, tensors, peer, tag)
        target = self._meet(group, peer)
        self._post(group, tensors, f"{target}-{tag}")
        return work

    def recv(self, real: Any, group: Any, tensors: Any, peer: int, tag: int = 0) -> Any:
        with guesses.playing_peer():
            work = real(group, tensors, peer, tag)
        source = self._meet(group, peer)
        self._expect(work, self._awaited_in(group, tensors, source, f"{peers.own_rank()}-{tag}"))
        return work

    def broadcast(self, real: Any, group: Any, *arguments: Any, **named: Any) -> Any:
        work = real(group, *arguments, **named)
        if len(arguments) != 2 or not hasattr(arguments[1], "rootRank"):
            return work
        tensors, source = arguments[0], self._members(group)[0][arguments[1].rootRank]
        if source == peers.own_rank():
            self._post(group, tensors, "all")
        elif (awaited := self._awaited_in(group, tensors, source, "all")) and peers.is_playing(
            source
        ):
            self._expect(work, awaited)
        return work

    def start_coalescing(self, real: Any, *arguments: Any, **named: Any) -> None:
        real(*arguments, **named)
        self._thread.batch = []

    def end_coalescing(self, real: Any, *arguments: Any, **named: Any) -> Any:
        batch, self._thread.batch = self._thread.batch, None
        work = real(*arguments, **named)
        self._expect(work, batch or [])
        return work

    def wait(self, real: Any, work: Any, *arguments: Any, **named: Any) -> Any:
        result = real(work, *arguments, **named)
        for awaited in self._awaited.pop(work, ()):
            self._deliver(awaited)
        return result

    def _members(self, group: Any) -> tuple[list[int], int]:
        """Its ranks, and their checksum."""
        if group not in self._groups:
            try:
                ranks = self._torch.distributed.get_process_group_ranks(group)
            except (KeyError, ValueError):  # The program made it without torch's registry.
                ranks = list(range(group.size()))
            self._groups[group] = ranks, zlib.crc32(repr(ranks).encode())
        return self._groups[group]

    def _meet(self, group: Any, peer: int) -> int:
        rank = self._members(group)[0][peer]
        self._play(rank)
        return rank

    def _awaited_in(self, group: Any, tensors: Any, source: int, target: str) -> list[_Awaited]:
        """Each size has its own channel, as ranks may skip different steps of a long job."""
        found = []
        for tensor in tensors:
            is_integer = not (tensor.is_floating_point() or tensor.is_complex())
            is_plain = type(tensor) is self._torch.Tensor and not tensor.is_sparse
            if (
                is_integer
                and is_plain
                and 0 < tensor.nbytes <= _MOST_BYTES
                and tensor.is_contiguous()
            ):
                kind = f"{tensor.dtype}-{tensor.nbytes}"
                channel = f"{self._members(group)[1]}-{source}-{target}-{kind}"
                self._counts[channel] += 1
                found.append(
                    _Awaited(tensor, source, channel, f"{channel}-{self._counts[channel]}")
                )
        return found

    def _post(self, group: Any, tensors: Any, target: str) -> None:
        for tensor, _, _, name in self._awaited_in(group, tensors, peers.own_rank(), target):
            # Read as the stand-in does, which is no use of the values. Unknown ones go as nothing.
            is_known = self._values.opmem_virtual_gpu_is_known(ctypes.c_void_p(tensor._cdata))
            data = ctypes.string_at(tensor.data_ptr(), tensor.nbytes if is_known else 0)
            if len(self._unsent) < _MOST_UNSENT:
                self._unsent.append((name, data))
        self._flush()

    def _flush(self) -> None:
        while self._unsent and not peers.is_alone():
            _write(*self._unsent.pop(0))

    def _expect(self, work: Any, awaited: list[_Awaited]) -> None:
        if self._thread.batch is not None:
            self._thread.batch += awaited
        elif work is None:
            for each in awaited:
                self._deliver(each)
        elif awaited:
            self._awaited[work] = awaited

    def _deliver(self, awaited: _Awaited) -> None:
        data = self._latest[awaited.channel] = self._receive(awaited)
        if data:
            values = self._torch.frombuffer(bytearray(data), dtype=awaited.tensor.dtype)
            with self._torch.inference_mode(awaited.tensor.is_inference()):
                awaited.tensor.copy_(values.view(awaited.tensor.shape))

    def _receive(self, awaited: _Awaited) -> bytes:
        """If the sender has skipped the steps that repeat, its last message is repeated."""
        path, stuck = peers.folder() / awaited.name, 0
        for poll in itertools.count():
            has_ended = peers.has_ended(awaited.source)
            with contextlib.suppress(FileNotFoundError):
                return path.read_bytes()
            if poll == 0:
                _write(f"{peers.own_rank()}.waiting", f"{awaited.source} {awaited.name}".encode())
            stuck = stuck + 1 if has_ended or _is_deadlocked() else 0
            if stuck and awaited.channel in self._latest:
                return self._latest[awaited.channel]
            if has_ended or stuck > _POLLS_IN_DEADLOCK:
                break
            time.sleep(min(poll / 1000, _MOST_POLL_SECONDS))
        ending.end_process(
            f"{guesses.place()} waits on rank {peers.own_rank()} for a message that rank "
            f"{awaited.source} did not send. Collectives give each virtual rank its own values, so "
            "ranks may have taken different paths",
            status=2,
        )


def _write(name: str, data: bytes) -> None:
    """Readers see all of it or nothing."""
    draft = peers.folder() / f"{os.getpid()}-{threading.get_ident()}.draft"
    draft.write_bytes(data)
    draft.replace(peers.folder() / name)


def _is_deadlocked() -> bool:
    rank, seen = str(peers.own_rank()), set()
    while rank not in seen:
        seen.add(rank)
        try:
            rank, name = (peers.folder() / f"{rank}.waiting").read_text().split()
        except FileNotFoundError:
            return False
        if (peers.folder() / name).exists():
            return False
    return True


def carry(torch: Any, values: Any, play: Callable[[int], None]) -> None:
    """`play(rank)` sees to it that a rank is playing."""
    values.opmem_virtual_gpu_is_known.restype = ctypes.c_bool
    messages = _Messages(torch, values, play)
    group = torch.distributed.ProcessGroup
    for owner, name, method in (
        (group, "send", messages.send),
        (group, "recv", messages.recv),
        (group, "broadcast", messages.broadcast),
        (group, "_start_coalescing", messages.start_coalescing),
        (group, "_end_coalescing", messages.end_coalescing),
        (torch.distributed.Work, "wait", messages.wait),
    ):
        setattr(owner, name, _replacement(torch, method, getattr(owner, name)))


def _replacement(torch: Any, method: Any, real: Any) -> Any:
    def call(*arguments: Any, **named: Any) -> Any:
        return method(real, *arguments, **named)

    uncompiled = torch._disable_dynamo(call)  # Its first call imports the compiler.

    @functools.wraps(real)
    def replacement(*arguments: Any, **named: Any) -> Any:
        return (uncompiled if "torch._dynamo" in sys.modules else call)(*arguments, **named)

    return replacement
