"""Checks of the walk that need only NumPy, so that they run in a small process of any Python.

Each runs in turn when this is the main program.
"""

import asyncio
import collections
import ctypes
import dataclasses
import functools
import gc
import sys
import threading
import weakref

import numpy as np
import opmem
from object_graphs import Plain, Slotted, check_cuts

K = 1024


def block(size=K):
    return np.ones(size, np.uint8)


def paths_of(prof):
    retainers = prof.retainers()
    assert sum(each.bytes for each in retainers) == prof.live().bytes
    return {each.path.replace("walked_programs.py: ", ""): each for each in retainers}


def check_paths_read_as_python():
    @dataclasses.dataclass
    class Batch:
        tokens: object

    def generator():
        held = block()
        yield
        yield held

    async def coroutine():
        held = block()
        await asyncio.sleep(0)
        return held

    def hook_over(captured):
        return lambda: captured

    def method_of(held):
        owner = Plain()
        owner.held = held
        return (lambda self: None).__get__(owner)

    global state
    with opmem.profile(explain=True) as prof:
        state = Plain()
        state.history = [{"sample": block(), "logits": block(), "step": i} for i in range(3)]
        state.by_name = {"a": block(), "b": block()}
        state.only = {"it's": (None, block())}
        state.queue = collections.deque([block(), block()])
        state.pair = collections.namedtuple("Pair", "x y")(block(), None)
        state.batch = Batch(block())
        state.opened = Batch(block())
        vars(state.opened)
        state.slotted = Slotted()
        state.slotted.left = block()
        state.hook = hook_over(block())
        state.method = method_of(block())
        state.partial = functools.partial(print, block())
        state.default = lambda held=block(): None  # noqa: B008
        state.cached = functools.lru_cache(4)(lambda _: block())
        state.cached(1)
        state.generator = generator()
        next(state.generator)
        state.coroutine = coroutine()
        state.coroutine.send(None)
        state.objects = np.empty(2, object)
        state.objects[0] = block()
        Plain.shared = block()
    found = paths_of(prof)
    assert {path: each.blocks for path, each in found.items()} == {
        "state.history[*]['sample']": 3,
        "state.history[*]['logits']": 3,
        "state.by_name[*]": 2,
        "state.only[*][1]": 1,
        "state.queue[*]": 2,
        "state.pair.x": 1,
        "state.batch.tokens": 1,
        "state.opened.tokens": 1,
        "state.slotted.left": 1,
        "state.hook.__closure__[0].cell_contents": 1,
        "state.method.__self__.held": 1,
        "state.partial.args[0]": 1,
        "state.default.__defaults__[0]": 1,
        "state.cached.<cache>": 1,
        "state.generator.gi_frame.f_locals['held']": 1,
        "state.coroutine.cr_frame.f_locals['held']": 1,
        "state.objects": 1,
        "state.objects[*]": 1,
        "Plain.shared": 1,
    }, found
    assert "variable captured" in repr(found["state.hook.__closure__[0].cell_contents"])
    assert not any(each.reasons for each in found.values())
    state.coroutine.close()
    del state, Plain.shared


def check_frames_of_every_thread():
    ready, done = threading.Event(), threading.Event()

    def serve():
        request = block(2 * K)
        ready.set()
        done.wait()
        return request

    with opmem.profile() as prof:
        enclosed = block()
        thread = threading.Thread(target=serve)
        thread.start()
        ready.wait()
        found = paths_of(prof)
        done.set()
        thread.join()
    assert list(found) == ["serve(): request", "check_frames_of_every_thread(): enclosed"], found
    return lambda: enclosed


def check_reasons():
    def handle():
        body = block(8 * K)
        raise ValueError(len(body))

    def request(errors):
        try:
            handle()
        except ValueError as error:
            errors.append(error)

    def make_garbage():
        for _ in range(4):
            node = Plain()
            node.me, node.held = node, block()

    def hand_to_native_code():
        held = [block(2 * K)]
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(held))

    gc.disable()
    with opmem.profile(explain=True) as prof:
        errors = []
        request(errors)
        request(errors)
        rows = [block(100 * K)[:K] for _ in range(2)]  # noqa: F841
        make_garbage()
        hand_to_native_code()
        opmem.report_alloc(4096, 512)
    gc.enable()
    found = paths_of(prof)
    assert [(path, each.bytes, each.reasons) for path, each in found.items()] == [
        ("check_reasons(): rows[*]", 200 * K, {"view"}),
        ("check_reasons(): errors[*].__traceback__", 16 * K, {"exception"}),
        ("garbage: <Plain>.me.held", 4 * K, {"garbage"}),
        ("native: <list>[0]", 2 * K, {"native"}),
        ("[native]", 512, {"native"}),
    ], found
    view, exception, *_ = map(repr, found.values())
    assert "views that use 1.0% of their blocks: keep a .copy()" in view
    assert "such as body in handle()" in exception


