"""`opmem fit` finds a job's largest batch by reading its samples."""

import json
import sys

import pytest
import torch
from fitting import fit
from opmem._virtual_gpu.trial.data import largest_batch, reading
from opmem._virtual_gpu.trial.data import samples as measuring
from support import OPMEM, M, run
from torch.utils.data import DataLoader, DistributedSampler, SubsetRandomSampler

# Each sample takes as many MiB on the card as it is long.
CLIPS = """
    import os, time, opmem, torch
    from torch.utils.data import DataLoader, get_worker_info

    class Clips:
        def __len__(self):
            return {count}

        def __getitem__(self, index):
            time.sleep({seconds})
            os.write(self.log, b".")
            return torch.zeros({longest} if index == 1234 else 10 + index % 3)

    def open_files(worker):
        get_worker_info().dataset.log = os.open("{log}", os.O_WRONLY | os.O_APPEND)

    weight = torch.ones(8, device="cuda", requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    for batch in DataLoader(Clips(), shuffle=True, num_workers=2, worker_init_fn=open_files):
        torch.empty(batch.numel() << 20, dtype=torch.uint8, device="cuda")
        weight.sum().backward()
        optimizer.step()
"""


def largest_of(samples, **options):
    loader = DataLoader(samples, **{"collate_fn": list, **options})
    iterator, reader = iter(loader), reading.Reader(loader)
    batches = largest_batch.find(iterator, [iterator._next_index()], reader).batches
    assert len(list(iterator._sampler_iter)) == len(iterator) - 1
    return [sorted(batch) for batch in batches]


def test_the_largest_batch_is_one_that_the_sampler_could_give():
    lengths = {0: 50, 17: 90, 40: 70}
    samples = [{"ids": [1] * lengths.get(i, 5), "label": i} for i in range(64)]
    assert largest_of(samples, batch_size=2, sampler=range(63, -1, -1)) == [[16, 17]]
    assert largest_of(samples, batch_size=2, sampler=[17, 1, 0, 40, 2, 3]) == [[17, 40]]
    assert largest_of(samples, batch_size=2) == [[16, 17]]
    assert largest_of(samples, batch_size=1, sampler=SubsetRandomSampler(range(20, 60))) == [[40]]
    assert largest_of(samples, batch_sampler=[[17], [0, 1, 2], [3, 4]]) == [[0, 1, 2], [17]]
    assert largest_of(samples[1:17], batch_size=2, shuffle=True) == []


def test_the_largest_batch_has_the_longest_of_each_field_and_of_other_ranks(monkeypatch):
    images = [(torch.empty(3, 8, 8), "a")] * 40
    images[3], images[5] = (torch.empty(3, 8, 30), "a"), (torch.empty(3, 20, 8), "a")
    images[7] = (torch.empty(3, 8, 8), "abc")
    monkeypatch.setattr(torch.utils.data.dataloader, "_get_distributed_settings", lambda: (2, 0))
    evens = DistributedSampler(images, 2, 0, shuffle=False)
    assert largest_of(images, batch_size=3, sampler=evens) == [[3, 5, 7]]


def test_arrow_gives_its_longest_rows_unread(monkeypatch):
    import datasets

    rows = datasets.Dataset.from_dict({"ids": [[1] * (99 if i == 700 else 3) for i in range(999)]})
    rows = rows.select(range(998, 0, -2))
    real, read = type(rows).__getitem__, []
    monkeypatch.setattr(type(rows), "__getitem__", lambda r, i: read.append(i) or real(r, i))
    assert largest_of(rows, batch_size=1, shuffle=True) == [[149]]
    assert not read


def test_a_count_that_a_collator_may_expand_makes_a_sample_large():
    import datasets

    rows = [{"ids": [1, 2], "label": i, "n_images": 9 if i == 7 else 1} for i in range(20)]
    assert largest_of(rows, batch_size=1, shuffle=True) == [[7]]
    assert largest_of(datasets.Dataset.from_list(rows), batch_size=1, shuffle=True) == [[7]]


def test_a_long_sequence_of_batches_may_have_its_largest_beyond_those_read_ahead(monkeypatch):
    monkeypatch.setattr(largest_batch, "_MOST_INDICES", 10)
    samples = [[0] * (9 if i == 70 else 1) for i in range(100)]
    assert largest_of(samples, batch_size=1) == [[70]]


