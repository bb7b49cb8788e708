"""Follows a page of the manual as a reader would, in a copy of docs/examples.

A `diff` block edits the file that its first line names. In a `console` block, a line that begins
with `$ ` is run, and the lines after it are among those that it prints. `...` stands for the rest.
A `python tested` block must run to its end.

usage: python pages.py PAGE    prints all that each of the page's commands prints
"""

import contextlib
import os
import re
import shlex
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


class Reader:
    """Follows pages in one folder, so that a command which several pages show runs only once.

    Two different commands must therefore not write to the same output folder.
    """

    def __init__(self, folder):
        self._folder = folder
        self._printed = {}  # By the command, and the diffs that its page applied before it.

    def follow(self, page):
        """Yields each command, the lines that the page shows for it, and those that it printed."""
        shutil.copytree(EXAMPLES, self._folder, dirs_exist_ok=True)
        diffs = []
        for block in MarkdownIt().parse(page.read_text()):
            if block.info == "diff":
                apply_diff(block.content, self._folder)
                diffs.append(block.content)
            elif block.info == "python tested":
                command = f"python -c {shlex.quote(block.content)} && echo finished"
                yield command, ["finished"], output_of(command, self._folder).splitlines()
            elif block.info == "console":
                for part in re.split(r"^\$ ", block.content, flags=re.MULTILINE)[1:]:
                    command, *shown = part.splitlines()
                    shown = [line for line in shown if line.strip() not in ("", "...")]
                    key = (command, *diffs)
                    if key not in self._printed:
                        self._printed[key] = output_of(command, self._folder).splitlines()
                    yield command, shown, self._printed[key]


@contextlib.contextmanager
def new_reader():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A longer path would wrap lines.
        yield Reader(Path(folder))


if __name__ == "__main__":
    with new_reader() as reader:
        for command, _, printed in reader.follow(Path(sys.argv[1])):
            print(f"$ {command}", *printed, sep="\n", flush=True)
