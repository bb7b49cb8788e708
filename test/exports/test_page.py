"""The HTML report's controls, in Chromium."""

import json

import opmem
import pytest
from support import OPMEM, M, run, run_python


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
    assert page.inner_text("h1") == "2.00 MB"
    page.select_option("#process", index=1)
    assert page.inner_text("h1") == "1.00 MB"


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
