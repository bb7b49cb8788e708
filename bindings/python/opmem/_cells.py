"""Names a notebook's code after its cell: "Cell In[3]", not "/tmp/ipykernel_7/259257929.py"."""

from __future__ import annotations

import functools
import linecache
import re
import sys
from typing import Any

from opmem import _core

COMPILER_MODULE = "IPython.core.compilerop"

numbers: dict[str, int] = {}
"""The execution count of each file name that IPython has made up."""


def name_cell(file: str, number: int) -> None:
    if number and numbers.get(file) != number:  # 0 is for code that is no cell.
        numbers[file] = number
        _core.name_file(file.encode("utf-8", "surrogateescape"), f"Cell In[{number}]")


def watch(_module: str = COMPILER_MODULE) -> None:
    """Names the cells so far, and those to come. Does nothing outside IPython."""
    compiler = getattr(sys.modules.get(COMPILER_MODULE), "CachingCompiler", None)
    if compiler is not None:
        _watch(compiler)


@functools.cache
def _watch(compiler: Any) -> None:
    # Every cell passes through this method, in a terminal and in every kind of kernel.
    real = compiler.cache

    @functools.wraps(real)
    def cache(self: Any, transformed_code: str, number: int = 0, *rest: Any, **named: Any) -> Any:
        file = real(self, transformed_code, number, *rest, **named)
        name_cell(file, number)
        return file

    compiler.cache = cache
    for file in list(linecache.cache):  # All that IPython 7 keeps of its earlier cells.
        if found := re.match(r"<ipython-input-(\d+)-", file):
            name_cell(file, int(found[1]))
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    for file, number in getattr(getattr(shell, "compile", None), "_filename_map", {}).items():
        name_cell(file, number)
