"""Tests each part of opmem and prints the results. This also compiles the adapters."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
_OPMEM = str(_PACKAGE / "bin" / "opmem")
_MAX_SECONDS = 1800
_MAX_LINES = 12
Finding = Sequence[str]  # "ok", "absent" or "BROKEN"; the part's name; the message.


def _failure_of(*command: str | Path) -> str:
    """Runs a command. Returns its status and stderr if it fails, or else an empty string."""
    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ}
    try:
        ended = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=environment,
            timeout=_MAX_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    status = ended.returncode
    if status == 0:
        return ""
    said = ended.stderr.decode(errors="replace").strip().splitlines()
    how = f"died of {signal.strsignal(-status)}" if status < 0 else f"exited with status {status}"
    return "\n".join([f"the test program {how}", *said])


def _probe(name: str, part: str, scratch: Path, *launcher: str | Path) -> list[Finding]:
    file = scratch / f"{name}.json"
    file.touch()
    failure = _failure_of(
        *launcher, sys.executable, Path(__file__).with_name("probes.py"), name, part, file
    )
    findings = [json.loads(line) for line in file.read_text().splitlines()]
    return [*findings, ("BROKEN", part, failure)] if failure else findings


def _recording(part: str, folder: Path, source: str, *flags: str) -> Finding:
    """Whether `opmem run` sees the 64 MiB that the source allocates."""
    python = (sys.executable, "-c", source)
    if failure := _failure_of(_OPMEM, "run", *flags, "-o", folder, "--", *python):
        return "BROKEN", part, failure
    check = [_OPMEM, "check", str(folder), "--max-peak", "63MiB"]
    checked = subprocess.run(check, capture_output=True, text=True, errors="replace")
    if checked.returncode == 1:
        return "ok", part, "sees malloc's blocks" if flags else "profiles an unchanged program"
    said = f"the trace lacks a 64 MiB test allocation. Reinstall opmem for {sys.executable}"
    return "BROKEN", part, f"{said}\n{checked.stderr}"


def _pytest_plugin() -> Finding:
    entries = importlib.metadata.entry_points(group="pytest11", name="opmem")
    if not entries or not importlib.util.find_spec("_opmem_pytest"):
        return "BROKEN", "pytest", "the plugin is not registered. Install opmem with pip."
    if os.environ.get("PYTEST_DISABLE_PLUGIN_AUTOLOAD"):
        return "ok", "pytest", "PYTEST_DISABLE_PLUGIN_AUTOLOAD is set, so run: pytest -p opmem"
    return "ok", "pytest", "has the marker opmem(...) and --opmem"


def _findings(scratch: Path) -> Iterator[Finding]:
    def lacks(module: str) -> bool:
        return importlib.util.find_spec(module) is None

    python = _probe("python", "Python", scratch)
    yield from python
    if lacks("opmem"):
        yield "BROKEN", "opmem", f"not installed for {sys.executable}. Run: python -m opmem doctor"
        return
    yield _recording("opmem run", scratch / "run", "import opmem; opmem.report_alloc(1, 64 << 20)")
    yield _recording("--heap", scratch / "heap", "bytes(64 << 20)", "--heap")
    for module, part in (("numpy", "NumPy"), ("jax", "JAX"), ("torch", "PyTorch")):
        if lacks(module):
            yield "absent", part, "not installed"
            continue
        if module == "torch":
            print(
                "opmem: testing PyTorch. The first run compiles adapters for a minute or two.",
                file=sys.stderr,
            )
        found = _probe(module, part, scratch)
        yield from found
        if found[0][:2] == ["ok", "PyTorch"] and "virtual GPU" not in (each[1] for each in found):
            launcher = [_OPMEM, "run", "--virtual-gpu", "h100", "-o", str(scratch / "gpu")]
            launcher += ["--allow-write", str(scratch), "--"]
            yield from _probe("virtual_gpu", "virtual GPU", scratch, *launcher)
    yield ("absent", "pytest", "not installed") if lacks("pytest") else _pytest_plugin()
    if lacks("IPython"):
        yield "absent", "notebooks", "IPython is not installed"
    else:
        yield "ok", "notebooks", "%load_ext opmem, then %%opmem"


def main() -> int:
    broken = []
    print(f"opmem in {_PACKAGE}, with {sys.executable}", flush=True)
    with tempfile.TemporaryDirectory(prefix="opmem-") as scratch:
        for state, part, text in _findings(Path(scratch)):
            lines = text.strip().splitlines()[:_MAX_LINES]
            shown = [
                "".join(c if c.isprintable() else ascii(c)[1:-1] for c in each) for each in lines
            ]
            print(f"{state:8}{part:15}" + f"\n{'':23}".join(shown), flush=True)
            if state == "BROKEN":
                broken.append(part)
    print(
        f"To fix: {', '.join(dict.fromkeys(broken))}."
        if broken
        else "Everything that is installed works."
    )
    return 1 if broken else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
