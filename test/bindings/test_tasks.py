"""Scopes and tags follow a coroutine or a generator across `await` and `yield`."""

import asyncio
import contextlib

import numpy as np
import opmem
import pytest
from spans import allocate, beside_another_task, each_span, expect
from support import rows_of


@each_span
def test_a_decorated_coroutine_has_only_its_own_bytes(span):
    @span("mine")
    async def handler():
        allocate(1)
        await asyncio.sleep(0)
        return "done"

    with expect(span, mine=1):
        assert asyncio.run(beside_another_task(handler())) == "done"


@each_span
def test_a_with_around_an_await_has_only_its_own_bytes(span):
    async def callee():
        await asyncio.sleep(0)
        allocate(2)

    async def handler():
        with span("mine"):
            allocate(1)
            await callee()
        allocate(4)

    with expect(span, mine=3):
        asyncio.run(beside_another_task(handler()))


def test_a_decorated_generator_has_its_arrays_and_one_call():
    @opmem.record_function("batches")
    def batches():
        for _ in range(3):
            yield np.empty(10, np.uint8)

    with opmem.profile() as prof:
        kept = [(batch, np.empty(100, np.uint8)) for batch in batches()]
    row = rows_of(prof)["batches"]
    assert (len(kept), row.count, row.cpu_memory_allocated, prof.warnings) == (3, 1, 30, [])


@each_span
def test_a_with_around_a_yield_leaves_out_the_consumer(span):
    def batches():
        with span("mine"):
            for _ in range(3):
                yield allocate(10)

    with expect(span, mine=30, consumer=300):
        for _ in batches():
            allocate(1000)
            with span("consumer"):
                allocate(100)


@pytest.mark.parametrize("decorated", [False, True])
@each_span
def test_an_async_generator_leaves_out_its_consumer_and_other_tasks(span, decorated):
    async def stream():
        with contextlib.nullcontext() if decorated else span("mine"):
            for _ in range(3):
                await asyncio.sleep(0)
                yield allocate(10)

    async def consume():
        async for _ in (span("mine")(stream) if decorated else stream)():
            allocate(1000)

    with expect(span, mine=30):
        asyncio.run(beside_another_task(consume()))


def test_a_consumers_free_is_not_the_generators():
    @opmem.record_function("source")
    def source():
        yield allocate(10)

    with opmem.profile() as prof:
        for address in source():
            opmem.report_free(address)
    assert rows_of(prof)["source"].cpu_memory_usage == 10


def test_a_generator_counts_in_the_scope_that_resumes_it():
    @opmem.record_function("source")
    def source():
        for size in (1, 10, 10):
            yield allocate(size)

    with opmem.profile() as prof:
        generator = source()
        for name in ("warm_up", "load", "load"):
            with opmem.record_function(name):
                next(generator)
    rows = rows_of(prof)
    assert {name: (row.cpu_memory_usage, row.cpu_memory_peak) for name, row in rows.items()} == {
        "warm_up": (1, 1),
        "load": (20, 10),
        "source": (21, 21),
    }
    assert [event.parent.name for event in prof.events() if event.name == "source"] == ["load"]


def test_scopes_and_tags_nest_across_awaits():
    @opmem.record_function("inner")
    @opmem.tag("inner")
    async def inner():
        await asyncio.sleep(0)
        with opmem.record_function("leaf"), opmem.tag("leaf", role="buffer"):
            allocate(1)

    async def outer():
        with opmem.record_function("outer"), opmem.tag("outer"):
            await inner()
            allocate(10)

    async def main():
        await asyncio.gather(outer(), outer(), beside_another_task(asyncio.sleep(0)))

    with opmem.profile() as prof, opmem.record_function("all"), opmem.tag("all"):
        asyncio.run(main())
    rows = rows_of(prof)
    assert {name: (row.count, row.cpu_memory_usage) for name, row in rows.items()} == {
        "all": (1, 122),
        "outer": (2, 22),
        "inner": (2, 2),
        "leaf": (2, 2),
    }
    assert prof.live().by("tag") == {"all": 100, "all:outer": 20, "all:outer:inner:leaf": 2}
    assert prof.live().by("role")["buffer"] == 2
    assert prof.warnings == []


def test_a_scope_that_is_never_suspended_nests_in_time():
    async def main():
        with opmem.record_function("outer"), opmem.record_function("inner"):
            allocate(1)

    with opmem.profile() as prof:
        asyncio.run(main())
    outer, inner = rows_of(prof)["outer"], rows_of(prof)["inner"]
    assert outer.self_cpu_time_total == pytest.approx(outer.cpu_time_total - inner.cpu_time_total)


@each_span
def test_a_new_task_gets_nothing_from_the_one_that_made_it(span):
    async def child():
        allocate(100)

    async def parent():
        with span("parent"):
            allocate(1)
            await asyncio.create_task(child())

    with expect(span, parent=1):
        asyncio.run(parent())


@each_span
def test_thousands_of_tasks_may_share_one_span(span):
    shared = span("req")

    async def handler(index):
        with shared:
            for _ in range(1 + index % 3):
                await asyncio.sleep(0)
            allocate(1)
        allocate(100)

    async def serve():
        await asyncio.gather(*map(handler, range(5000)))

    with expect(span, req=5000) as prof:
        asyncio.run(serve())
    if span is opmem.tag:
        assert prof.live().by("tag")["req"] == 5000
    else:
        assert rows_of(prof)["req"].count == 5000


@each_span
def test_a_generator_and_its_consumer_may_share_one_span(span):
    shared = span("shared")

    def source():
        with shared:
            yield allocate(1)
        yield

    with expect(span, shared=11):
        generator = source()
        next(generator)
        with shared:
            next(generator)
            allocate(10)
        allocate(100)


@pytest.mark.parametrize("through_async_generator", [False, True])
@each_span
def test_the_cleanup_of_a_cancelled_task_is_its_own(span, through_async_generator):
    async def wait():
        try:
            await asyncio.Event().wait()
        finally:
            allocate(1)

    async def handler():
        with span("mine"):
            await wait()

    @span("mine")
    async def stream():
        yield await wait()

    async def consume():
        await anext(stream())

    async def main():
        task = asyncio.create_task(consume() if through_async_generator else handler())
        await asyncio.sleep(0)
        allocate(100)
        task.cancel()
        await asyncio.wait([task])

    with expect(span, mine=1):
        asyncio.run(main())
