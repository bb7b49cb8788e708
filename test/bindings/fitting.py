"""Runs `opmem fit` on a PyTorch script."""

import json
import re
import sys

from support import OPMEM, run, write_script

# These come by the clock, between any two of the program's lines.
_PROGRESS = re.compile(r"\nopmem: (still running,|looking for the) .*\n")


def fit(folder, source, *options, status, launcher=(), seconds=0.3, gpu="a100", **named):
    """Its JSON and its screen. `seconds` is the time for steps that repeat."""
    script = write_script(folder / "train.py", source)
    command = ["--json", "--seconds", seconds, *options, "--", sys.executable, *launcher, script]
    result = run(OPMEM, "fit", "--gpu", gpu, *command, status=status, cwd=folder, **named)
    return json.loads(result.stdout), _PROGRESS.sub("", result.stderr)
