"""`opmem fit` finds the largest batch of a loop that has no DataLoader."""

import pytest
from fitting import fit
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