def check_several_holders():
    with opmem.profile(explain=True) as prof:
        deep = Plain()
        deep.inner = [short := block()]
        pile = [last := block(2 * K) for _ in range(3)]
        same = pile
    found = {path.split(": ")[1]: each for path, each in paths_of(prof).items()}
    assert {path: each.bytes for path, each in found.items()} == {"pile[*]": 6 * K, "short": K}
    assert "2.00 KiB of it is also held by check_several_holders(): last" in repr(found["pile[*]"])
    assert "also reached as check_several_holders(): same[*]" in repr(found["pile[*]"])
    assert "all of it is also held by check_several_holders(): deep.inner[0]" in repr(
        found["short"]
    )
    return short, last, same


def check_long_chains_and_many_paths():
    with opmem.profile(explain=True) as prof:
        head = None
        for _ in range(20_000):
            head = (block(8), head)
        wide = Plain()
        vars(wide).update((f"name{i}", block(8)) for i in range(10_100))
    found = paths_of(prof)
    longest = next(iter(found))
    assert longest.endswith("[1][1]...")
    assert found[longest].blocks == 20_000 - 24
    # Older arrays take some of the 10,000 paths.
    assert 9_990 <= len(found) <= 10_001
    assert found["[other]"].blocks == 10_126 - len(found)


def check_no_code_of_the_users_runs():
    calls = []

    def spy(name, result=None):
        return lambda *arguments: calls.append(name) or result

    names = [
        "getattribute",
        "getattr",
        "repr",
        "str",
        "len",
        "iter",
        "getitem",
        "eq",
        "bool",
        "index",
        "call",
        "get",
    ]
    methods = {f"__{name}__": spy(name) for name in names} | {"__hash__": spy("hash", 1)}
    methods |= {name: property(spy(name)) for name in ("__class__", "__dict__", "base", "_fields")}
    meta = type("Meta", (type,), {"__getattr__": spy("meta"), "__instancecheck__": spy("check")})
    with opmem.profile() as prof:
        held = [meta("Odd", (base,), methods)() for base in (object, dict, list, tuple)]
        for each in held:
            object.__setattr__(each, "kept", block())
        held.append({held[0]: block()})
        held.append(block().view(type("Array", (np.ndarray,), {"base": property(spy("base"))})))
        sys.addaudithook(lambda event, _: event.startswith("gc.") and calls.append(event))
        calls.clear()
        retainers = prof.retainers()
        assert calls == []
    assert sum(each.blocks for each in retainers if "held[" in each.path) == 6, retainers


def check_no_lifetime_changes():
    def at_once(prof):
        local = block()
        watched = weakref.ref(local)
        count = sys.getrefcount(local)
        prof.retainers()
        assert sys.getrefcount(local) == count
        del local
        return watched() is None

    gc.collect()
    thresholds = gc.get_threshold()
    with opmem.profile(explain=True) as prof:
        assert at_once(prof)
        gc.disable()
        cycle = Plain()
        cycle.me, cycle.held = cycle, block()
        watched = weakref.ref(cycle)
        del cycle
        prof.retainers()
        assert watched() is not None
        assert not gc.isenabled()
        gc.set_threshold(1 << 30)
        gc.enable()
        before = gc.get_stats()
        prof.retainers()
        assert watched() is not None
        assert gc.isenabled()
        assert gc.get_stats() == before
    gc.set_threshold(*thresholds)
    assert gc.callbacks == []


def check_beside_running_threads():
    stop, shared = threading.Event(), collections.deque(maxlen=20)

    def numbers():
        for i in range(5):
            held = block()
            yield held[i:]

    def churn():
        while not stop.is_set():
            node = Plain()
            node.me, node.parts = node, tuple(numbers())
            try:
                raise ValueError(np.sort(block(16 * K)))
            except ValueError as error:
                shared.append((node, error))
            short_lived = threading.Thread(target=block)
            short_lived.start()
            short_lived.join()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    threads = [threading.Thread(target=churn) for _ in range(3)]
    with opmem.profile(explain=True) as prof:
        kept = block(1024 * K)  # noqa: F841
        for thread in threads:
            thread.start()
        try:
            for _ in range(20):
                sizes = {each.path: each.bytes for each in prof.retainers()}
                assert sizes["check_beside_running_threads(): kept"] == 1024 * K
        finally:
            stop.set()
            for thread in threads:
                thread.join()
    sys.setswitchinterval(interval)
    assert prof.warnings == []


def check_random_graphs(seeds=range(12)):
    assert sum(check_cuts(seed, block, cuts=5) for seed in seeds) >= 4 * len(seeds)


if __name__ == "__main__":
    for name, check in list(globals().items()):
        if name.startswith("check_") and check is not check_cuts:
            gc.collect()
            check()
            print(name)
