"""Every public name of torch.profiler's objects works here, or says why it does not."""

import copy
import gzip
import inspect
import json
import pickle

import opmem
import pytest
import torch
from support import M
from torch.profiler import _memory_profiler

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

OPTIONS = dict.fromkeys(("record_shapes", "profile_memory", "with_stack"), True)


def work():
    with torch.profiler.record_function("block"):
        x = torch.ones(256, 256)
        for _ in range(3):
            x @ x
        del x


def profiled(profile, **options):
    with profile(**options) as prof:
        work()
    return prof


@pytest.fixture(scope="module")
def ours():
    return profiled(opmem.profile, **OPTIONS)


@pytest.fixture(scope="module")
def theirs():
    return profiled(torch.profiler.profile, **OPTIONS)


def named(items, key="aten::mm"):
    return next(item for item in items if item.key == key)


OBJECTS = {
    "profile": lambda prof: prof,
    "rows": lambda prof: prof.key_averages(),
    "events": lambda prof: prof.events(),
    "row": lambda prof: named(prof.key_averages(group_by_input_shape=True)),
    "event": lambda prof: named(prof.events()),
}
# Times and ids differ from run to run, and torch makes its own objects for the others.
NOT_COMPARABLE = {"id", "thread", "device_resource_id", "time_range", "profiler"}
NOT_COMPARABLE |= {"cpu_parent", "cpu_children"}


@pytest.mark.parametrize("kind", OBJECTS)
def test_each_public_name_has_torchs_value_or_a_reason(kind, ours, theirs):
    mine, model = OBJECTS[kind](ours), OBJECTS[kind](theirs)
    names = [name for name in dir(model) if not name.startswith("_")]
    reasons = {}
    for name in names:
        expected = getattr(model, name)
        try:
            value = getattr(mine, name)
        except NotImplementedError as error:
            reasons[name] = str(error)
            continue
        if callable(expected):
            assert callable(value), name
        elif "cpu_time" in name:
            assert type(value) is type(expected), name
        elif name not in NOT_COMPARABLE:
            assert value == expected, name
    for name, reason in reasons.items():
        assert reason.startswith(f"opmem does not have torch.profiler's {name}: ")
        assert not hasattr(mine, name)
    assert len(reasons) < len(names) / 2
    with pytest.raises(AttributeError, match="no attribute 'misspelt'"):
        _ = mine.misspelt


@pytest.mark.parametrize("kind", ["profile", "rows", "events"])
def test_each_method_takes_torchs_arguments(kind, ours, theirs):
    mine, model = OBJECTS[kind](ours), OBJECTS[kind](theirs)
    for name, method in inspect.getmembers(model, inspect.ismethod):
        if not name.startswith("_"):
            parameters = inspect.signature(method).parameters
            inspect.signature(getattr(mine, name)).bind(**dict.fromkeys(parameters))


def test_events_form_torchs_tree(ours):
    def tree(event):
        assert all(child.cpu_parent is event for child in event.cpu_children)
        return event.name, [tree(child) for child in event.cpu_children]

    block = named(ours.events(), "block")
    assert tree(block) == tree(named(profiled(torch.profiler.profile).events(), "block"))
    assert block.time_range.elapsed_us() == pytest.approx(block.cpu_time_total)
    assert block.cpu_time_str == torch.autograd.profiler_util._format_time(block.cpu_time)


def test_total_average_and_add_sum_as_torch_does():
    def figures(prof):
        total, row = prof.key_averages().total_average(), named(prof.key_averages())
        row += named(prof.events())
        row.add(named(prof.events()))
        return [
            (each.key, each.count, each.cpu_memory_usage, each.self_cpu_memory_usage)
            for each in (total, row)
        ]

    ours = profiled(opmem.profile)
    assert figures(ours) == figures(profiled(torch.profiler.profile, profile_memory=True))
    assert ours.profiler.total_average().count == len(ours.profiler.function_events)
    with pytest.raises(ValueError, match="keys differ"):
        named(ours.key_averages()).add(named(ours.events(), "block"))


def test_events_sum_to_the_profiles_times_without_rounding():
    with opmem.profile() as prof, opmem.record_function("all"):
        for _ in range(100):
            torch.arange(1000).sum()
    summed, recorded = (
        [(row.cpu_time_total, row.self_cpu_time_total) for row in source.key_averages()]
        for source in (prof.events(), prof)
    )
    assert summed == recorded


def test_events_sum_to_the_profiles_rows_also_when_a_scope_is_inside_itself():
    with opmem.profile(record_shapes=True) as prof, opmem.record_function("all"):
        work()
        torch.arange(1000)
    for by_shape in (False, True):
        assert prof.events().key_averages(by_shape).table() == prof.key_averages(by_shape).table()
    assert prof.key_averages(True).key_averages().table() != prof.key_averages(True).table()
    events = prof.events()
    events[:] = [event for event in events if event.name == "aten::mm"][:2]
    assert [(row.key, row.count) for row in events.key_averages()] == [("aten::mm", 2)]


