"""Gates around child processes, in an interpreter that has no other thread or child."""

import multiprocessing
import os
import subprocess
import sys

import numpy
import pytest
from opmem.testing import assert_memory

FORK = multiprocessing.get_context("fork")
TOO_MUCH = "peak is 8,388,608 bytes .8.00 MiB. in a child process"


def take(megabytes):
    numpy.empty(megabytes << 20, "u1").fill(1)


def in_fork(megabytes):
    child = FORK.Process(target=take, args=[megabytes])
    child.start()
    child.join()


def in_python(megabytes, **options):
    path = f"import sys; sys.path[:] = {sys.path!r}"
    source = f"{path}; import numpy; numpy.empty({megabytes} << 20, 'u1')"
    subprocess.run([sys.executable, "-c", source], check=True, **options)


def fails(words):
    return pytest.raises(AssertionError, match=words)


def main():
    environment = dict(os.environ)
    for start in (in_fork, in_python):
        with assert_memory(peak_at_most="4MiB", net=0):
            start(2)
        with fails(TOO_MUCH), assert_memory(peak_at_most="4MiB"):
            start(8)
    with fails("ambiguous when child process"), assert_memory(allocated=2 << 20):
        take(2), in_fork(2)
    with fails("inconclusive: child process .* is not profiled"), assert_memory(net=0):
        in_python(2, env={})
    with assert_memory(peak_at_most=0):
        subprocess.run(["sh", "-c", "ls | wc"], check=True)
        subprocess.run([sys.executable, "-c", "import json"], check=True, env={})
    with assert_memory(peak_at_most=0, threads="this"):
        in_fork(8)

    with FORK.Pool(1) as older:
        older.apply(take, [1])
        with assert_memory(peak_at_most=0):
            pass
        with fails("is not profiled"), assert_memory(peak_at_most="4KiB"):
            older.apply(take, [1])

    with assert_memory(peak_at_most="4MiB"):
        joined = FORK.Pool(1)
        joined.apply(take, [2])
    with joined:
        with assert_memory(peak_at_most=0):
            pass
        with fails(TOO_MUCH), assert_memory(peak_at_most="4MiB"):
            joined.apply(take, [8])
    assert os.environ == environment


if __name__ == "__main__":
    main()
