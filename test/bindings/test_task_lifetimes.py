"""A suspended scope or tag outlasts its thread, its profile, a checkpoint and a fork."""

import asyncio
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import opmem
from spans import allocate, beside_another_task, each_span, expect
from support import rows_of, run_python


def on_another_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


@each_span
def test_a_generator_is_resumed_and_collected_on_any_thread(span):
    @span("mine")
    def source():
        try:
            while True:
                yield allocate(1)
        finally:
            allocate(10)

    def step(generator):
        next(generator)
        allocate(100)

    with expect(span, mine=14):
        held = [source()]
        next(held[0])
        on_another_thread(step, held[0])
        step(held[0])
        on_another_thread(next, held[0])
        on_another_thread(held.clear)
        allocate(1000)


@each_span
def test_threads_run_their_own_loops_at_once(span):
    shared = span("req")

    async def handler():
        with shared:
            await asyncio.sleep(0)
            allocate(1)

    async def serve():
        await asyncio.gather(*(beside_another_task(handler()) for _ in range(300)))

    with expect(span, req=1200):
        threads = [threading.Thread(target=asyncio.run, args=[serve()]) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()


@each_span
def test_an_open_span_keeps_no_generator_alive(span):
    def source():
        local = threading.Event()
        with span("mine"):
            yield weakref.ref(local)

    gc.disable()
    try:
        with expect(span):
            generator = span("outer")(source)()
            local = next(generator)
            del generator
            assert local() is None
            allocate(1)
    finally:
        gc.enable()


def test_a_tag_is_older_than_the_profile_and_a_scope_is_not():
    def source():
        with opmem.tag("tag"), opmem.record_function("scope"):
            while True:
                yield allocate(1)

    generator = source()
    with opmem.profile() as first:
        next(generator)
    with opmem.profile() as second:
        next(generator)
        allocate(100)
        generator.close()
    assert rows_of(first)["scope"].cpu_memory_usage == second.live().by("tag")["tag"] == 1
    assert "scope" not in rows_of(second)
    assert first.warnings == second.warnings == []


def test_a_trace_with_suspended_scopes_loads_from_its_checkpoints(tmp_path):
    @opmem.record_function("source")
    def source():
        while True:
            yield allocate(1)

    path = tmp_path / "tasks.opmem"
    with opmem.profile(trace=path, max_trace_bytes=8 << 20):
        generator = source()
        for _ in range(80_000):
            with opmem.record_function("load"):
                address = next(generator)
            opmem.report_free(address)
    loaded = opmem.load(path)
    rows = rows_of(loaded)
    assert (rows["source"].count, rows["source"].cpu_memory_allocated) == (1, 80_000)
    assert rows["load"].cpu_memory_allocated == 80_000
    assert rows["load"].cpu_memory_peak == 1
    assert loaded.warnings == []


def test_a_fork_and_an_exit_are_safe_with_suspended_generators():
    run_python("""
        import os, opmem

        @opmem.record_function("scope")
        @opmem.tag("tag")
        def source():
            yield
            yield opmem.report_alloc(1, 5)

        opmem.profile().start()
        generator = source()
        next(generator)
        if os.fork() == 0:
            with opmem.profile() as prof:
                next(generator)
            os._exit(prof.live().by("tag")["tag"])
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 5
    """)
