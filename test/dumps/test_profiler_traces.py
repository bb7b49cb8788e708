"""torch.profiler's traces, as it exports them on the virtual GPU."""

import codecs
import ctypes
import gzip
import json
import random

import opmem
import pytest
from support import OPMEM, M, kinds_of, rows_of, run

GPU = "cuda:0"


def edited(path, folder, edit):
    trace = json.loads(path.read_text())
    for event in trace["traceEvents"]:
        edit(event)
    (folder / "edited").write_text(json.dumps(trace))
    return opmem.load(folder / "edited")


@pytest.mark.parametrize("name", ["profiled", "plain"])
def test_figures_equal_pytorchs_own_counters(dumps, name):
    results = opmem.load(dumps[name])
    for device, counters in dumps.counters[name].items():
        assert results.totals(device).peak == counters["peak"]
        assert results.totals(device).peak_reserved == counters["reserved"]
        assert results.live(device).bytes == counters["live"]
    assert kinds_of(results) == ["not_in_file"]


def test_rows_equal_torch_profilers(dumps):
    ours = rows_of(opmem.load(dumps["profiled"]))
    theirs = json.loads((dumps.folder / "rows").read_text())
    for key in ("aten::mul", "aten::linear", "aten::relu", "AddmmBackward0", "my forward"):
        assert [ours[key].count, ours[key].device_memory_usage] == theirs[key][:2]
        assert ours[key].cpu_time_total == pytest.approx(theirs[key][2], abs=0.1)


def test_it_has_phases_steps_shapes_functions_and_modules(dumps):
    results = opmem.load(dumps["profiled"])
    peak = results.peak(GPU)
    assert "in step 8, backward, AddmmBackward0" in str(peak)
    (site,) = results.growth(GPU)
    assert (site.op, site.bytes_per_step) == ("aten::mul", 2048 * 300 * 4)
    assert dumps.line("def train(").endswith(site.line)
    # Backward's blocks have the module of their forward op.
    gradients = [block for block in peak.blocks if block.op.endswith("AddmmBackward0")]
    assert {block.module for block in gradients} == {"Sequential_0.Linear_1"}
    rows = results.key_averages(group_by_input_shape=True)
    assert [row.input_shapes for row in rows if row.key == "aten::relu"] == [[[2048, 900]]]


def test_older_blocks_count_and_the_cpus_are_there(dumps):
    results = opmem.load(dumps["plain"])
    assert results.peak(GPU).preexisting_bytes == dumps.counters["plain"][GPU]["peak"]
    assert results.peak("cpu").by("op") == {"aten::ones": 4 * M}
    assert "with_stack=True" in results.warnings[0]


def test_a_thread_that_the_profiler_missed_makes_check_unknown(dumps):
    run(OPMEM, "check", dumps["plain"], "--max-peak", "1G")
    result = run(OPMEM, "check", dumps["unfollowed"], "--max-peak", "1G", status=2)
    assert "incomplete_history" in result.stderr


def test_a_failure_is_explained(dumps):
    (failure,) = opmem.load(dumps["traced_failure"]).out_of_memory()
    assert (failure.requested, failure.op) == (100 << 30, "aten::empty")


def test_the_form_with_no_addresses_pairs_frees_by_size(dumps, tmp_path):
    def age(event):
        for key in ("Addr", "Total Allocated", "Total Reserved"):
            event.get("args", {}).pop(key, None)
        if event.get("cat") in ("cpu_op", "user_annotation"):
            event.update(cat="Operator", tid=str(event["tid"]))

    results = edited(dumps["plain"], tmp_path, age)
    assert results.peak("cuda:1").by("op") == {"aten::empty": 3 * M}
    assert results.peak(GPU).bytes == opmem.load(dumps["plain"]).totals(GPU).freed
    assert "no_addresses" in kinds_of(results)


def zstd(data):
    library, room = ctypes.CDLL("libzstd.so.1"), ctypes.create_string_buffer(len(data) + 1000)
    sizes = [ctypes.c_size_t(len(each)) for each in (room, data)]
    return room[: library.ZSTD_compress(room, sizes[0], data, sizes[1], 3)]


def test_zstd_is_read_in_a_folder_and_refused_if_cut(dumps, tmp_path):
    data = dumps["profiled"].read_bytes()
    path = tmp_path / "rank0.pt.trace.json.zst"
    path.write_bytes(zstd(data[:999]) + zstd(data[999:]))
    assert opmem.load(path).summary() == opmem.load(dumps["profiled"]).summary()
    assert "cuda:0 peak" in run(OPMEM, "report", tmp_path).stdout
    path.write_bytes(zstd(data)[:-9])
    with pytest.raises(opmem.Error, match="zstd data is damaged or cut short"):
        opmem.load(path)


@pytest.mark.parametrize(
    ("written", "name"),
    [
        (rb"C:\users\new\x", r"C:\users\new\x"),
        (rb"torch\nn\functional.py(9): relu", r"torch\nn\functional.py(9): relu"),
        (b"ends in \\", "ends in \\"),
        (b"a\x01\tb\n\xff", "a\x01\tb\n\\xff"),
        (b'say "hi" twice', 'say "hi" twice'),
        (rb"valid \\ \"a\", \n \u00e9", 'valid \\ "a", \n é'),
    ],
)
def test_what_older_releases_left_unescaped_is_read(dumps, tmp_path, written, name):
    data = json.dumps(json.loads(dumps["profiled"].read_text())).encode()
    data = data.replace(b"my forward", written)
    data = data.replace(
        b'"args": {', b'"args": {"a": inf, "b": -inf, "c": -nan, "d": 1e-3, "e": [NaN], '
    ).replace(b", }", b"}")
    (tmp_path / "old.json").write_bytes(data)
    clean, old = opmem.load(dumps["profiled"]), opmem.load(tmp_path / "old.json")
    assert str(old.peak(GPU)) == str(clean.peak(GPU))
    assert (
        rows_of(old)[name].device_memory_usage == rows_of(clean)["my forward"].device_memory_usage
    )


def shuffled(text):
    trace = json.loads(text)
    random.Random(1).shuffle(trace["traceEvents"])
    return json.dumps(trace, sort_keys=True, separators=(",", ":")).encode()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: json.dumps(json.loads(text), indent="\t").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
        lambda text: gzip.compress(codecs.BOM_UTF8 + text.encode()),
        lambda text: json.dumps(json.loads(text)["traceEvents"]).encode(),
        shuffled,
    ],
)
def test_a_trace_that_was_saved_again_reads_the_same(dumps, tmp_path, save):
    (tmp_path / "any name").write_bytes(save(dumps["plain"].read_text()))
    first, again = opmem.load(dumps["plain"]), opmem.load(tmp_path / "any name")
    assert again.key_averages().table() == first.key_averages().table()
    assert str(again.peak(GPU)) == str(first.peak(GPU))


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda event: event.update(name="other"), "no memory events.*profile_memory=True"),
        (lambda event: event.get("args", {}).pop("Bytes", 0), "no valid 'Bytes'"),
        (lambda event: event.update(pid=event.get("args", {}).get("Bytes")), "several processes"),
    ],
)
def test_a_trace_that_does_not_serve_is_refused_with_the_cause(dumps, tmp_path, edit, cause):
    with pytest.raises(opmem.Error, match=cause):
        edited(dumps["plain"], tmp_path, edit)
