"""The Python interface, with no framework."""

import ast
import asyncio
import json
import sys
import threading
from pathlib import Path

import opmem
import pytest
import wcwidth
from support import REPOSITORY, M, kinds_of, rows_of, run, run_python


def test_importing_opmem_and_profiling_import_no_framework():
    run_python("""
        import sys, opmem
        with opmem.profile(with_stack=True, with_modules=True):
            pass
        assert not {"torch", "numpy", "jax"} & set(sys.modules)
    """)


def test_reports_give_rows_totals_views_and_events():
    with opmem.profile() as prof, opmem.record_function("outer"):
        opmem.report_alloc(0x10, 512, device="cuda", requested=100)
        with opmem.record_function("inner"):
            opmem.report_alloc(0x10, 3 * M)
        assert prof.live().bytes == 3 * M  # A running profile answers too.
        opmem.report_free(0x10)

    outer = rows_of(prof)["outer"]
    assert (outer.cpu_memory_usage, outer.self_cpu_memory_usage) == (0, -3 * M)
    assert outer.cpu_memory_peak == outer.cpu_memory_freed == 3 * M
    assert outer.cuda_memory_usage == outer.device_memory_usage == 512
    assert (prof.totals().allocations, prof.totals().net, prof.totals().peak) == (1, 0, 3 * M)
    assert prof.peak().by("scope") == {"inner": 3 * M}
    assert [(b.size, b.requested) for b in prof.live("cuda:0").blocks] == [(512, 100)]
    assert prof.devices() == ["cpu", "cuda:0"]
    first, second = prof.events()
    assert (second.name, second.parent, first.parent) == ("inner", first, None)
    assert first.start <= second.start <= second.end <= first.end
    assert second.thread == threading.get_native_id()
    assert "inner" in prof.events().table()


def test_rows_and_events_give_one_accelerators_figures():
    with opmem.profile() as prof, opmem.record_function("op"):
        opmem.report_alloc(0x10, 4096, device="cuda:0")
        opmem.report_alloc(0x10, 100, device="cuda:1")
    for device, size in {None: 4196, "cuda": 4096, "cuda:1": 100, "cuda:2": 0, "cpu": 0}.items():
        (row,), (event,) = prof.key_averages(device=device), prof.events(device=device)
        assert row.device_memory_peak == event.device_memory_in_use == size


def test_every_numeric_attribute_of_a_row_is_a_sort_key():
    with opmem.profile() as prof, opmem.record_function("op"):
        pass
    rows = prof.key_averages()
    names = [n for n in dir(rows[0]) if isinstance(getattr(rows[0], n), (int, float))]
    assert len(names) > 20
    for name in names:
        assert "op" in rows.table(sort_by=name)


def test_a_decorated_function_is_a_scope_also_when_it_is_a_coroutine():
    @opmem.record_function("plain")
    def plain(depth):
        opmem.report_alloc(1 + depth, 10)
        return plain(depth - 1) if depth else "done"

    @opmem.record_function("coroutine")
    async def coroutine():
        await asyncio.sleep(0)
        opmem.report_alloc(0x99, 7)

    with opmem.profile() as prof:
        assert plain(2) == "done"
        asyncio.run(coroutine())
    assert {key: row.cpu_memory_usage for key, row in rows_of(prof).items()} == {
        "plain": 30,
        "coroutine": 7,
    }


def test_names_in_any_script_line_up_and_control_characters_are_escaped():
    names = ["plain", "卷积层", "e\u0301te\u0301", "한글", "🔥 hot", "a\nb\x1b[2J", "\udc80", ""]
    with opmem.profile() as prof:
        for name in [*names, "長" * 100]:
            with opmem.record_function(name):
                pass
    lines = prof.key_averages().table().splitlines()[:-2]
    assert len(lines) == len(names) + 5
    assert len({wcwidth.wcswidth(line) for line in lines}) == 1
    assert any(line.startswith(r"a\nb\x1b[2J") for line in lines)


