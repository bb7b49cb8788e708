"""Seeded random graphs of objects, and a check that cutting a retainer's path frees its bytes."""

import collections
import gc
import random
import re
import sys
import types

import opmem

STEP = re.compile(r"\.(\w+)|\[([^]]*)\]")


class Plain:
    pass


class Slotted:
    __slots__ = ("left", "right")


def closure_over(value):
    return lambda: value


def tree(rng, leaf, depth):
    """Containers of every kind, of which only the leaves are shared."""
    if depth == 0 or rng.random() < 0.2:
        return leaf()
    items = [tree(rng, leaf, depth - 1) for _ in range(rng.randint(2, 3))]
    kind = rng.randrange(6)
    if kind == 0:
        return items
    if kind == 1:
        return collections.deque(items)
    if kind == 2:
        return {rng.choice([f"key{rng.getrandbits(40)}", i]): item for i, item in enumerate(items)}
    if kind == 3:
        return closure_over(items[0])
    made = Plain() if kind == 4 else Slotted()
    made.left, made.right = items[:2]
    return made


def web(rng, leaf):
    """Objects that refer to each other at random. Some end up as garbage."""
    objects = [Plain() for _ in range(12)]
    for number in range(36):
        value = leaf() if number % 2 else rng.choice(objects)
        setattr(rng.choice(objects), f"edge{number}", value)
    return rng.sample(objects, 3)


def fill(module, seed, make):
    rng, blocks = random.Random(seed), []

    def leaf():
        if blocks and rng.random() < 0.25:
            shared = rng.choice(blocks)
            return shared[:8] if rng.random() < 0.5 else shared
        blocks.append(make(1024 * rng.randint(1, 9)))
        return blocks[-1]

    roots = web(rng, leaf) if seed % 2 else [tree(rng, leaf, 3) for _ in range(3)]
    vars(module).update((f"root{i}", root) for i, root in enumerate(roots))


def places(owner, step):
    """The (value, cut) pairs that a step of a path stands for."""
    name, key = step
    if name:
        if not hasattr(owner, name):
            return []
        return [(getattr(owner, name), lambda: setattr(owner, name, None))]
    if not isinstance(owner, (dict, list, tuple, collections.deque)):
        return []
    keys = list(owner) if isinstance(owner, dict) else range(len(owner))
    return [
        (owner[each], lambda each=each: owner.__setitem__(each, None))
        for each in keys
        if key in ("*", repr(each))
    ]


def cut(module, path):
    found = [(module, None)]
    for step in STEP.findall("." + path.removeprefix("graphs.py: ")):
        found = [place for owner, _ in found for place in places(owner, step)]
    cuts = [action for value, action in found if hasattr(value, "shape")]
    assert cuts, path
    for action in cuts:
        action()


def shared_bytes(retainer):
    said = re.search(r"(all|[\d.]+ KiB) of it is also held", repr(retainer))
    if said is None:
        return 0
    return retainer.bytes if said[1] == "all" else round(float(said[1][:-3]) * 1024)


def check_cuts(seed, make, cuts):
    """`make(bytes)` gives an array. Returns how many paths were cut."""
    module = sys.modules["graphs"] = types.ModuleType("graphs")
    module.__file__ = "/project/graphs.py"
    rng, done = random.Random(seed), 0
    gc.disable()
    try:
        with opmem.profile() as prof:
            fill(module, seed, make)
            while done < cuts and (retainers := prof.retainers()):
                before = prof.live().bytes
                assert sum(each.bytes for each in retainers) == before
                assert sum(each.blocks for each in retainers) == len(prof.live().blocks)
                if garbage := [each for each in retainers if "garbage" in each.reasons]:
                    expected = sum(each.bytes for each in garbage)
                    gc.collect()
                else:
                    chosen = rng.choice(retainers)
                    expected = chosen.bytes - shared_bytes(chosen)
                    if "held by garbage" in repr(chosen):
                        gc.collect()
                        assert prof.live().bytes == before
                        continue
                    cut(module, chosen.path)
                assert before - prof.live().bytes == expected, (seed, retainers)
                done += 1
    finally:
        gc.enable()
        del sys.modules["graphs"]
    return done
