"""Caches that tests share, such as a data set or cuBLAS's workspace.

The first test that needs a cache allocates it, so peaks depend on the order of tests. The baseline
therefore records the blocks that each test left allocated. A test is not charged for filling
another test's cache, and gets no credit when an earlier test has filled its own.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Iterable

from opmem import _core

Key = tuple[str, str, int]  # A device, a function and a block's size.


@dataclasses.dataclass
class Kept:
    """Blocks of one size from one function, which a test left allocated."""

    device: str
    function: str
    size: int
    count: int
    so_far: int  # The count over this test and the earlier ones of its process.
    scratch: int  # The peak bytes of temporaries needed to make the blocks.
    at_peak: int  # The part of the test's peak that is due to all its kept blocks on the device.

    @property
    def key(self) -> Key:
        return self.device, self.function, self.size


class DeviceMemory:
    """One device's memory in the test that has just run."""

    def __init__(self, report: _core.Report, device: str, test_file: str) -> None:
        self._report, self.device, self._test_file = report, device, test_file
        self.peak = _core.peak_of_new_blocks(report, device)

    @functools.cached_property
    def blocks(self) -> _core.KeptMemory:
        return _core.KeptMemory(self._report, self.device, self._test_file)

    def kept(self, earlier: collections.Counter[Key], childrens_peak: int) -> list[Kept]:
        """The blocks that the test left allocated, in the order of `blocks.groups()`."""
        if not self.peak or not self._report.live(self.device).bytes:
            return []
        groups = self.blocks.groups()
        rest = max(self.blocks.peak_without(set(range(len(groups))), False), childrens_peak)
        return [
            Kept(
                self.device,
                group.function,
                group.size,
                group.count,
                group.count + earlier[self.device, group.function, group.size],
                group.scratch,
                max(self.peak - rest, 0),
            )
            for group in groups
        ]


class Caches:
    """The blocks that all of a baseline's tests left allocated."""

    def __init__(self, kept: Iterable[Kept]) -> None:
        self._by_key: dict[Key, list[Kept]] = collections.defaultdict(list)
        for each in kept:
            self._by_key[each.key].append(each)
        self._excused: dict[Key, str] = {}  # Which test in this process filled each cache.

    def _is_accounted_for(self, kept: Kept) -> bool:
        known = self._by_key.get(kept.key, [])
        in_one_process = max((each.so_far for each in known), default=0)
        return kept.count <= in_one_process and kept.so_far <= sum(each.count for each in known)

    @staticmethod
    def already_cached(
        before: list[Kept], memory: DeviceMemory, earlier: collections.Counter[Key]
    ) -> int:
        """The bytes of a test's baseline peak that an earlier test has already allocated."""
        needed = [
            each
            for each in before
            if not earlier[each.key] or memory.blocks.has_made(each.function, each.size)
        ]
        if len(needed) == len(before):
            return 0
        return max(before[0].at_peak - sum(each.size * each.count for each in needed), 0)

    def excuses(
        self, name: str, before: list[Kept], now: list[Kept], memory: DeviceMemory, most: int
    ) -> bool:
        """Whether the test exceeds `most` only because it filled another test's cache."""
        own = {each.key: each.count for each in before}
        filled = {
            index: each
            for index, each in enumerate(now)
            if each.count > own.get(each.key, 0) and self._is_accounted_for(each)
        }
        if not memory.blocks.is_whole():
            return False
        size = sum(each.size * (each.count - own.get(each.key, 0)) for each in filled.values())
        known = [other for each in filled.values() for other in self._by_key[each.key]]
        scratch = max((each.scratch for each in known), default=0)
        peak, rest = (memory.blocks.peak_without(groups, True) for groups in (set(), set(filled)))
        if rest > most or peak - size > max(most, rest + scratch):
            return False
        self._excused.update({each.key: name for each in filled.values()})
        return True

    def wrongly_excused(self, now: list[Kept]) -> list[str]:
        """Messages for excused blocks that were allocated again, and so are a leak, not a cache."""
        return [
            f"{each.device} memory has grown in {self._excused.pop(each.key)}: it left blocks of "
            f"{_core.format_bytes(each.size)} from {each.function or 'a library'}. They looked "
            "like a shared cache, but this test allocated and kept them again"
            for each in now
            if each.key in self._excused
            and each.so_far > sum(known.count for known in self._by_key[each.key])
        ]