def test_a_table_shows_as_a_table_at_a_prompt_and_in_jupyter():
    with opmem.profile() as prof, opmem.record_function("<b>"):
        pass
    table = prof.key_averages().table()
    assert repr(table) == table == str(prof.key_averages())
    assert "&lt;b&gt;" in table._repr_html_()


def test_a_scopes_stack_starts_in_the_users_code():
    with opmem.profile(with_stack=True) as prof, opmem.record_function("op"):
        pass
    assert rows_of(prof, group_by_stack_n=1)["op"].stack[0].startswith(f"{__file__}(")


def test_tags_nest_and_replace():
    with opmem.profile() as prof, opmem.tag("model", role="parameter"):
        with opmem.tag("layer"):
            opmem.report_alloc(1, 30)
        with opmem.tag("io", replace=True):
            opmem.report_alloc(2, 20)
        opmem.name_block(2, "batch", "input")
    assert prof.live().by("tag") == {"model:layer": 30, "io:batch": 20}
    assert prof.live().by("role") == {"parameter": 30, "input": 20}


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda p: p.key_averages().table(sort_by="size"), ValueError, "unknown sort key 'size'"),
        (lambda p: p.peak("gpu"), ValueError, "unknown device 'gpu'"),
        (lambda p: p.peak().by("layer"), ValueError, "unknown key 'layer'"),
        (lambda p: p.export("x.svg"), ValueError, "chrome, csv"),
        (lambda p: p.stop(), RuntimeError, "not running"),
        (lambda p: opmem.profile().stop(), RuntimeError, "call start"),
        (lambda p: opmem.profile().key_averages(), RuntimeError, "never started"),
        (lambda p: opmem.profile(threads="some"), ValueError, "'all' or 'this'"),
        (lambda p: opmem.profile(max_trace_bytes=-1), ValueError, "8 MiB"),
        (lambda p: opmem.profile(max_trace_bytes="1MiB"), ValueError, "8 MiB"),
        (lambda p: opmem.profile(max_trace_bytes="lots"), ValueError, "max_trace_bytes"),
        (lambda p: opmem.report_alloc(1, "8", requested="many"), ValueError, "requested"),
        (lambda p: opmem.report_alloc(1, None), TypeError, "size is None"),
        (lambda p: opmem.profile(shapes=True), TypeError, "'shapes'"),
        (lambda p: opmem.report_alloc(1, -8), ValueError, "negative"),
        (lambda p: opmem.report_alloc(-1, 8), ValueError, "address"),
        (lambda p: opmem.report_alloc(1, 8, requested=9), ValueError, "requested"),
        (lambda p: opmem.report_free(1, size=-8), ValueError, "negative"),
        (lambda p: opmem.record_function(print), TypeError, "takes a name"),
        (lambda p: opmem.tag("x", role="weight"), ValueError, "unknown role 'weight'"),
        (lambda p: opmem.load(__file__), opmem.Error, "not an opmem trace"),
    ],
)
def test_misuse_gets_an_error_that_names_the_cause(misuse, error, message):
    with opmem.profile() as prof:
        pass
    with pytest.raises(error, match=message):
        misuse(prof)


