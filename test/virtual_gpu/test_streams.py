"""`opmem fit` finds the largest batch of an IterableDataset."""

import itertools
import math

import pytest
import torch
from fitting import fit
from opmem._virtual_gpu.trial.data import reading, streams
from support import M
from torch.utils.data import DataLoader, IterableDataset

STREAM = """
    import itertools, opmem, torch
    from torch.utils.data import DataLoader, IterableDataset

    class Texts(IterableDataset):
        lengths = (LENGTH for i in itertools.count())  # It can be read only once.

        def __iter__(self):
            return ({"ids": torch.zeros(length)} for length in self.lengths)

    for step, batch in zip(range(10**6), DataLoader(Texts())):
        length = batch.pop("ids").numel()
        print("step", step, length)
        torch.empty(length << 20, dtype=torch.uint8, device="cuda")
        opmem.step()
"""


def test_a_streams_largest_batch_comes_early_and_the_programs_place_in_it_stays(tmp_path):
    source = STREAM.replace("LENGTH", "900 if i % 50 > 40 else 10 + i % 50")
    answer, text = fit(tmp_path, source, status=0, seconds=0)
    assert (answer["allocated"] // M, answer["phases"]) == (900, ["largest_batch"])
    assert "step 2 900\nstep 3 13\n" in text
    assert "the largest of its stream's first " in text


class Lengths(IterableDataset):
    def __init__(self, length_at):
        self.length_at = length_at

    def __iter__(self):
        return (torch.zeros(self.length_at(i)) for i in itertools.count())


@pytest.mark.parametrize(
    ("length_at", "needed", "ranks", "longest", "is_doubted"),
    [
        (lambda i: min(i % 10 + 1, 4), math.inf, 8, 4, False),
        (lambda i: i % 10 + 1, math.inf, 1, 10, True),
        (lambda i: 50 if i == 250 else i % 10 + 1, 300, 1, 50, False),
        (lambda i: i % 10 + 1, 300, 8, 10, True),
    ],
)
def test_a_stream_is_doubted_unless_it_is_truncated_or_all_of_it_is_read(
    monkeypatch, length_at, needed, ranks, longest, is_doubted
):
    sent, stream = [], Lengths(length_at)
    monkeypatch.setattr(reading, "_SECONDS_IF_UNEVEN", 0.5)
    monkeypatch.setattr(reading, "most_seconds", lambda: 3 if needed == math.inf else math.inf)
    monkeypatch.setattr(streams.results, "send", lambda **fields: sent.extend(fields))
    found = streams.largest_batches(stream, reading.Reader(DataLoader(stream)), needed, ranks)
    assert [batch.numel() for batch in found.batches] == [longest]
    assert ("unmeasured" in sent) == is_doubted


def test_reading_a_stream_leaves_the_programs_place_in_an_open_file(tmp_path):
    class Lines(IterableDataset):
        def __iter__(self):
            return iter(file.readline, b"")

    (tmp_path / "lines").write_text("a\nb\na long one\nc\n")
    with open(tmp_path / "lines", "rb", buffering=0) as file:
        file.readline()
        reader = reading.Reader(DataLoader(Lines()))
        assert streams.largest_batches(Lines(), reader, math.inf, 1).batches == [[b"a long one\n"]]
        assert file.readline() == b"b\n"


def test_a_stream_that_uses_the_card_is_read_in_the_program_as_far_as_its_loop_goes(tmp_path):
    source = """
    import itertools, opmem, torch
    from torch.utils.data import DataLoader, IterableDataset

    class Texts(IterableDataset):
        def __iter__(self):
            lengths = (900 if i == 2500 else 10 + i % 50 for i in itertools.count())
            return (torch.zeros(length).cuda() for length in lengths)

    for step, batch in zip(range(3000), DataLoader(Texts())):
        torch.empty(batch.numel() << 20, dtype=torch.uint8, device="cuda")
        opmem.step()
    """
    answer, text = fit(tmp_path, source, status=0, seconds=0)
    assert (answer["allocated"] // M, answer["phases"]) == (900, ["largest_batch"])
    assert "Error" not in text
