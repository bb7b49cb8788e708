"""A fork shares its parent's place in each open file, so one that reads on moves the parent's."""

import contextlib
import os


def positions() -> dict[int, int]:
    """By descriptor, but for the command's output."""
    found = {}
    for number in set(map(int, os.listdir("/proc/self/fd"))) - {1, 2}:
        with contextlib.suppress(OSError):
            found[number] = os.lseek(number, 0, os.SEEK_CUR)
    return found


def reading_positions() -> dict[int, int]:
    import fcntl

    return {
        number: position
        for number, position in positions().items()
        if fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
    }


def return_to(earlier: dict[int, int]) -> None:
    for number, position in earlier.items():
        with contextlib.suppress(OSError):
            os.lseek(number, position, os.SEEK_SET)