def test_a_size_may_have_a_unit():
    with opmem.profile(max_trace_bytes="8MiB") as prof:
        opmem.report_alloc(1, "20MiB", requested="1.5MiB")
        opmem.report_free(1 << 40, size="2KiB")
    assert [(block.size, block.requested) for block in prof.live().blocks] == [(20 * M, 3 * M // 2)]
    assert prof.totals().freed == 2048


def test_a_double_free_and_a_scope_ended_twice_are_warnings():
    with opmem.profile() as prof:
        with (scope := opmem.record_function("op")):
            opmem.report_alloc(1, 8)
            opmem.report_free(1)
            opmem.report_free(1)
        scope.__exit__(None, None, None)
    assert kinds_of(prof) == ["double_free", "scope_ended_twice"]
    assert prof.totals().freed == 8
    assert "Warning: a block was freed twice" in prof.key_averages().table()


def test_an_argument_that_does_nothing_here_warns_once():
    result = run_python("""
        import opmem
        for _ in range(2):
            opmem.profile(with_flops=True, acc_events=False)
        opmem.profile(with_flops=True)
    """)
    assert result.stderr.count("does nothing") == 1


def test_without_profile_memory_only_calls_are_recorded():
    with opmem.profile(profile_memory=False) as prof, opmem.record_function("op"):
        opmem.report_alloc(1, 8)
    assert (rows_of(prof)["op"].count, prof.totals().allocated) == (1, 0)


def test_a_trace_answers_the_same_queries(tmp_path):
    with opmem.profile(trace=tmp_path / "run.opmem") as prof, opmem.record_function("op"):
        opmem.report_alloc(1, 8)
    loaded = opmem.load(tmp_path / "run.opmem")
    assert loaded.key_averages().table() == prof.key_averages().table()
    assert repr(loaded.peak()) == repr(prof.peak())
    with pytest.raises(opmem.Error, match="never replaces"):
        opmem.profile(trace=tmp_path / "run.opmem").start()


def test_a_profile_left_running_is_stopped_at_exit(tmp_path):
    source = "import opmem, sys; opmem.profile(trace=sys.argv[1]).start(); opmem.report_alloc(1, 8)"
    run_python(source, tmp_path / "run.opmem")
    assert opmem.load(tmp_path / "run.opmem").warnings == []


def test_events_say_how_much_is_gone(tmp_path):
    with opmem.profile(max_trace_bytes=8 * M) as prof:
        for _ in range(140_000):
            with opmem.record_function("op"):
                opmem.report_alloc(1, 8)
                opmem.report_free(1)
    with pytest.warns(UserWarning, match="no longer in the trace"):
        events = prof.events()
    assert events.dropped + len(events) == rows_of(prof)["op"].count == 140_000
    prof.export_chrome_trace(tmp_path / "tail.json")
    assert json.loads((tmp_path / "tail.json").read_text())["otherData"]["dropped_events"] > 0


def test_assert_memory_passes_and_fails_with_the_table():
    def work():
        with opmem.record_function("scratch"):
            opmem.report_alloc(1, 2 * M)
            opmem.report_alloc(2, M)
            opmem.report_free(1)

    with opmem.testing.assert_memory(net=M, allocated=3 * M, freed=2 * M, peak_at_most=3 * M):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    failing = opmem.testing.assert_memory(net=0, peak_at_most=M)
    with pytest.raises(AssertionError) as failure, failing:
        work()
    assert "net is 1,048,576 bytes (1.00 MiB), expected 0 bytes; peak is" in str(failure.value)
    assert "scratch" in str(failure.value)
    with pytest.raises(KeyError), opmem.testing.assert_memory(net=1):
        raise KeyError("the block's own error is not hidden")


def test_the_stubs_match_the_module():
    stub = ast.parse((Path(opmem.__file__).parent / "_core.pyi").read_text())
    declared = {node.name: node for node in stub.body if hasattr(node, "name")}
    assert set(declared) == {name for name in dir(opmem._core) if not name.startswith("_")}
    for name in ("Row", "Block", "MemoryView", "Reconciliation", "Totals", "Growth", "Report"):
        members = [
            m
            for owner in {name, "Figures" if name == "Row" else name}
            for m in declared[owner].body
        ]
        names = {getattr(member, "name", None) or member.target.id for member in members}
        assert names == {n for n in dir(getattr(opmem._core, name)) if not n.startswith("_")}


def test_the_numpy_example_runs():
    output = run(sys.executable, REPOSITORY / "docs/examples/numpy_table.py").stdout
    assert "gram matrix" in output
    assert "numpy_table.py:" in output
