"""What the Python tests share."""

import inspect
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

M = 1 << 20
EVERYTHING = dict.fromkeys(("record_shapes", "with_stack", "with_modules", "with_tensors"), True)
REPOSITORY = Path(__file__).parents[2]
OPMEM = str(Path(sys.executable).parent / "opmem")


def rows_of(results, **grouping):
    return {row.key: row for row in results.key_averages(**grouping)}


def kinds_of(results):
    return [warning.kind for warning in results.warnings]


def here(offset=0):
    """The caller's line, as opmem names it."""
    frame = inspect.currentframe().f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno + offset}"


def run(*command, status=0, env=None, **options):
    """Runs a command, and checks its exit status unless `status` is None."""
    result = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        errors="replace",
        timeout=600,
        env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
        **options,
    )
    assert status in (None, result.returncode), f"{result.stdout}\n{result.stderr}"
    return result


def run_python(source, *arguments, **options):
    """Runs source in a fresh interpreter."""
    return run(sys.executable, "-c", textwrap.dedent(source), *arguments, **options)


def until(condition):
    """Waits for a state that no event announces."""
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def write_script(path, source):
    path.write_text(textwrap.dedent(source).lstrip())
    return path


def on_virtual_gpu(machine, *writable):
    """The words before a command that runs on the virtual GPU, with no profile of `opmem run`."""
    allowed = [f"--allow-write={path}" for path in writable]
    return [OPMEM, "run", "--virtual-gpu", machine, *allowed, "--", "env", "-u", "OPMEM_RUN_DIR"]
