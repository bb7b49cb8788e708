"""PyTorch's memory snapshots, as it dumps them on the virtual GPU."""

import gzip
import pickle
import pickletools
import re

import opmem
import pytest
from support import OPMEM, M, kinds_of, run

GPU = "cuda:0"


def figures(results, device=GPU):
    totals = results.totals(device)
    return {
        "peak": totals.peak,
        "reserved": totals.peak_reserved,
        "live": results.live(device).bytes,
    }


def resaved(path, folder, edit):
    snapshot = pickle.loads(path.read_bytes())
    (folder / "edited").write_bytes(pickle.dumps(edit(snapshot) or snapshot))
    return opmem.load(folder / "edited")


@pytest.mark.parametrize(
    "name",
    [
        "training",
        "random",
        "older",
        "streams",
        "failure",
        "no_requests",
        "no_completions",
        "divisions",
        "max_split",
        "expandable",
    ],
)
def test_figures_equal_pytorchs_own_counters(dumps, name):
    results = opmem.load(dumps[name])
    assert {device: figures(results, device) for device in dumps.counters[name]} == (
        dumps.counters[name]
    )
    assert kinds_of(results) == ["not_in_file"]


def test_training_has_lines_ops_phases_steps_and_growth(dumps):
    results = opmem.load(dumps["training"])
    peak = results.peak(GPU)
    assert "in step 8, backward, AddmmBackward0" in str(peak)
    assert list(peak.phases) == ["setup", "forward", "backward", "optimizer"]
    assert peak.by("line")[dumps.line("# leak")] == peak.by("op")["aten::mul"]
    assert peak.by("op")["aten::relu"] == 2048 * 900 * 4
    assert {"aten::to", "aten::sum"} <= {row.key for row in results.key_averages()}
    assert all(line.endswith("]") or "dumping.py" in line for line in peak.by("line"))
    assert results.peak(GPU, scope="my forward").bytes == peak.phases["forward"]
    (site,) = results.growth(GPU)
    assert (site.line, site.bytes_per_step) == (dumps.line("# leak"), 2048 * 300 * 4)


def test_times_are_the_files_own(dumps):
    snapshot = pickle.loads(dumps["training"].read_bytes())
    start = snapshot["device_traces"][0][0]["time_us"]
    marks = [a["time_us"] - start for a in snapshot["external_annotations"] if "my" in a["name"]]
    calls = [e for e in opmem.load(dumps["training"]).events() if e.name == "my forward"]
    assert [time for e in calls for time in (e.time_range.start, e.time_range.end)] == marks


def test_python_stacks_alone_give_steps_and_no_phases(dumps):
    results = opmem.load(dumps["late"])
    assert figures(results) == dumps.counters["late"][GPU]
    assert "in step 8" in str(results.peak(GPU))
    assert "forward" not in str(results.peak(GPU)).splitlines()[0]
    assert 'ops and phases, which need stacks="all"' in results.warnings[-1]


def test_blocks_before_the_ring_count_and_keep_their_lines(dumps):
    results = opmem.load(dumps["ring"])
    peak = results.peak(GPU)
    assert (peak.bytes, peak.preexisting_bytes) == (41 * M, 40 * M)
    assert peak.by("line") == {dumps.line("# block"): 41 * M}
    assert "earlier_events_missing" in kinds_of(results)


def test_older_blocks_that_are_freed_count_from_the_start(dumps):
    results = opmem.load(dumps["falling"])
    for device, counters in dumps.counters["falling"].items():
        assert figures(results, device) == counters
        assert results.peak(device).preexisting_bytes == counters["peak"]
    assert "older_sizes_unknown" in kinds_of(results)
    assert "[preexisting]" in results.summary()


def test_older_blocks_of_unknown_size_leave_only_a_close_limit_in_doubt(dumps, tmp_path):
    def forget_the_earlier_recording(snapshot):
        for segment in snapshot["segments"]:
            segment["frames"] = []

    results = resaved(dumps["falling"], tmp_path, forget_the_earlier_recording)
    peak = max(results.totals(device).peak for device in results.devices())
    run(OPMEM, "check", tmp_path / "edited", "--max-peak", peak + 60 * M)
    result = run(OPMEM, "check", tmp_path / "edited", "--max-peak", peak, status=2)
    assert "older_sizes_unknown" in result.stderr


def test_one_forward_pass_is_no_growth(dumps):
    assert opmem.load(dumps["forward"]).growth(GPU) == []
    assert "growing" not in run(OPMEM, "report", dumps["forward"]).stdout
    assert "no steps" in run(OPMEM, "check", dumps["forward"], "--max-growth", 0, status=2).stderr