def test_a_first_look_at_sorted_samples_sees_the_whole_range():
    for count in (1, 2, 21, 1000, 1024):
        assert sorted(measuring.spread(range(count))) == list(range(count))
    first = list(measuring.spread(range(1000)))[:20]
    assert (first[0], {index // 200 for index in first}) == (999, {0, 1, 2, 3, 4})


@pytest.mark.parametrize(("text", "is_uneven"), [("cats/{}.jpg", False), ("{} cats", True)])
def test_a_path_does_not_make_samples_differ(text, is_uneven):
    samples = [(torch.empty(3), text.format(i)) for i in range(20)]
    table = measuring.measure(samples, range(20), reading.Reader(DataLoader(samples)))
    assert table.is_uneven == is_uneven


def test_sizes_are_reused_only_for_the_same_samples(monkeypatch, tmp_path):
    monkeypatch.setattr(reading.request, "shared_folder", str(tmp_path))
    short, long = ([[0] * min(i, limit) for i in range(50)] for limit in (20, 40))
    reader = reading.Reader(DataLoader(short))
    reading.remember("list-50", measuring.measure(short, range(50), reader))
    assert measuring._recall(short, reader).sizes_at(49) == {("list",): 20}
    assert measuring.measure(long, range(50), reader).sizes_at(49) == {("list",): 40}


def test_one_long_sample_among_many_slow_ones_is_found_and_they_are_read_once(tmp_path):
    log = tmp_path / "reads"
    log.touch()
    source = CLIPS.format(count=4000, seconds=0.006, longest=90_000, log=log)
    answer, _ = fit(tmp_path, source, "--allow-write", log, status=1)
    assert answer["out_of_memory"]["phase"] == "largest_batch"
    assert answer["allocated"] // M == 90_000
    assert 4000 < log.stat().st_size < 6000


def test_uneven_samples_that_take_too_long_to_read_give_no_verdict_and_no_plan(tmp_path):
    source = CLIPS.format(count=10**6, seconds=0.01, longest=12, log="/dev/null")
    answer, text = fit(tmp_path, source, status=2)
    assert " of 1000000 were read, so a far larger batch may come. --all-sam" in answer["cause"]
    assert answer["allocated"] // M == 12
    assert "the largest batch from " in text
    options = ["--gpu=t4", "--memory=8MiB", "--margin=1MiB", "--seconds=0.3", "--json"]
    tuned = run(OPMEM, "tune", *options, "--", sys.executable, "train.py", status=2, cwd=tmp_path)
    assert "--all-samples" in json.loads(tuned.stdout)["cause"]


SHARED_EVALUATION = """
    import torch
    from torch.utils.data import DataLoader, DistributedSampler

    torch.distributed.init_process_group("nccl")
    for count, size, workers, longest in [(400, 4, 0, 9), (70, 4, 2, 50), (6, 4, 0, 150)]:
        samples = [torch.ones(longest if i == 3 else 1 + i % 5) for i in range(count)]
        sampler = DistributedSampler(samples, shuffle=False)
        sizes = []
        loader = DataLoader(samples, size, sampler=sampler, collate_fn=list, num_workers=workers)
        for batch in loader:
            torch.empty(max(map(len, batch)) << 20, dtype=torch.uint8, device="cuda")
            sizes += map(len, batch)
        assert (len(sizes), sizes.count(longest)) == (count // 2, 1)
    assert [len(each) for each in DataLoader(samples, None)] == list(map(len, samples))
"""


def test_an_evaluation_has_the_longest_sample_of_another_rank_and_as_many_outputs(tmp_path):
    answer, _ = fit(tmp_path, SHARED_EVALUATION, "--ranks", 2, status=0, seconds=60)
    assert answer["allocated"] == 150 * M


def test_all_samples_reads_on_where_the_first_ones_are_alike(monkeypatch):
    monkeypatch.setattr(reading, "_SECONDS", 0)
    monkeypatch.setattr(reading, "_SECONDS_IF_UNEVEN", -1)
    samples = [[0] * (9 if i == 70 else 1) for i in range(100)]
    assert largest_of(samples, batch_size=1, shuffle=True) == []
    monkeypatch.setattr(reading.request, "measures_all", True)
    assert largest_of(samples, batch_size=1, shuffle=True) == [[70]]


def test_samples_that_are_alike_are_read_on_where_the_collator_may_pad(monkeypatch):
    monkeypatch.setattr(reading, "_SECONDS", 0)
    monkeypatch.setattr(reading, "_SECONDS_IF_UNEVEN", -1)
    monkeypatch.setattr(reading.request, "patience", 120)
    samples = [[0] * (9 if i == 70 else 1) for i in range(100)]
    assert largest_of(samples, batch_size=2) == [[70, 71]]


def test_the_verdict_counts_the_samples_that_were_taken_to_be_alike(tmp_path):
    source = CLIPS.format(count=10**6, seconds=0.01, longest=10, log="/dev/null")
    _, text = fit(tmp_path, source.replace(" + index % 3", ""), status=0)
    assert " of 1000000 samples, as the others are all of one size. --all-samples" in text


def test_what_a_collator_loads_makes_a_sample_large():
    import datasets

    def load(rows):
        return torch.zeros(len(rows), 90 if rows[0]["path"] == "clips/7.wav" else 5)

    rows = [{"path": f"clips/{i}.wav", "text": "two words"} for i in range(20)]
    for dataset in (rows, datasets.Dataset.from_list(rows)):
        assert largest_of(dataset, batch_size=1, shuffle=True, collate_fn=load) == [[7]]


class OpenedAtFirstUse:
    is_open = False

    def __len__(self):
        return 300

    def __getitem__(self, index):
        self.is_open = True
        if index == 299:
            raise OSError("a broken file")
        return [0] * (9 if index == 70 else 1)


@pytest.mark.parametrize("workers", [0, 1])
def test_only_workers_read_if_there_are_any_and_a_broken_sample_hides_no_other(workers):
    dataset = OpenedAtFirstUse()
    reader = reading.Reader(DataLoader(dataset, num_workers=workers))
    table = measuring.measure(dataset, range(300), reader)
    assert (len(table.indices), table.sizes_at(70)) == (299, {("list",): 9})
    assert dataset.is_open == (workers == 0)
