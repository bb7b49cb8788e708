"""A job of 512 processes: the memory of `opmem check` with a baseline, and the size of its page.

Each trace is the same one: a few steps of a transformer on the virtual GPU, under `opmem run`.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import ratios
from snapshot import OPMEM, TRAIN, measure

PROCESSES = 512


def record_job(folder):
    one, job = folder / "one", folder / "job"
    run = [OPMEM, "run", "--virtual-gpu", "h100", "-o", one, "--", sys.executable, "-c", TRAIN]
    subprocess.run(run, check=True, capture_output=True)
    (trace,) = one.glob("*.opmem")
    job.mkdir()
    for number in range(PROCESSES):
        os.link(trace, job / f"{number}.opmem")
    return job


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        job, page = record_job(Path(name)), Path(name) / "report.html"
        time, memory, _ = measure(OPMEM, "check", job, "--baseline", job)
        print(
            f"opmem check of {PROCESSES} traces, with as many as its baseline: {time:.1f} s of CPU"
        )
        ratios.show("peak RSS", [memory], " MiB", at_most=190)  # 200 MB
        time, memory, _ = measure(OPMEM, "export", job, "-o", page)
        print(f"opmem export: {time:.1f} s of CPU, {memory:.0f} MiB")
        ratios.show("the page", [page.stat().st_size / 2**20], " MiB", at_most=9.5)
    ratios.finish()
