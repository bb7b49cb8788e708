"""Follows a page of the manual as a reader would, in a copy of docs/examples.

A `diff` block edits the file that its first line names. In a `console` block, a line that begins
with `$ ` is run, and the lines after it are among those that it prints. `...` stands for the rest.

usage: python pages.py PAGE    prints all that each of the page's commands prints
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from markdown_it import MarkdownIt

EXAMPLES = Path(__file__).parents[2] / "docs/examples"


def apply_diff(diff, folder):
    header, *lines = diff.splitlines(keepends=True)
    path = folder / header.removeprefix("--- ").strip()
    before, after = ("".join(line[1:] or "\n" for line in lines if line[0] != cut) for cut in "+-")
    source = path.read_text()
    assert source.count(before) == 1, f"{path.name} does not have this just once:\n{before}"
    path.write_text(source.replace(before, after))


def output_of(command, folder):
    tools = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(
        command,
        shell=True,
        cwd=folder,
        env={**os.environ, "PATH": tools, "COLUMNS": "110"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    ).stdout.replace(f"{folder}/", "")


def follow_in(folder, page):
    shutil.copytree(EXAMPLES, folder, dirs_exist_ok=True)
    for block in MarkdownIt().parse(page.read_text()):
        if block.info == "diff":
            apply_diff(block.content, folder)
        elif block.info == "console":
            for part in re.split(r"^\$ ", block.content, flags=re.MULTILINE)[1:]:
                command, *shown = part.splitlines()
                shown = [line for line in shown if line.strip() not in ("", "...")]
                yield command, shown, output_of(command, folder).splitlines()


def follow(page):
    """Yields each command, the lines that the page shows for it, and those that it printed."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A longer path would wrap lines.
        yield from follow_in(Path(folder), page)


if __name__ == "__main__":
    for command, _, printed in follow(Path(sys.argv[1])):
        print(f"$ {command}", *printed, sep="\n", flush=True)