CLONES = [copy.copy, copy.deepcopy]
CLONES += [lambda x, p=p: pickle.loads(pickle.dumps(x, p)) for p in (0, pickle.HIGHEST_PROTOCOL)]


@pytest.mark.parametrize("clone", CLONES)
def test_rows_events_and_their_lists_pickle_and_copy(clone, ours):
    for items in (ours.key_averages(True, 5), ours.events()):
        assert clone(items).table() == items.table()
        item, twin = named(items), clone(named(items))
        for name in dir(item):
            if not name.startswith("_") and name not in ("parent", "cpu_parent", "cpu_children"):
                assert getattr(twin, name) == getattr(item, name), name
    events = clone(ours.events())
    assert named(events).parent is named(events, "aten::matmul")


def test_export_stacks_writes_folded_stacks(ours, tmp_path):
    ours.export_stacks(tmp_path / "stacks")
    lines = [line.split(" ") for line in (tmp_path / "stacks").read_text().splitlines()]
    assert all(stack.count(";") > 1 for stack, _ in lines)
    assert any(stack.endswith("):_work") for stack, _ in lines)
    rows = ours.key_averages(group_by_stack_n=1000)
    assert sum(int(time) for _, time in lines) == sum(int(r.self_cpu_time_total) for r in rows)
    for items in (rows, ours.events()):
        items.export_stacks(tmp_path / "again", "self_cpu_time_total")
        assert (tmp_path / "again").read_text() == (tmp_path / "stacks").read_text()
    with pytest.warns(UserWarning, match="does not time kernels"):
        ours.export_stacks(tmp_path / "kernels", "self_cuda_time_total")
    with pytest.raises(ValueError, match="self_cpu_time_total"):
        ours.export_stacks(tmp_path / "stacks", "flops")
    with pytest.raises(RuntimeError, match="with_stack=True"):
        profiled(opmem.profile).export_stacks(tmp_path / "stacks")
    with pytest.raises(opmem.Error, match="cannot write"):
        ours.export_stacks(tmp_path / "no folder" / "stacks")


def test_the_memory_timeline_has_torchs_columns_and_peak(ours, theirs, tmp_path):
    def timeline(prof, name="timeline.json", **options):
        prof.export_memory_timeline(str(tmp_path / name), **options)
        with (gzip.open if name.endswith(".gz") else open)(tmp_path / name) as file:
            return json.load(file)

    times, sizes = timeline(ours)
    assert times == sorted(times)
    assert len(times) == len(sizes)
    assert max(sizes, key=sum) == max(timeline(theirs, device="cpu")[1], key=sum)
    assert timeline(ours, "timeline.json.gz") == [times, sizes]
    assert timeline(ours, device="cuda:0") == [[], []]

    categories = [each for each in _memory_profiler.Category if each.name != "AUTOGRAD_DETAIL"]
    with opmem.profile() as prof:
        for number, category in enumerate(categories, 1):
            with opmem.tag("block", role=category.name.lower()):
                opmem.report_alloc(number, number * M, device="cuda:1")
    last = timeline(prof)[1][-1]
    for number, category in enumerate(categories, 1):
        assert last[_memory_profiler._CATEGORY_TO_INDEX[category] + 1] == number * M

    ours.export_memory_timeline(tmp_path / "timeline.html")
    assert "<html" in (tmp_path / "timeline.html").read_text()
    with pytest.raises(NotImplementedError, match="raw timeline"):
        ours.export_memory_timeline(tmp_path / "timeline.raw.json.gz")


def test_a_list_of_events_exports_its_own_slices(ours, theirs, tmp_path):
    def products(prof):
        prof.events().export_chrome_trace(str(tmp_path / "list.json"))
        slices = json.loads((tmp_path / "list.json").read_text())
        return [sorted(each) for each in slices if each["name"] == "aten::mm"]

    assert products(ours) == products(theirs) != []
    with pytest.raises(NotImplementedError, match="no timestamps"):
        ours.key_averages().export_chrome_trace(tmp_path / "rows.json")


def test_metadata_and_trace_ids_reach_the_chrome_trace(tmp_path):
    prof = opmem.profile(custom_trace_id_callback=iter("ab").__next__)
    assert prof.get_trace_id() is None
    prof.preset_metadata_json("config", '{"layers": 2}')
    for trace_id in "ab":
        prof.prepare_trace()
        prof.start_trace()
        prof.add_metadata("note", 'a "quoted" \\ word')
        work()
        prof.stop_trace()
        prof.export_chrome_trace(tmp_path / "trace.json.gz")
        trace = json.loads(gzip.decompress((tmp_path / "trace.json.gz").read_bytes()))
        assert trace["trace_id"] == prof.get_trace_id() == trace_id
    assert (trace["config"], trace["note"]) == ({"layers": 2}, 'a "quoted" \\ word')
    assert "aten::mm" in {event["name"] for event in trace["traceEvents"]}


def test_a_pause_warns_and_the_recording_goes_on():
    with opmem.profile() as prof:
        with pytest.warns(UserWarning, match="goes on recording"):
            prof.toggle_collection_dynamic(False, [torch.profiler.ProfilerActivity.CPU])
        work()
    assert named(prof.key_averages()).count == 3