def test_pinned_memory_equals_pytorchs_own_counters(dumps):
    if "pinned" not in dumps.counters:
        return  # This PyTorch's snapshots have none.
    results, theirs = opmem.load(dumps["pinned"]), dumps.counters["pinned"]["cpu"]
    assert figures(results, "cpu") == {
        "peak": theirs["active_bytes.peak"],
        "reserved": theirs["allocated_bytes.peak"],
        "live": theirs["active_bytes.current"],
    }
    assert results.peak("cpu").by("line") == {
        dumps.line("# pin"): 40 * M + 128,
        "[preexisting]": 6 * M,
    }
    assert results.live("cpu").reconciliation.reserved == theirs["allocated_bytes.current"]
    assert figures(results) == dumps.counters["pinned"][GPU]
    assert kinds_of(results) == ["not_in_file"]
    assert "the CPU's memory that is not pinned" in results.warnings[0]
    limit = dumps.counters["pinned"][GPU]["peak"]
    assert "cpu peak" in run(OPMEM, "check", dumps["pinned"], "--max-peak", limit, status=1).stdout


def with_frames(folder, stacks):
    """A snapshot with a block of 1 MiB for each list of (file, function, line)."""
    keys = ("filename", "name", "line")
    entries = [
        {"action": "alloc", "addr": (index + 1) * M, "size": M}
        | {"frames": [dict(zip(keys, frame, strict=True)) for frame in stack]}
        for index, stack in enumerate(stacks)
    ]
    (folder / "made").write_bytes(pickle.dumps({"device_traces": [entries]}))
    return opmem.load(folder / "made")


def test_frames_that_name_no_source_line_give_none(tmp_path):
    start = [
        ("thread48.o", "execute_native_thread_routine", 0),
        ("./nptl/pthread_create.c", "start_thread", 442),
        ("../sysdeps/unix/sysv/linux/x86_64/clone3.S", "clone3", 81),
    ]
    stacks = [start, [("server", "main", 0), *start], [("infer.cpp", "serve()", 12), *start]]
    assert with_frames(tmp_path, stacks).peak(GPU).by("line") == {
        "[unknown]": 2 * M,
        "infer.cpp:12": M,
    }


def test_windows_paths_are_shortened_and_told_from_libraries(tmp_path):
    stack = [
        (r"C:\Python311\Lib\site-packages\torch\nn\functional.py", "relu", 9),
        (r"C:\Python311\Lib\contextlib.py", "inner", 81),
        (r"C:\Users\me\train.py", "main", 7),
    ]
    results = with_frames(tmp_path, [stack])
    assert results.peak(GPU).by("line") == {"C:/Users/me/train.py:7": M}
    assert "(train.py:7)" in results.summary()


def test_many_small_groups_are_shown_by_what_they_share(tmp_path):
    def stack(op, line):
        return [("", f"at::_ops::{op}::call(at::Tensor const&)", 0), ("job.py", "main", line)]

    # Three ops share 120 lines, and then 60 ops share two lines.
    by_op = with_frames(tmp_path, [stack(("add", "cat", "mul")[i % 3], i + 1) for i in range(120)])
    by_line = with_frames(tmp_path, [stack(f"op{i}", 1 + i % 2) for i in range(120)])
    for results, names in [
        (by_op, {"aten::add", "aten::cat", "aten::mul"}),
        (by_line, {"job.py:1", "job.py:2"}),
    ]:
        for text in (results.summary(), str(results.peak(GPU))):
            rows = [row.split() for row in text.splitlines() if f"{120 // len(names)}.0  " in row]
            for name in names:
                assert any(name.removeprefix("aten::") in row for row in rows), text


def test_small_groups_with_one_op_are_shown_by_file(tmp_path):
    op = ("", "at::_ops::ones::call(at::Tensor const&)", 0)
    results = with_frames(tmp_path, [[op, (f"part{i % 3}.py", "f", i + 1)] for i in range(120)])
    assert re.findall(r"40.0 .* ones +(part\d.py)\n", results.summary()) == [
        f"part{i}.py" for i in range(3)
    ]


def test_a_failure_is_explained(dumps):
    (failure,) = opmem.load(dumps["failure"]).out_of_memory()
    assert (failure.requested, failure.held, failure.fragmentation) == (3 << 30, 6 << 30, True)
    assert failure.line == dumps.line("# block")


def test_private_pools_and_the_users_labels_are_shown(dumps):
    live = opmem.load(dumps["streams"]).live(GPU)
    assert "free in graphs' and private pools 60.0" in str(live)
    assert live.by("tag") == {"side": 5 * M, "mine": 30 * M}


@pytest.mark.parametrize(
    "save",
    [
        lambda data: pickle.dumps(data, 2),
        lambda data: pickle.dumps(data, 3),
        lambda data: pickle.dumps(data, 5),
        lambda data: pickletools.optimize(pickle.dumps(data)),
        lambda data: gzip.compress(pickle.dumps(data)),
        lambda data: pickle.dumps(dict(reversed(data.items()))),
        lambda data: pickle.dumps({"mine": [{"state": 1.5, "action": {b"", 1 << 99}}], **data}),
    ],
)
def test_a_snapshot_that_was_saved_again_reads_the_same(dumps, tmp_path, save):
    (tmp_path / "any name").write_bytes(save(pickle.loads(dumps["training"].read_bytes())))
    run(OPMEM, "export", tmp_path / "any name", "-o", tmp_path / "again.json")
    opmem.load(dumps["training"]).export(tmp_path / "first.json")
    assert (tmp_path / "again.json").read_text() == (tmp_path / "first.json").read_text()


