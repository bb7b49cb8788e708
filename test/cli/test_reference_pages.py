"""The reference pages have every public name and flag, and their examples are true."""

import inspect
import re
import sys

import opmem
from opmem import _core
from support import OPMEM, REPOSITORY, run

PYTHON_PAGE = (REPOSITORY / "docs/python.md").read_text()


def public(owner):
    return {name for name in vars(owner) if not name.startswith("_")}


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", text))


def test_each_command_has_a_section_with_just_its_flags():
    introduction, *sections = (REPOSITORY / "docs/command-line.md").read_text().split("\n## ")
    by_command = {each.split()[1]: each for each in sections if each.startswith("opmem ")}
    usage = run(OPMEM, "--help").stdout
    commands = re.findall(r"(?m)^  (\w+)  ", usage.lower().split("subcommands:")[1])
    assert set(by_command) == set(commands)
    assert flags_in(usage) <= flags_in(introduction)
    for command, section in by_command.items():
        lines = re.findall(r"(?m)^ {2,10}(-.*?)(?:  |$)", run(OPMEM, command, "--help").stdout)
        defined = re.findall(r"(?m)^\| (`-.*?) \|", section)
        assert flags_in(" ".join(defined)) == flags_in(" ".join(lines)) - {"-h", "--help"}


def test_each_public_name_is_on_the_python_page():
    names = {*opmem.__all__, *opmem.jax.__all__, *opmem.testing.__all__}
    names |= public(opmem.Results) | public(opmem.profile)
    names |= set(inspect.signature(opmem.profile).parameters) - {"for_torch"}
    kinds = "Fix Retainer MemoryView Block Reconciliation Growth Totals OutOfMemoryReport"
    names = names.union(*(public(getattr(_core, kind)) for kind in kinds.split()))
    in_code = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", PYTHON_PAGE))))
    assert names - in_code == set()


def test_the_python_pages_examples_are_true(tmp_path):
    source = "".join(re.findall(r"(?s)```python\n(.*?)```", PYTHON_PAGE))
    # What "is" must be so. What an example only "gives" may vary from machine to machine.
    for code, verb, value in re.findall(r"`([^`\n]+)` (is|gives) `([^`\n]+)`", PYTHON_PAGE):
        wanted = f"found == {value}" if verb == "is" else f"type(found) is type({value})"
        source += f"found = {code}\nassert {wanted}, found\n"
    source += "".join(f"{call}\n" for call in re.findall(r"`(prof\.export.*?)`", PYTHON_PAGE))
    (tmp_path / "train.py").write_text(source)
    run(sys.executable, "train.py", cwd=tmp_path)
