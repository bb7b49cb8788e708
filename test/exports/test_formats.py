"""Each format, read by a reader that is not ours."""

import collections
import csv
import itertools
import json
import pickle
import re

import opmem
import pandas as pd
import pytest
from support import run, run_python
from torch.cuda import _memory_viz


@pytest.fixture(params=["resnet18", "empty", "killed"])
def results(request):
    return request.getfixturevalue(request.param)


def pprof(path, *options):
    return run("pprof", "-nodefraction=0", *options, path).stdout


def pprof_total(path, *options):
    return int(re.search(r"of (\d+)B? total", pprof(path, "-top", *options)).group(1))


def test_pprof_gives_our_totals(results, tmp_path):
    results.export(path := tmp_path / "memory.pb.gz")
    totals, live = results.totals(), results.live()
    assert pprof_total(path, "-unit=B") == totals.peak
    assert pprof_total(path, "-unit=B", "-alloc_space") == totals.allocated
    assert pprof_total(path, "-alloc_objects") == totals.allocations
    assert pprof_total(path, "-unit=B", "-inuse_space") == live.bytes
    assert pprof_total(path, "-inuse_objects") == len(live.blocks)


def test_pprof_has_our_labels_frames_and_scopes(resnet18, tmp_path):
    resnet18.export(path := tmp_path / "memory.pb.gz")
    tags = pprof(path, "-tags", "-unit=B")
    assert re.findall(r"^ ?(\w+): Total", tags, re.M) == [
        "device",
        "module",
        "op",
        "role",
        "shapes",
        "source",
    ]
    leaves = pprof(path, "-top", "-unit=B", "-tagleaf=role")
    for role, size in resnet18.peak().by("role").items():
        assert re.search(rf" {size}(\.0)?B +\(.*\): {role}$", tags, re.M)
        assert re.search(rf"^ *{size}B .* {role}$", leaves, re.M)
    everything = pprof(path, "-top", "-alloc_space")
    assert all(
        name in everything for name in ("_forward_impl", "aten::conv2d", "Optimizer.step#Adam")
    )


def test_json_has_the_table_and_loads_into_pandas(results, tmp_path):
    results.export(path := tmp_path / "memory.json")
    document = json.loads(path.read_text())
    frame = pd.DataFrame(document["rows"])
    assert [(r.key, r.count, r.cpu_memory_usage) for r in results.key_averages()] == [
        (row["key"], row["count"], row["cpu_memory_usage"]) for _, row in frame.iterrows()
    ]
    cpu = document["devices"]["cpu"]
    assert cpu["totals"] == {name: getattr(results.totals(), name) for name in cpu["totals"]}
    peak = results.peak().bytes
    assert (
        sum(holder["bytes"] for holder in cpu["peak"]["holders"])
        == max(cpu["curve"]["bytes"])
        == peak
    )
    assert [sum(point) for point in zip(*cpu["curve"]["roles"].values(), strict=True)] == cpu[
        "curve"
    ]["bytes"]
    assert [warning["message"] for warning in document["warnings"]] == results.warnings


def test_chrome_follows_the_formats_rules_and_reaches_the_peak(results, tmp_path):
    results.export_chrome_trace(path := tmp_path / "trace.json")
    events = collections.defaultdict(list)
    for event in json.loads(path.read_text())["traceEvents"]:
        assert 0 < event["pid"] < 2**32
        events[event["ph"]].append(event)
    assert set(events) <= {"M", "X", "C"}

    levels = [event["args"]["bytes"] for event in events["C"] if event["name"] == "cpu"]
    assert (max(levels), levels[-1]) == (results.peak().bytes, results.live().bytes)
    assert sum(max(b - a, 0) for a, b in itertools.pairwise(levels)) == results.totals().allocated

    scopes = [row for row in results.key_averages() if row.key != "[memory]"]
    assert collections.Counter(event["name"] for event in events["X"]) == {
        r.key: r.count for r in scopes
    }
    assert sum(event["args"].get("self_cpu_memory_usage", 0) for event in events["X"]) == sum(
        row.self_cpu_memory_usage for row in scopes
    )
    open_ends = collections.defaultdict(list)  # Slices on one thread must nest.
    for event in sorted(events["X"], key=lambda event: (event["ts"], -event["dur"])):
        start, ends = round(event["ts"] * 1000), open_ends[event["tid"]]
        end = start + round(event["dur"] * 1000)
        ends[:] = [each for each in ends if each > start]
        assert event["tid"] > 0
        assert all(end <= each for each in ends)
        ends.append(end)


