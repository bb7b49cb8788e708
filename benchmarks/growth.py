"""How often growth finds a planted leak, and how often it blames a program that has none.

Each run is a random program of NumPy arrays under a real profile. It has three sites that do not
leak, and every other program has one that does. `growth.py RUNS FIRST_SEED` takes other programs.
"""

import collections
import math
import random
import sys

import numpy
import opmem
from ratios import finish, show


def block(draw, varies=True):
    return numpy.empty(draw.randint(200, 4000) if varies else 1000, "u1")


# Each site is a generator that yields once in each step, with the fewest steps that it needs.


def varying_size(draw, steps):
    while True:
        held = block(draw)
        yield held


def varying_count(draw, steps):
    while True:
        held = [block(draw) for _ in range(draw.randrange(6))]
        yield held


def warm_up(draw, steps):
    held = []
    for _ in range(draw.randint(1, max(1, steps // 3))):
        held.append(block(draw))
        yield
    while True:
        yield


def bounded_queue(draw, steps):
    held, varies = collections.deque(maxlen=draw.randint(1, steps * 2 // 3)), draw.random() < 0.5
    while True:
        held.append(block(draw, varies))
        yield


def cache_of_random_keys(draw, steps):
    held, keys = {}, draw.randint(2, max(2, steps // 8))
    while True:
        if (key := draw.randrange(keys)) not in held:
            held[key] = block(draw)
        yield


def least_recently_used(draw, steps):
    held, room = {}, draw.randint(2, max(2, steps // 4))
    while True:
        key = draw.randrange(4 * room)
        held[key] = held.pop(key) if key in held else block(draw)
        if len(held) > room:
            del held[next(iter(held))]
        yield


def largest_workspace(draw, steps):
    held = block(draw)
    while True:
        held = max(held, block(draw), key=len)
        yield


def list_for_each_epoch(draw, steps):
    epoch, varies = draw.randint(2, min(steps // 2, 300)), draw.random() < 0.5
    while True:
        held = []
        for _ in range(epoch):
            held.append(block(draw, varies))
            yield


def leak_when(draw, leaks):
    held, varies = [], draw.random() < 0.5
    for step in range(1, sys.maxsize):
        if leaks(step):
            held.append(block(draw, varies))
        yield


def each_step(draw, steps):
    yield from leak_when(draw, lambda step: True)


def random_steps(draw, steps):
    share = draw.uniform(0.3, 0.9)
    yield from leak_when(draw, lambda step: draw.random() < share)


def each_epoch(draw, steps):
    epoch = steps // draw.randint(5, 10)
    yield from leak_when(draw, lambda step: step % epoch == 0)


def late_start(draw, steps):
    start = steps * draw.uniform(0.2, 0.7)
    yield from leak_when(draw, lambda step: step > start)


def quiet_end(draw, steps):
    end = steps - max(1, int(steps * draw.uniform(0, 0.06)))
    yield from leak_when(draw, lambda step: step <= end)


def beside_noise(draw, steps):
    yield from zip(each_step(draw, steps), varying_count(draw, steps), strict=True)


def beside_a_queue(draw, steps):
    yield from zip(each_step(draw, steps), bounded_queue(draw, steps), strict=True)


def one_growing_block(draw, steps):
    held = block(draw)
    while True:
        held = numpy.empty(len(held) + draw.randint(50, 150), "u1")
        yield


CLEAN = {
    varying_size: 4,
    varying_count: 4,
    warm_up: 4,
    bounded_queue: 8,
    cache_of_random_keys: 16,
    least_recently_used: 16,
    largest_workspace: 8,
    list_for_each_epoch: 8,
}
LEAKY = {
    each_step: 4,
    one_growing_block: 8,
    late_start: 16,
    beside_a_queue: 16,
    quiet_end: 20,
    each_epoch: 20,
    random_steps: 30,
    beside_noise: 30,
}


def study(seed):
    """The program's sites, its number of steps, and the sites that growth lists."""
    draw = random.Random(seed)
    steps = round(math.exp(draw.uniform(math.log(4), math.log(4000 if seed % 10 < 2 else 200))))
    kinds = draw.sample([kind for kind in CLEAN if CLEAN[kind] <= steps], 3)
    if seed % 2:
        kinds.append(draw.choice([kind for kind in LEAKY if LEAKY[kind] <= steps]))
    sites = {kind.__name__: kind(draw, steps) for kind in kinds}
    with opmem.profile() as prof:
        for _ in range(steps):
            for name, site in sites.items():
                with opmem.record_function(name):
                    next(site)
            prof.step()
    return list(sites), steps, {site.op for site in prof.growth()}


def main(runs=4000, first_seed=0):
    had, listed = collections.Counter(), collections.Counter()
    leaky = {kind.__name__ for kind in LEAKY}
    alarms = 0
    for seed in range(first_seed, first_seed + runs):
        sites, _, found = study(seed)
        had.update(sites)
        listed.update(found)
        alarms += bool(found - leaky)
    print(f"Listed as growing, in {runs} programs")
    for kind in [*LEAKY, *CLEAN]:
        name = kind.__name__
        print(f"  {name.replace('_', ' '):<44} {listed[name]} of {had[name]}")
    found = 100 * sum(listed[name] for name in leaky) / sum(had[name] for name in leaky)
    show("planted leaks that were found", [found], "%", at_least=95)
    show("programs with a false alarm", [100 * alarms / runs], "%", at_most=1)
    finish()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
