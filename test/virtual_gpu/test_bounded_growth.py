"""`opmem fit` sees where growth ends: at a buffer's length, or with the job's loops."""

import pytest
from fitting import fit

PRELUDE = """
    import collections, opmem, time, torch

    def block(mib):
        return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")
"""


@pytest.mark.parametrize(("most", "status"), [(30_000, 0), (50_000, 1)])
def test_a_deque_grows_only_to_its_maxlen(tmp_path, most, status):
    source = f"""
    replay = collections.deque(maxlen={most})
    while True:
        replay.append((block(2), 0.5))
        time.sleep(0.002)
        opmem.step()
    """
    answer, _ = fit(tmp_path, PRELUDE + source, status=status)
    assert answer["growth"]["last_step"] == pytest.approx(most, abs=2)


BUFFERS = """
    class Ring:
        def __init__(self, capacity):
            self.items, self.next, self.capacity = [], 0, capacity

        def add(self, item):
            if self.next >= len(self.items):
                self.items.append(item)
            else:
                self.items[self.next] = item
            self.next = (self.next + 1) % self.capacity

    class Pool:
        def __init__(self, size):
            self.images, self.count, self.size = [], 0, size

        def add(pool, image):
            if pool.count < pool.size:
                pool.count += 1
                pool.images.append(image)

    ring, pool, queue, window, rollout, most = Ring(7000), Pool(7000), [], [], [], 7000
    while True:
        ring.add(block(2))
        pool.add(block(2))
        queue.append(block(2))
        if len(queue) > most:
            queue.pop(0)
        window.append(block(2))
        window = window[-most:]
        rollout.append(block(2))
        if len(rollout) == most:
            rollout = []
        time.sleep(0.002)
        opmem.step()
"""


def test_a_list_grows_only_to_the_length_that_the_program_holds_it_to(tmp_path):
    answer, _ = fit(tmp_path, PRELUDE + BUFFERS, status=0)
    assert answer["growth"]["last_step"] == pytest.approx(7000, abs=2)


@pytest.mark.parametrize(
    "statements",
    [
        "kept.append(block(2))\n        if len(kept) > most:\n            print('warm')",
        "kept.extend([block(2), block(2)])\n        if len(kept) > most:\n            kept.pop()",
        "if len(kept) < most:\n            kept.append(block(2))\n"
        "        else:\n            kept.append(block(1))",
    ],
)
def test_a_length_that_limits_nothing_does_not_end_the_growth(tmp_path, statements):
    source = f"""
    kept, most = [], 7000
    while True:
        {statements}
        time.sleep(0.002)
        opmem.step()
    """
    answer, _ = fit(tmp_path, PRELUDE + source, status=1)
    assert answer["growth"]["last_step"] is None


@pytest.mark.parametrize(("episodes", "mib", "status"), [(100, 2, 0), (5000, 0.5, 1)])
def test_growth_ends_with_the_loops_that_the_program_is_in(tmp_path, episodes, mib, status):
    source = f"""
    kept = []
    for episode in range({episodes}):
        for turn in range(200):
            kept.append(torch.empty(int({mib} * 2**20), dtype=torch.uint8, device="cuda"))
            time.sleep(0.002)
            opmem.step()
    """
    answer, _ = fit(tmp_path, PRELUDE + source, status=status)
    assert answer["growth"]["last_step"] == episodes * 200


@pytest.mark.parametrize(
    ("cards", "steps", "status"), [((1,), 20_000, 1), ((0, 1), 10_000, 0)], ids=["other", "both"]
)
def test_each_card_is_judged_by_its_own_growth(tmp_path, cards, steps, status):
    source = f"""
    kept = [block(2048)]
    for _ in torch.utils.data.DataLoader(range({steps})):
        kept += [torch.empty(1 << 20, dtype=torch.uint8, device=card) for card in {cards}]
        time.sleep(0.002)
        opmem.step()
    """
    answer, _ = fit(tmp_path, PRELUDE + source, gpu="t4:2", status=status)
    assert answer["growth"]["bytes_per_step"] == 1 << 20
