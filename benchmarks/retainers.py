"""A walk of Python's objects, beside a collection of the same objects. In processor time."""

import gc
import statistics
import time

import numpy as np
import opmem
from ratios import finish, over_baseline, show

ROUNDS = 7


class Record:
    def __init__(self, number, before):
        self.fields = {"number": number, "tags": [number]}
        self.before = before


def cpu_seconds(work):
    start = time.thread_time()
    work()
    return time.thread_time() - start


def walk_beside_collection(objects, one_array_in):
    """Each record is three objects for the collector."""
    with opmem.profile() as prof:
        records = []
        for number in range((objects - len(gc.get_objects())) // 3):
            records.append(Record(number, records[number // 2] if number % 8 == 7 else None))
            if number % one_array_in == 0:
                records[-1].fields["array"] = np.ones(4)
        times = []

        def walk():
            times.append(cpu_seconds(prof.retainers))
            return times[-1]

        ratios = over_baseline(lambda: cpu_seconds(gc.collect), {"walk": walk}, ROUNDS)["walk"]
    return times, ratios


if __name__ == "__main__":
    times, ratios = walk_beside_collection(1_000_000, 100)
    print("a million objects, and an array in each hundredth record")
    show("retainers()", times, " s", at_most=0.3)
    show("over gc.collect()", ratios)
    larger, _ = walk_beside_collection(4_000_000, 100)
    each = [seconds / 4 / statistics.median(times) for seconds in larger]
    show("an object's time among four million, over that", each, at_most=1.3)
    times, ratios = walk_beside_collection(1_000_000, 1)
    print("a million objects, and an array in every record")
    show("retainers()", times, " s")
    show("over gc.collect()", ratios)
    finish()
