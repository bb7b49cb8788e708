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
    ],
)
def test_a_stream_is_doubted_unless_it_is_truncated_or_all_of_it_is_read(
    monkeypatch, length_at, needed, ranks, longest, is_doubted
):
    sent, stream = [], Lengths(length_at)
    monkeypatch.setattr(reading, "_SECONDS_IF_UNEVEN", 0.5)
    monkeypatch.setattr(reading.request, "patience", 1.5 if needed == math.inf else math.inf)
    monkeypatch.setattr(streams.results, "send", lambda **fields: sent.extend(fields))
    found = streams.largest_batches(stream, reading.Reader(DataLoader(stream)), needed, ranks)
    assert [batch.numel() for batch in found.batches] == [longest]
    assert ("unmeasured" in sent) == is_doubted


class File(IterableDataset):
    def __init__(self, path):
        self.path = path

    def __iter__(self):
        with open(self.path, "rb", buffering=64) as file:
            yield from (torch.zeros(len(line)) for line in file)


@pytest.fixture
def sent(monkeypatch):
    """What is reported, where the first look takes no time."""
    fields = {}
    monkeypatch.setattr(reading, "_SECONDS", 0)
    monkeypatch.setattr(reading, "_SECONDS_IF_UNEVEN", 0)
    monkeypatch.setattr(streams.results, "send", lambda **more: fields.update(more))
    return fields


@pytest.mark.parametrize("lines", ["a\n", "ab\n" * 9 + "\n"], ids=["alike", "piled up"])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_stream_whose_file_soon_ends_is_read_to_its_late_long_row(
    monkeypatch, tmp_path, sent, lines, workers
):
    monkeypatch.setattr(reading.request, "patience", 10**5)
    (tmp_path / "rows").write_text(lines * (3000 // len(lines)) + "a" * 99 + "\n" + lines)
    stream = File(tmp_path / "rows")
    reader = reading.Reader(DataLoader(stream, num_workers=workers))
    found = streams.largest_batches(stream, reader, math.inf, 1)
    assert ([batch.numel() for batch in found.batches], found.is_all) == ([100], True)
    assert not sent.keys() & {"unmeasured", "taken_as_alike"}


def test_a_long_stream_of_one_size_is_left_unread_and_says_so(monkeypatch, tmp_path, sent):
    monkeypatch.setattr(reading.request, "patience", 120)
    (tmp_path / "rows").write_text("a\n" * 10**7)
    stream = File(tmp_path / "rows")
    found = streams.largest_batches(stream, reading.Reader(DataLoader(stream)), math.inf, 1)
    assert sent["taken_as_alike"]["measured"] == found.count < 10**4


def test_the_other_ranks_shares_of_accelerates_stream_are_read_too(monkeypatch, sent):
    from accelerate.data_loader import IterableDatasetShard

    monkeypatch.setattr(reading.request, "patience", 10**5)
    stream = IterableDatasetShard(
        Lengths(lambda i: 50 if i == 251 else i % 10 + 1), num_processes=8
    )
    found = streams.largest_batches(stream, reading.Reader(DataLoader(stream)), 40, 8)
    assert ([batch.numel() for batch in found.batches], "unmeasured" in sent) == ([50], False)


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
