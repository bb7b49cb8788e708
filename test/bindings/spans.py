"""What the tests of tasks share. A span is a scope or a tag."""

import asyncio
import contextlib
import itertools

import opmem
import pytest
from support import kinds_of

each_span = pytest.mark.parametrize("span", [opmem.record_function, opmem.tag])
addresses = itertools.count(1 << 20, 1 << 20)


def allocate(size):
    address = next(addresses)
    opmem.report_alloc(address, size)
    return address


@contextlib.contextmanager
def expect(span, **sizes):
    """The bytes that each scope or tag has to itself, and no warning."""
    with opmem.profile() as prof:
        yield prof
    found = {}
    for path, size in prof.live().by("tag" if span is opmem.tag else "scope").items():
        name = (path or "").rpartition(":")[2]
        if name.isidentifier():
            found[name] = found.get(name, 0) + size
    assert found == sizes
    assert kinds_of(prof) == []


async def beside_another_task(coroutine):
    async def other():
        allocate(100)

    return (await asyncio.gather(coroutine, other()))[0]
