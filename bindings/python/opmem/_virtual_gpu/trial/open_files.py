"""Places in open files. A fork shares its parent's, so one that reads on moves them for both."""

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


def share_read(process: int) -> float:
    """Of the largest file that it has begun to read and not finished, or 0."""
    files = [(1, 0)]
    for number in os.listdir(f"/proc/{process}/fd"):
        with contextlib.suppress(OSError), open(f"/proc/{process}/fdinfo/{number}") as info:
            _, position, _, flags, *_ = info.read().split()
            size = os.stat(f"/proc/{process}/fd/{number}").st_size
            if int(flags, 8) & os.O_ACCMODE == os.O_RDONLY and 0 < int(position) < size:
                files.append((size, int(position)))
    size, place = max(files)
    return place / size


def return_to(earlier: dict[int, int]) -> None:
    for number, position in earlier.items():
        with contextlib.suppress(OSError):
            os.lseek(number, position, os.SEEK_SET)
