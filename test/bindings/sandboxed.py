"""What the sandbox's tests share."""

import os
import sys
import textwrap

from support import OPMEM, run

DRY_RUN = [OPMEM, "run", "--virtual-gpu", "t4"]


def contents(folder):
    """All that a user could notice of a folder."""

    def state(path):
        if path.is_symlink():
            return os.readlink(path)
        status = path.stat()
        return status.st_mode, path.is_file() and (status.st_mtime_ns, path.read_bytes())

    return {path: state(path) for path in folder.rglob("*")}


def dry_shell(folder, script, *flags, **options):
    return run(*DRY_RUN, *flags, "--", "sh", "-ec", textwrap.dedent(script), cwd=folder, **options)


def dry_python(folder, source, *arguments, flags=(), **options):
    command = [sys.executable, "-c", textwrap.dedent(source).lstrip(), *arguments]
    return run(*DRY_RUN, *flags, "--", *command, cwd=folder, **options)
