"""Runs one of programs.py in a process of its own."""

import contextlib
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import opmem


def peaks(program, card=None, script="programs.py", **settings):
    """On a virtual card, with its private settings, or else on the machine's own."""
    command = [sys.executable, Path(__file__).with_name(script), *program.split()]
    if card is not None:
        run = [sys.executable, "-m", "opmem", "run", "--virtual-gpu", card, "--"]
        command = [*run, "env", "-u", "OPMEM_RUN_DIR", *command]
    private = {"OPMEM_VIRTUAL_GPU_REQUEST": json.dumps(settings)}
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | private)
    if result.returncode != 0:
        sys.exit(f"{program} failed on {card or 'the real card'}:\n{result.stderr[-3000:]}")
    return json.loads(result.stdout.splitlines()[-1])


def answer(program, card, ranks=None):
    """That of `opmem fit`, with its own margin."""
    command = [sys.executable, Path(__file__).with_name("programs.py"), *program.split()]
    with contextlib.redirect_stderr(io.StringIO()):
        return opmem.fit(command, gpu=card, ranks=ranks, steps=2)
