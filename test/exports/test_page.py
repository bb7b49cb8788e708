"""The HTML report's controls, in Chromium."""

import json
import os
import sys

import opmem
import pytest
from support import OPMEM, M, run, run_python, write_script


@pytest.fixture
def page(resnet18, tmp_path, open_page):
    resnet18.export(tmp_path / "report.html")
    return open_page(tmp_path / "report.html")


def test_the_op_table_sorts_filters_and_splits_by_shape(page, resnet18):
    names = page.locator("#ops tbody td:first-child")
    page.click("#ops th >> text=Calls")
    assert names.first.text_content() == max(resnet18.key_averages(), key=lambda row: row.count).key
    page.fill("#ops input[type=search]", "CONV2D")
    assert names.all_text_contents() == ["aten::conv2d"]
    page.check("#ops input[type=checkbox]")
    rows = resnet18.key_averages(group_by_input_shape=True)
    assert names.count() == sum(row.key == "aten::conv2d" for row in rows) > 1


def test_the_timeline_marks_the_peak_and_zooms(page):
    labels = page.locator("#timeline svg text")
    before = labels.all_text_contents()
    assert f"peak {page.inner_text('h1')}" in before
    page.locator("#timeline svg").scroll_into_view_if_needed()
    box = page.locator("#timeline svg").bounding_box()
    page.mouse.move(box["x"] + 300, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 400, box["y"] + 100)
    page.mouse.up()
    assert labels.all_text_contents() != before
    page.click("text=Reset zoom")
    assert labels.all_text_contents() == before


def test_the_flame_graph_groups_three_ways_and_zooms(page):
    for key, expected in {
        "stack": "resnet18 conftest.py:",
        "op": "[preexisting]",
        "module": "layer4",
    }.items():
        page.select_option("#flame select", key)
        assert any(text.startswith(expected) for text in page.locator(".frame").all_text_contents())
    page.click(".frame >> text=/^layer4 /")
    assert page.locator(".frame >> text=/^layer3 /").count() == 0


def test_ranks_and_devices_switch(tmp_path, open_page):
    source = """
        import os, sys, opmem
        with opmem.profile(trace=sys.argv[1]):
            opmem.report_alloc(1, (1 + int(os.environ["RANK"])) << 20)
            opmem.report_alloc(1, 512, device="cuda")
    """
    for rank in (0, 1):
        run_python(source, tmp_path / f"{rank}.opmem", env={"RANK": rank})
    run(OPMEM, "export", tmp_path, "-o", tmp_path / "ranks.html")
    page = open_page(tmp_path / "ranks.html")
    assert page.inner_text("h1") == "512 B"
    assert "unknown" in page.inner_text("#reconciliation")
    page.select_option("#device", "cpu")
    assert page.inner_text("h1") == "2.00 MiB"
    page.select_option("#process", index=1)
    assert page.inner_text("h1") == "1.00 MiB"


def test_a_long_run_with_many_rows_makes_a_small_page_that_touches_the_peak(tmp_path, open_page):
    with opmem.profile(max_trace_bytes=8 * M) as prof:
        for i in range(300_000):
            with opmem.record_function(f"op {i % 50_000}"):
                opmem.report_alloc(1, 77 * M if i == 1234 else 100)
                opmem.report_free(1)
    prof.export(path := tmp_path / "long.html")
    assert path.stat().st_size < 2 * M
    page = open_page(path)
    (document,) = json.loads(page.text_content("#data"))
    assert max(document["devices"]["cpu"]["curve"]["bytes"]) == 77 * M
    assert "48000 smaller rows are left out" in page.inner_text("#ops")


LEAKING = """
    import time, torch
    from torch import nn

    first = torch.ones(1)
    time.sleep(1.5)  # As further imports would.
    layers = (nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256)) for _ in "abcd")
    model = nn.ModuleDict({"a_long_name_for_a_stack_of_layers_" * 3: nn.Sequential(*layers)}).cuda()
    optimizer, features = torch.optim.Adam(model.parameters()), []
    for step in range(6):
        output = next(iter(model.values()))(torch.ones(4096, 256, device="cuda"))
        features.append(output[:, 0].detach())
        output.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
"""


@pytest.fixture(scope="module")
def leaking(tmp_path_factory):
    folder = tmp_path_factory.mktemp("leaking")
    script = write_script(folder / "train.py", LEAKING)
    run(OPMEM, "run", "--virtual-gpu", "l4", "-o", folder, "--", sys.executable, script)
    (trace,) = folder.glob("*.opmem")
    run(OPMEM, "export", trace, "-o", folder / "report.html")
    return opmem.load(trace), folder / "report.html"


