"""The cell magic `%%opmem`."""

from __future__ import annotations

import ast
import html
import inspect
import itertools
import keyword
import os
import shlex
import sys
import tempfile
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from IPython.core import magic, magic_arguments
from IPython.core.error import UsageError
from IPython.display import display

from opmem import _cells, _core
from opmem._profile import profile


def _arguments(line: str) -> Any:
    parser = magic_arguments.MagicArgumentParser(prog="%%opmem", add_help=False)
    parser.add_argument("--html", nargs="?", const=True)
    parser.add_argument("--device")
    parser.add_argument("--light", action="store_true")
    parser.add_argument("--into")
    try:
        arguments = parser.parse_args(shlex.split(line, comments=True))
    except ValueError as error:
        raise UsageError(f"%%opmem: {error}") from None
    name = arguments.into
    if name is not None and (not name.isidentifier() or keyword.iskeyword(name)):
        raise UsageError(f"--into takes the name of a variable, not {name!r}")
    if isinstance(arguments.html, str):
        path = arguments.html = Path(os.path.expanduser(arguments.html)).absolute()
        if path.suffix.lower() not in (".html", ".htm") or not path.parent.is_dir():
            raise UsageError(f"--html takes a *.html file in a folder that exists, not {path}")
    return arguments


def _cell_number(shell: Any) -> int:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename not in _cells.numbers:
        frame = frame.f_back
    return _cells.numbers[frame.f_code.co_filename] if frame else int(shell.execution_count)


def _compiled(shell: Any, cell: str) -> tuple[CodeType, CodeType]:
    """Compiles the cell's statements and its final expression, with the editor's line numbers."""
    __tracebackhide__ = True
    blank = itertools.takewhile(lambda line: not line.strip(), cell.splitlines())
    source = "# %%opmem\n" + "\n" * len(list(blank)) + shell.transform_cell(cell)
    file = shell.compile.cache(source, _cell_number(shell))
    with shell.compile.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT):
        tree = shell.transform_ast(shell.compile.ast_parse(source, filename=file))
        ends_in_value = tree.body and isinstance(tree.body[-1], ast.Expr)
        value = tree.body.pop().value if ends_in_value else ast.Constant(None)
        closing = ast.fix_missing_locations(ast.Expression(value))
        parts = shell.compile(tree, file, "exec"), shell.compile(closing, file, "eval")
    if any(part.co_flags & inspect.CO_COROUTINE for part in parts):
        raise UsageError(
            "a cell magic cannot await: use `with opmem.profile(explain=True) as prof:` instead"
        )
    return parts


def _page(results: profile) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        results.export(Path(folder) / "report.html")
        page = (Path(folder) / "report.html").read_text(encoding="utf-8")
    # A sandboxed iframe keeps the report's styles and script from affecting the notebook.
    return {
        "text/html": f'<iframe sandbox="allow-scripts" srcdoc="{html.escape(page)}" '
        'title="opmem report" style="width: 100%; height: 720px; border: 0"></iframe>',
        "text/plain": "The report needs a browser: write it with %%opmem --html report.html",
    }


def _show(results: profile, arguments: Any) -> None:
    display(results.summary(arguments.device))
    if arguments.html is True:
        display(_page(results), raw=True)
    elif arguments.html is not None:
        results.export(arguments.html, "html")
        print(f"The report is in {arguments.html}")


def register(shell: Any) -> None:
    def opmem(line: str, cell: str) -> object:
        """Profiles the cell, and shows what filled the peak and how to lower it.

        %%opmem [--html [FILE]] [--device DEVICE] [--light] [--into NAME]

        --html           Also show the interactive report, or write it to FILE.
        --device DEVICE  Summarise this device, such as cpu or cuda:1 (default: the fullest GPU).
        --light          Record only ops and their bytes, which costs less.
        --into NAME      Keep the profile in this variable, for later queries.
        """
        __tracebackhide__ = True
        arguments = _arguments(line)
        statements, closing = _compiled(shell, cell)
        results = profile(explain=not arguments.light)
        try:
            results.start()
            results.totals(arguments.device or "cpu")  # Rejects a bad device name early.
        except (_core.Error, ValueError) as error:
            results.__exit__()
            raise UsageError(str(error)) from None
        try:
            exec(statements, shell.user_global_ns, shell.user_ns)
            return eval(closing, shell.user_global_ns, shell.user_ns)
        finally:
            # Show the summary even if the cell fails, as it does when it runs out of memory.
            results.__exit__(*sys.exc_info())
            if arguments.into is not None:
                shell.user_ns[arguments.into] = results
            try:
                _show(results, arguments)
            except (_core.Error, OSError) as error:
                print(f"opmem: {error}", file=sys.stderr)

    _cells.watch()
    # Lets a final semicolon hide the cell's value, from IPython 8.11.
    quietable = getattr(magic, "output_can_be_silenced", lambda function: function)
    shell.register_magic_function(quietable(opmem), "cell", "opmem")
