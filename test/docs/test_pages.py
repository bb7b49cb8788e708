"""The manual's commands print what it shows, and its links lead somewhere."""

import re
from pathlib import Path

import pages
import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BESIDE_THE_CODE = [
    ROOT / folder / "README.md"
    for folder in ("benchmarks", "bindings/virtual_gpu", "profiler/src/trace")
]


def wording(line):
    """Figures follow the version of PyTorch, and columns follow the figures."""
    line = re.sub(r"(pid \d+) on [^\s:,]+", r"\1", line)
    return re.sub(r"\d[\d.,]*", "0", line).split()


@pytest.fixture(scope="module")
def reader():
    with pages.new_reader() as reader:
        yield reader


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```console" in page.read_text()], ids=lambda page: page.stem
)
def test_commands_print_what_the_page_shows(page, reader):
    for command, shown, printed in reader.follow(page):
        assert shown, f"{command} shows nothing"
        rest = map(wording, printed)
        for line in shown:
            words = wording(line.removesuffix(" ..."))
            length = len(words) if line.endswith(" ...") else None
            is_there = any(each[:length] == words for each in rest)
            assert is_there, "\n".join([command, f"lacks: {line}", *printed])


def anchors(page):
    tokens = MarkdownIt().parse(page.read_text())
    titles = (tokens[i + 1].content for i, each in enumerate(tokens) if each.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize(
    "page",
    [*PAGES, *BESIDE_THE_CODE, ROOT / "CHANGELOG.md"],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_links_lead_to_files_and_headings(page):
    blocks = MarkdownIt().enable("table").parse(page.read_text())
    spans = (span for block in blocks for span in block.children or ())
    broken = []
    for link in filter(None, (span.attrGet("href") or span.attrGet("src") for span in spans)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if "://" not in link and (
            not target.exists() or (anchor and anchor not in anchors(target))
        ):
            broken.append(link)
    assert not broken
