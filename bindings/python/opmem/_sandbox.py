"""Messages to the sandbox of the virtual GPU, as in opmem/detail/sandbox_messages.h."""

import os


def _send(text: str) -> bool:
    return os.access(f"/dev/null/opmem {text}", os.F_OK)


def is_around() -> bool:
    return _send("hello")


def keep(path: str | os.PathLike[str]) -> None:
    """What is written at or under this path from now on is opmem's own, and reaches the disk."""
    _send(f"keep {os.fspath(path)}")


def holds(path: str | os.PathLike[str]) -> bool:
    """Whether a new file at this path would stay in the sandbox."""
    return _send(f"holds {os.fspath(path)}")


def explain_refusal(host: str, line: str) -> None:
    """Names the host and the line of the connection that this thread was just refused."""
    _send(f"refused {host}\n{line}")


def report_upload(target: str, line: str) -> None:
    _send(f"upload {target}\n{line}")


def note_files(moment: str) -> bool:
    return _send(f"note {moment}")


def set_aside_files(moment: str) -> bool:
    """Hides what the command has written since that moment, until `bring_back_files`."""
    return _send(f"aside {moment}")


def bring_back_files() -> None:
    _send("back")


def mark() -> bool:
    """Notes the state of the files. It fails if the command has another process."""
    return _send("mark")


def rewind() -> bool:
    """Kills every other process, and returns the files to the mark if that can be done."""
    import time

    for _ in range(200):  # It fails until they have ended.
        if _send("rewind"):
            return True
        time.sleep(0.01)
    return False