def test_memory_viz_reads_the_snapshot(results, tmp_path):
    results.export(path := tmp_path / "memory.pickle")
    snapshot = pickle.loads(path.read_bytes())
    assert "total_allocated" in _memory_viz.segsum(snapshot)
    assert isinstance(_memory_viz.trace(snapshot), str)
    folded = _memory_viz.memory(snapshot, format_flamegraph=lambda text: text)
    assert sum(int(line.rsplit(" ", 1)[1]) for line in folded.splitlines()) == results.live().bytes

    (events,) = snapshot["device_traces"]
    signs = {"alloc": 1, "free_completed": -1}
    changes = [
        signs[event["action"]] * event["size"] for event in events if event["action"] in signs
    ]
    assert max(itertools.accumulate(changes), default=0) == results.peak().bytes
    assert sum(changes) == results.live().bytes
    assert -sum(change for change in changes if change < 0) == results.totals().freed


def test_csv_lists_the_live_blocks(results, tmp_path):
    results.export(path := tmp_path / "memory.csv")
    frame = pd.read_csv(path)
    assert list(frame) == ["Attribute Name", "Requested Size", "Device", "Actual Size", "Reuse?"]
    assert (frame["Actual Size"].sum(), len(frame)) == (
        results.live().bytes,
        len(results.live().blocks),
    )


def test_csv_prefers_cuda_blocks_unless_a_device_is_chosen(tmp_path):
    with opmem.profile() as prof:
        opmem.report_alloc(1, 10)
        opmem.report_alloc(1, 512, device="cuda:1", requested=20)
    for device, expected in {None: [20, 1, 512], "cpu": [10, -1, 10]}.items():
        prof.export(tmp_path / "blocks.csv", device=device)
        assert pd.read_csv(tmp_path / "blocks.csv").values.tolist() == [
            ["<unk>:unknown", *expected, 0]
        ]


def test_html_shows_the_tables_figures(results, tmp_path, open_page):
    results.export(path := tmp_path / "memory.html")
    page = open_page(path)
    assert page.get_attribute("h1", "title") == f"{results.peak().bytes} bytes"
    assert page.inner_text("h1") == opmem._core.format_bytes(results.peak().bytes)
    assert page.locator("#ops tbody tr").count() == len(results.key_averages())
    assert page.locator(".warning").count() == len(results.warnings)
    assert page.locator("#growth tbody tr").count() == len(results.growth())
    if results.totals().allocated:
        assert (
            f"{opmem._core.format_bytes(results.totals().allocated)} allocated"
            in page.inner_text("#peak")
        )


NAMES = [
    'say "hi", it\'s \\',
    "</script><img src=x onerror=alert(1)><!--",
    "two\nlines",
    "卷积 שלום 🔥",
    "=1+1",
    "__proto__",
]


def test_odd_names_stay_text_in_every_format(tmp_path, open_page):
    code = compile("opmem.report_alloc(99, 1)", "bad\udcff.py", "exec")  # A path that is not UTF-8.
    with opmem.profile(with_stack=True) as prof:
        for number, name in enumerate(NAMES, 1):
            with opmem.record_function(name), opmem.tag(name):
                opmem.report_alloc(number, 100 - number)
        exec(code)
    for name in ("json", "chrome", "snapshot", "csv", "pprof", "html"):
        prof.export(tmp_path / name, name)

    document = json.loads((tmp_path / "json").read_text())
    assert [row["key"] for row in document["rows"]][:-1] == NAMES
    assert document["devices"]["cpu"]["live"]["holders"][-1]["line"] == r"bad\xff.py:1"
    events = json.loads((tmp_path / "chrome").read_text())["traceEvents"]
    assert [event["name"] for event in events if event["ph"] == "X"] == NAMES
    segments = pickle.loads((tmp_path / "snapshot").read_bytes())["segments"]
    assert [segment["blocks"][0]["frames"][0]["name"] for segment in segments][:-1] == NAMES
    with open(tmp_path / "csv", newline="") as file:
        tags = {row["Attribute Name"] for row in csv.DictReader(file)}
    assert tags == {"<unk>:unknown", "'=1+1", *NAMES} - {"=1+1"}
    top = pprof(tmp_path / "pprof", "-tags")
    assert all(name.replace("\n", r"\n") in top for name in NAMES)

    page = open_page((tmp_path / "html").rename(tmp_path / "odd.html"))
    assert page.locator("#ops tbody td:first-child").all_text_contents()[:-1] == NAMES
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("name", ["json", "chrome", "snapshot", "csv", "pprof", "html"])
def test_a_failed_export_leaves_nothing_and_harms_nothing(name, tmp_path):
    (tmp_path / "old").write_text("precious")
    source = """
        import resource, sys, opmem
        with opmem.profile() as prof:
            opmem.report_alloc(1, 8)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
        for path in ("old", "new", "absent/new"):
            try:
                prof.export(path, sys.argv[1])
            except opmem.Error as error:
                print(error)
    """
    assert run_python(source, name, cwd=tmp_path).stdout.splitlines() == [
        "cannot write old: File too large",
        "cannot write new: File too large",
        "cannot write absent/new: No such file or directory",
    ]
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old": "precious"}