def test_the_page_leads_with_the_peak_the_fixes_and_the_leaks(leaking, open_page):
    results, path = leaking
    page = open_page(path)
    order = [each.get_attribute("id") for each in page.locator("section").all()]
    assert order[:4] == ["peak", "fixes", "leaks", "timeline"]
    today, *bars = (bar.bounding_box()["width"] for bar in page.locator(".track span").all())
    shares = [fix.peak / results.peak("cuda").bytes for fix in results.advice()]
    assert [bar / today for bar in bars] == pytest.approx(shares, abs=0.005)
    assert len(bars) > 1
    assert page.inner_text("#leaks dt") == "train.py: features[*]"
    assert "train.py: features[*]" in page.inner_text("#retainers")


def test_the_top_table_merges_layers_and_clips_nothing(leaking, open_page):
    page = open_page(leaking[1])
    assert "8 × f32[4096,1024]" in page.inner_text("#peak tbody tr")
    assert "layers_.*." in page.inner_text("#peak tbody tr")
    is_clipped = "all => all.filter(each => each.scrollWidth > each.clientWidth + 1).length"
    assert page.eval_on_selector_all("html, #peak .scroll, td, .fix > *", is_clipped) == 0


def test_short_cells_keep_to_one_line_and_no_stray_text_shows(leaking, open_page):
    page = open_page(leaking[1])
    lines = """all => all.filter(each => each.textContent.length < 28).map(each => {
        const range = document.createRange();
        range.selectNode(each.lastChild ?? each);
        return range.getClientRects().length;
    })"""
    assert max(page.eval_on_selector_all("#peak td", lines)) == 1
    strays = "all => all.flatMap(each => [...each.childNodes].filter(n => n.data).map(n => n.data))"
    assert page.eval_on_selector_all("main, section", strays) == []


def test_the_curve_has_steps_phases_reserved_memory_and_round_ticks(leaking, open_page):
    results, path = leaking
    page = open_page(path)
    (document,) = json.loads(page.text_content("#data"))
    device = document["devices"]["cuda:0"]
    curve = device["curve"]
    assert max(curve["reserved"]) == results.totals("cuda").peak_reserved
    for key, value in [("step", 1), ("step", 6), ("phase", "setup"), ("phase", "backward")]:
        levels = [n for n, each in zip(curve["bytes"], curve[key], strict=True) if each == value]
        assert levels
        if key == "step":
            assert max(levels) == results.peak("cuda", step=value).bytes

    assert list(results.peak("cuda").phases) == ["setup", "forward", "backward", "optimizer"]
    assert page.locator("#timeline .reserved").count() == 1
    assert "step 1" in page.locator("#timeline svg text").all_text_contents()
    phases = set(page.locator("#timeline rect.phase").all_text_contents())
    assert phases == {"setup", "forward", "backward", "optimizer"}
    sizes = page.locator("#timeline text.size").all_text_contents()
    assert sizes[:4] == ["0", "50 MiB", "100 MiB", "150 MiB"]
    # All that comes before the model takes a sliver of the axis.
    (start, end), *_ = device["screen"]["empty_times_us"]
    assert (start, end > 1.5e6) == (0, True)
    assert page.locator("#timeline .gap").first.bounding_box()["width"] < 25


def test_a_large_job_makes_a_page_of_10_mb_that_has_every_process(tmp_path, open_page):
    for number in (1, 2):
        with opmem.profile(trace=tmp_path / f"{number}.opmem"):
            for row in range(1, 1000):
                with opmem.record_function(f"{'a long name ' * 6}{row}"):
                    opmem.report_alloc(row << 24, number << 10)
    for number in range(3, 21):
        os.link(tmp_path / "2.opmem", tmp_path / f"{number}.opmem")
    run(OPMEM, "export", tmp_path, "-o", path := tmp_path / "job.html")
    assert 8e6 < path.stat().st_size <= 10e6
    page = open_page(path)
    assert (page.locator("#ops").count(), page.locator("#brief").count()) == (1, 0)
    page.select_option("#process", index=19)
    assert page.inner_text("h1") == "999.00 KiB"
    assert (page.locator("#ops").count(), page.locator("#brief").count()) == (0, 1)
