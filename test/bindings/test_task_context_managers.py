"""A scope or a tag in a context manager or a fixture covers the body that uses it."""

import asyncio
import contextlib

import opmem
import pytest
from spans import allocate, beside_another_task, each_span, expect
from support import kinds_of


@each_span
def test_a_context_manager_covers_its_callers_body_and_follows_its_task(span):
    def delegate():
        with span("delegated"):
            yield

    @contextlib.contextmanager
    def delegating():
        yield from delegate()

    @contextlib.asynccontextmanager
    async def connection():
        with span("connection"):
            await asyncio.sleep(0)
            yield

    @contextlib.contextmanager
    @span("decorated")
    def decorated():
        yield

    class Session:
        async def __aenter__(self):
            self.stack = contextlib.ExitStack()
            self.stack.enter_context(span("session"))

        async def __aexit__(self, *error):
            self.stack.close()

    async def body(size):
        await beside_another_task(asyncio.sleep(0))
        allocate(size)

    async def handler():
        with delegating():
            await body(1)
        async with connection():
            await body(2)
        with decorated():
            await body(4)
        async with Session():
            await body(8)

    with expect(span, delegated=17, connection=2, decorated=4, session=8):
        asyncio.run(handler())
        with delegating():
            allocate(16)


@each_span
def test_a_generator_that_a_context_manager_loops_over_is_still_a_task(span):
    @span("source")
    def source():
        yield allocate(1)

    @contextlib.contextmanager
    def loaded():
        for _ in source():
            allocate(10)
            yield

    with expect(span, source=1), loaded():
        allocate(100)


@pytest.fixture
def profiled_in_a_scope():
    with opmem.profile() as prof, opmem.record_function("fixture"), opmem.tag("fixture"):
        yield prof


def test_a_fixture_covers_its_test(profiled_in_a_scope):
    allocate(7)
    live = profiled_in_a_scope.live()
    assert live.by("scope") == live.by("tag") == {"fixture": 7}


@each_span
def test_closing_a_span_outside_its_task_is_a_warning(span):
    async def set_up(stack):
        stack.enter_context(span("left_open"))

    with opmem.profile() as prof, contextlib.ExitStack() as stack:
        asyncio.run(set_up(stack))
    assert kinds_of(prof) == ["overlapping_scopes"]