def test_the_form_of_older_releases(dumps, tmp_path):
    def age(snapshot):
        for entry in snapshot["device_traces"][0]:
            for key in ("time_us", "pool_id", "user_metadata", "compile_context"):
                del entry[key]
        for block in (block for segment in snapshot["segments"] for block in segment["blocks"]):
            past = [block.pop(key) for key in ("address", "frames", "requested_size")]
            block["history"] = [dict(zip(("addr", "frames", "real_size"), past, strict=True))]
        return {key: snapshot[key] for key in ("segments", "device_traces")}

    results = resaved(dumps["training"], tmp_path, age)
    assert figures(results) == dumps.counters["training"][GPU]
    assert [site.line for site in results.growth(GPU)] == [dumps.line("# leak")]
    assert results.warnings[-1].endswith("; times")

    results = resaved(dumps["training"], tmp_path, lambda snapshot: age(snapshot)["segments"])
    assert results.live(GPU).by("line") == {dumps.line("# leak"): 8 * 2048 * 300 * 4}


def test_events_without_their_segments_prove_no_limit(dumps, tmp_path):
    def strip(snapshot):
        events = snapshot["device_traces"][0]
        return {"device_traces": [[e for e in events if "segment" not in e["action"]]]}

    assert "incomplete_history" in kinds_of(resaved(dumps["training"], tmp_path, strip))


def test_our_own_export_comes_back(dumps, tmp_path):
    first = opmem.load(dumps["training"])
    first.export(tmp_path / "gpu.pickle")
    again = opmem.load(tmp_path / "gpu.pickle")
    assert figures(again) == figures(first)
    assert again.peak(GPU).by("line") == first.peak(GPU).by("line")

    with opmem.profile() as prof:
        opmem.report_alloc(4096, 100)
    prof.export(tmp_path / "cpu.pickle")
    assert opmem.load(tmp_path / "cpu.pickle").peak("cpu").bytes == 100


@pytest.mark.parametrize(
    ("name", "flags", "status", "words"),
    [
        ("training", ["--max-peak", "1G"], 0, "ok   training.pickle: cuda:0 peak"),
        ("training", ["--max-peak", "1M"], 1, "FAIL training.pickle: cuda:0 peak"),
        ("training", ["--max-rss", "1T"], 2, "does not know its peak RSS"),
        ("ring", ["--max-peak", "100M"], 2, "earlier_events_missing"),
        ("ring", ["--max-peak", "1M"], 1, "FAIL"),
        ("no_events", ["--max-peak", "1G"], 2, "has no events"),
        ("no_frees", ["--max-peak", "1T"], 2, "incomplete_history"),
        ("failure", ["--max-peak", "1T"], 2, "ran out of memory"),
    ],
)
def test_check_passes_only_on_what_the_file_shows(dumps, name, flags, status, words):
    result = run(OPMEM, "check", dumps[name], *flags, status=status)
    assert words in result.stdout + result.stderr
    assert "cpu peak" not in result.stdout


def test_a_baseline_and_a_diff_leave_out_the_cpu_that_a_snapshot_lacks(dumps):
    snapshot, trace = dumps["training"], dumps["profiled"]
    run(OPMEM, "check", snapshot, "--baseline", snapshot)
    result = run(OPMEM, "check", snapshot, "--baseline", trace, status=2)
    assert "lacks the baseline's memory on the CPU" in result.stderr
    result = run(OPMEM, "check", trace, "--baseline", snapshot, "--tolerance", "1G", status=2)
    assert "sets no limit for the CPU" in result.stderr
    changes = run(OPMEM, "diff", snapshot, trace).stdout
    assert "cuda:0 peak" in changes
    assert "cpu peak" not in changes


@pytest.mark.parametrize("ending", ["html", "pb.gz", "trace.json"])
def test_exports_name_the_ops(dumps, tmp_path, ending):
    run(OPMEM, "export", dumps["training"], "-o", output := tmp_path / f"out.{ending}")
    content = gzip.decompress(output.read_bytes()) if "gz" in ending else output.read_bytes()
    assert b"aten::mul" in content


def test_a_folder_without_traces_of_ours_gives_its_dumps(dumps, tmp_path):
    (tmp_path / "rank0.pickle").write_bytes(dumps["random"].read_bytes())
    (tmp_path / "rank1.pt.trace.json.gz").write_bytes(gzip.compress(dumps["plain"].read_bytes()))
    (tmp_path / "config.json").write_text("{}")
    table = run(OPMEM, "report", tmp_path, env={"COLUMNS": 80}).stdout.splitlines()[:3]
    assert table[0].split()[:3] == ["rank", "cpu", "peak"]
    assert {row.split()[-1]: row.split()[1] for row in table[1:]} == {
        "rank0.pickle": "unknown",
        "rank1.pt.trace.json.gz": "4.00",
    }
