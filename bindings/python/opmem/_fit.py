"""`opmem.fit` and `opmem.tune`. The command does the work, so the caller's process is unchanged."""

from __future__ import annotations

import json
import os
import sys
import tempfile
import types
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from opmem._core import Error

_PathLike = str | os.PathLike[str]
_PROGRAM = Path(__file__).parent / "bin" / "opmem"


class FitAnswer(types.SimpleNamespace):
    """Has the fields of `opmem fit --json` as attributes. Prints as the command's screen."""

    def __init__(self, screen: str = "", **fields: Any) -> None:
        super().__init__(_screen=screen, **fields)

    def __repr__(self) -> str:
        return str(self._screen)

    def __bool__(self) -> bool:
        """So that `assert opmem.fit(...)` cannot pass wrongly."""
        return self.fits is True


class Tuning(FitAnswer):
    """The same for `opmem tune`."""

    def __bool__(self) -> bool:
        """Whether the job fits, as it stands or with a plan."""
        return self.fits is True or bool(self.plans)


def _flags(options: dict[str, object]) -> Iterator[str]:
    for name, given in options.items():
        flag = "--" + name.rstrip("_").replace("_", "-")
        for value in given if isinstance(given, (list, tuple)) else [given]:
            if value is True:
                yield flag
            elif value is not None and value is not False:
                yield f"{flag}={value}"


def _run(words: list[str]) -> bytes:
    """Its output. A notebook shows only what reaches sys.stderr."""
    import subprocess  # Here, as every process under `opmem run` imports this module.

    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(
            [_PROGRAM, *words],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            env={**os.environ, "OPMEM_PYTHON": sys.executable},
            errors="replace",
        ) as process,
    ):
        try:
            for line in process.stderr or ():
                sys.stderr.write(line)
        except BaseException:
            process.terminate()
            process.communicate()
            raise
        output.seek(0)
        return output.read()


def _ask(subcommand: str, command: Sequence[_PathLike], options: dict[str, Any]) -> dict[str, Any]:
    if isinstance(command, (str, bytes)) or not command:
        raise TypeError('command is a list of words, such as ["python", "train.py"]')
    with tempfile.NamedTemporaryFile("r", errors="replace") as screen:
        words = [subcommand, "--json", f"--screen={screen.name}", *_flags(options), "--"]
        try:
            printed = _run([*words, *map(str, command)])
        except KeyboardInterrupt:
            sys.stderr.write(screen.read())  # The plans so far.
            raise
        if not printed:
            raise Error(screen.read() or f"opmem {subcommand} was interrupted")
        return {"screen": screen.read().strip("\n"), **json.loads(printed)}


def fit(
    command: Sequence[_PathLike],
    *,
    gpu: str,
    with_: str | Sequence[str] = (),
    memory: int | str | None = None,
    margin: int | str | None = None,
    host_memory: int | str | None = None,
    ranks: int | None = None,
    all_samples: bool = False,
    steps: int | None = None,
    largest: str | None = None,
    output: _PathLike | None = None,
    allow_write: _PathLike | Sequence[_PathLike] = (),
    allow_network: bool = False,
    no_sandbox: bool = False,
) -> FitAnswer:
    """Whether a CUDA program fits a GPU, which need not be there. The keywords are the flags of
    `opmem fit`. The program's own output goes to `sys.stderr`."""
    options = {name: value for name, value in locals().items() if name != "command"}
    return FitAnswer(**_ask("fit", command, options))


def tune(
    command: Sequence[_PathLike],
    *,
    gpu: str,
    max_cards: int | None = None,
    same_results: bool = False,
    memory: int | str | None = None,
    margin: int | str | None = None,
    host_memory: int | str | None = None,
    ranks: int | None = None,
    all_samples: bool = False,
    allow_write: _PathLike | Sequence[_PathLike] = (),
    allow_network: bool = False,
    no_sandbox: bool = False,
) -> Tuning:
    """Changes with which a PyTorch training job fits a GPU, best first in `plans`. The keywords are
    the flags of `opmem tune`."""
    options = {name: value for name, value in locals().items() if name != "command"}
    tuning = Tuning(**_ask("tune", command, options))
    tuning.plans = [types.SimpleNamespace(**plan) for plan in tuning.plans]
    return tuning
