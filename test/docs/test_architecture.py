"""Includes and imports go only where the tables of docs/architecture.md say."""

import ast
import graphlib
import os
import re
from fnmatch import fnmatch
from pathlib import Path

ROOT = Path(__file__).parents[2]
PYTHON = ROOT / "bindings/python"
PUBLIC = [ROOT / "c10_mem/include", ROOT / "profiler/include"]
# Where the page's short names, and the compiler's includes, are looked up.
BASES = [ROOT / name for name in ("", "profiler/src", "profiler", "bindings", "bindings/python")]
INCLUDE_PATH = [
    *BASES,
    *PUBLIC,
    *(ROOT / "bindings" / name for name in ("jax", "numpy", "torch", "python/src", "virtual_gpu")),
]


def paths_in(cell):
    for name in re.findall(r"`(.*?)`", cell):
        found = [base / name for base in BASES if (base / name.removesuffix("*")).exists()]
        assert found, f"architecture.md names {name}, which does not exist"
        yield found[0]


def read_tables():
    """What each folder may use, in the page's order."""
    page = (ROOT / "docs/architecture.md").read_text()
    tables = re.findall(r"\| May use \|\n\|[-|]+\n((?:\|.*\n)+)", page)
    rows = [line.split("|") for table in tables for line in table.splitlines()]
    return {folder: list(paths_in(row[3])) for row in rows for folder in paths_in(row[1])}


ALLOWED = read_tables()
ORDER = list(ALLOWED)


def row_of(file):
    rows = [folder for folder in file.parents if folder in ALLOWED]
    assert rows, f"{file} is in no folder of architecture.md"
    return rows[0]


def is_listed(source, target):
    entries = [row_of(source), *ALLOWED[row_of(source)]]
    return any(entry == row_of(target) or fnmatch(target, entry) for entry in entries)


def may_include(source, target):
    """Only a file that a row names by itself may lie in a later row."""
    if ORDER.index(row_of(target)) > ORDER.index(row_of(source)):
        return target in ALLOWED[row_of(source)]
    return any(map(target.is_relative_to, PUBLIC)) or is_listed(source, target)


def includes_under(*folders):
    for folder in folders:
        for source in sorted((ROOT / folder).rglob("*")):
            if source.suffix in (".h", ".cpp"):
                for name in re.findall(r'^#include ["<](.*?)[">]', source.read_text(), re.M):
                    yield source, name


def python_imports():
    """Each module's imports of opmem's own, also in functions and under TYPE_CHECKING."""
    files = {
        ".".join(file.relative_to(PYTHON).with_suffix("").parts).removesuffix(".__init__"): file
        for package in ("opmem", "_opmem_pytest")
        for file in (PYTHON / package).rglob("*")
        if file.suffix in (".py", ".pyi")
    }

    def names_in(file):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{file} has a relative import"
                for name in (f"{node.module}.{alias.name}" for alias in node.names):
                    yield name if name in files else node.module

    return {file: {files[n] for n in names_in(file) if n in files} for file in files.values()}


def shown(source, target):
    return f"{source.relative_to(ROOT)} -> {target.relative_to(ROOT)}"


def test_includes_follow_the_table():
    edges = []
    for source, name in includes_under("c10_mem", "profiler", "bindings"):
        places = (Path(os.path.normpath(base / name)) for base in [source.parent, *INCLUDE_PATH])
        if target := next(filter(Path.is_file, places), None):
            edges.append((source, target))
    assert len(edges) > 1000
    assert [shown(*edge) for edge in edges if not may_include(*edge)] == []


def test_only_os_includes_system_headers():
    system = re.compile(
        r"(sys|linux)/.*|(unistd|fcntl|dlfcn|pthread|poll|malloc|signal)\.h|csignal"
    )
    users = {source for source, name in includes_under("profiler/src") if system.fullmatch(name)}
    assert {source.parent for source in users} == {ROOT / "profiler/src/os"}


def test_imports_follow_the_table():
    edges = [(source, each) for source, targets in python_imports().items() for each in targets]
    assert len(edges) > 100
    assert [shown(*edge) for edge in edges if not is_listed(*edge)] == []


def test_imports_have_no_cycle():
    graphlib.TopologicalSorter(python_imports()).prepare()
