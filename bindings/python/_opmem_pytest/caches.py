"""Memory that tests share. Whichever needs it first allocates it, and leaves it for the others.

So a test's peak depends on the tests before it, and the baseline records what each one left. A test
is then not charged for blocks that another left there, nor credited with those that it found made.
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
    scratch: int  # The most bytes of temporaries that making them took.
    at_peak: int  # How much of the test's peak on the device was memory that it left, of any key.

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
        """In the order of `blocks.groups()`."""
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
    """What all the tests of a baseline left."""

    def __init__(self, kept: Iterable[Kept]) -> None:
        self._by_key: dict[Key, list[Kept]] = collections.defaultdict(list)
        for each in kept:
            self._by_key[each.key].append(each)
        self._excused: dict[Key, str] = {}  # The name of the test that made them in this process.

    def _is_accounted_for(self, kept: Kept) -> bool:
        known = self._by_key.get(kept.key, [])
        in_one_process = max((each.so_far for each in known), default=0)
        return kept.count <= in_one_process and kept.so_far <= sum(each.count for each in known)

    @staticmethod
    def found_made(
        before: list[Kept], memory: DeviceMemory, earlier: collections.Counter[Key]
    ) -> int:
        """The bytes of a test's baseline that it did not need, as an earlier test had left them."""
        needed = [
            each
            for each in before
            if not earlier[each.key] or memory.blocks.has_made(each.function, each.size)
        ]
        if len(needed) == len(before):
            return 0
        return max(before[0].at_peak - sum(each.size * each.count for each in needed), 0)

    def explain(
        self, name: str, before: list[Kept], now: list[Kept], memory: DeviceMemory, most: int
    ) -> bool:
        """Whether the test is above `most` only by what it made in another test's place."""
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
        """Blocks that are left more often than in the baseline were no cache after all."""
        return [
            f"{each.device} memory has grown in {self._excused.pop(each.key)}: it left blocks of "
            f"{_core.format_bytes(each.size)} from {each.function or 'a library'}, which passed "
            "for a cache that tests share until this test left them again"
            for each in now
            if each.key in self._excused
            and each.so_far > sum(known.count for known in self._by_key[each.key])
        ]
