"""`opmem fit` finds the largest batch of a loop that has no DataLoader."""

import pytest
import torch  # noqa: F401  # The search runs in a program that has it.
from fitting import fit
from opmem._virtual_gpu.trial.data import list_sizes
from support import M

# A batch takes as many MiB as its texts are long. One text has 200, and the others 3 to 7.
PRELUDE = """
    import time, numpy, opmem, pandas, torch

    texts = ["a b" + "c" * (i % 5) for i in range(40_000)]
    texts[39_001] = "a " * 100
    tags = [[0] * len(text) for text in texts]
    table, order = pandas.DataFrame({"text": texts}), numpy.random.permutation(len(texts))
    classes = [f"class {'x' * i}" for i in range(20)]

    def run(batch, labels=None, steps=True):
        assert labels is None or list(map(len, batch)) == list(map(len, labels))
        assert classes.index("class xxx") == 3
        torch.empty(sum(map(len, batch)) << 20, dtype=torch.uint8, device="cuda")
        time.sleep(0.002)
        if steps:
            opmem.step()

"""
LOOPS = {
    "slices": "for i in range(0, 40_000, 4):\n run(texts[i : i + 4], tags[i : i + 4])",
    "no steps": "for i in range(10_000):\n run(texts[4 * i : 4 * (i + 1)], steps=False)",
    "pandas": "for i in range(0, 40_000, 4):\n run(table.text.iloc[i : i + 4].tolist())",
    "each item": "for text, labels in zip(texts, tags):\n run([text], [labels])",
}


def peak_of(tmp_path, loop):
    answer, _ = fit(tmp_path, PRELUDE + "    " + loop.replace("\n", "\n    "), status=0)
    return answer["allocated"] // M, answer["phases"]


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_over_a_list_comes_to_its_largest_batch(tmp_path, name):
    expected = 200 if name == "each item" else 200 + 3 + 5 + 6
    assert peak_of(tmp_path, LOOPS[name]) == (expected, ["largest_batch"])


@pytest.mark.parametrize(
    "indices", ["torch.randint(len(texts), (32,)).tolist()", "order[turn * 32 : turn * 32 + 32]"]
)
def test_a_random_batch_gets_the_largest_sample_and_is_not_filled_with_it(tmp_path, indices):
    loop = f"for turn in range(1200):\n run([texts[j] for j in {indices}])"
    peak, _ = peak_of(tmp_path, loop)
    assert 200 < peak < 16 * 200


@pytest.mark.parametrize(
    "loop",
    [
        "for batch in batches:\n run([texts[j] for j in batch])",
        "for turn in range(len(batches)):\n run(table.text.iloc[batches[turn]].tolist())",
        "each = list(map(torch.tensor, batches))\nfor js in each:\n run([texts[j] for j in js])",
    ],
)
def test_batches_of_indices_are_measured_by_the_samples_that_they_point_to(tmp_path, loop):
    batches = (
        "batches = [[0, 5, 10, 15, 20]] + [[*range(j, j + 4)] for j in range(24, 40_000, 4)]\n"
    )
    assert peak_of(tmp_path, batches + loop) == (200 + 3 + 5 + 6, ["largest_batch"])


def test_a_batch_of_samples_may_be_large_by_its_sum_its_padding_or_its_length():
    batches = [["a b"] * 2] * 20
    batches[3], batches[5], batches[9] = ["a " * 9] * 9, ["a b"] * 9 + ["a " * 20], ["a " * 70]
    assert sorted(list_sizes.largest_in(batches, [])) == [3, 5, 9]


@pytest.mark.parametrize("record", [tuple, lambda values: dict(enumerate(values))])
def test_a_records_numbers_may_multiply_its_memory_but_a_seed_hides_none(record):
    jobs = [["a cat", 512, 1, (seed * 7919) % 100_003] for seed in range(60)]
    jobs[5][1:3], jobs[9][1:3], jobs[40][1:] = (1024, 1), (256, 16), (1024, 12, 1)
    assert 40 in list_sizes.largest_in(list(map(record, jobs)), [])


def test_tokens_are_not_taken_for_indices():
    tokens = [[1, 2, 3]] * 19 + [[1, 2, 3, 4]]
    assert list_sizes.largest_in(tokens, [["a " * i for i in range(20, 0, -1)]]) == [19]


def test_a_list_that_each_turn_uses_whole_stays_as_it_is(tmp_path):
    assert peak_of(tmp_path, "while True:\n run(classes)") == (sum(range(6, 26)), [])


def test_a_list_that_may_reach_a_real_file_is_not_written_to(tmp_path):
    source = """
    for text in texts:
        run([text])
        open("kept.txt", "w").write(texts[0])
    """
    fit(tmp_path, PRELUDE + source, "--allow-write", tmp_path / "kept.txt", status=0)
    assert (tmp_path / "kept.txt").read_text() == "a b"
