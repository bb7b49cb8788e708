"""`%%opmem` and cells' lines, in a real kernel and in IPython's terminal."""

import html
import json
import re
import sys
import textwrap

import pytest
from jupyter_client import KernelManager
from support import OPMEM, run


class Notebook:
    def __init__(self, client):
        self._client = client

    def run(self, source, fails_with=None):
        """Runs a cell, and returns its text. `number`, `pages` and `value` are then that cell's."""
        messages = []
        reply = self._client.execute_interactive(
            textwrap.dedent(source).lstrip(), output_hook=messages.append, timeout=600
        )["content"]
        assert reply.get("ename") == fails_with, "\n".join(reply.get("traceback", []))
        self.number = reply["execution_count"]
        contents = [(message["msg_type"], message["content"]) for message in messages]
        shown = [content["data"] for kind, content in contents if kind == "display_data"]
        self.pages = [data["text/html"] for data in shown]
        values = [each["data"]["text/plain"] for kind, each in contents if kind == "execute_result"]
        self.value = values[0] if values else None
        texts = [content["text"] for kind, content in contents if kind == "stream"]
        texts += [data["text/plain"] for data in shown] + reply.get("traceback", [])
        return re.sub("\x1b\\[[0-9;]*m", "", "\n".join(texts))


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nb")
    kernel = KernelManager(transport="ipc", ip=str(folder / "k"), connection_file=str(folder / "c"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(folder))
        kernel.start_kernel(cwd=folder)
    client = kernel.client()
    client.start_channels()
    try:
        client.wait_for_ready(timeout=600)
        opened = Notebook(client)
        opened.folder = folder
        opened.run("import numpy\ndef array(size):\n    return numpy.empty(size << 20, 'u1')")
        opened.run("%load_ext opmem")
        yield opened
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


def test_a_cell_runs_as_it_would_and_shows_its_summary_by_cell_and_line(notebook):
    text = notebook.run("""
        %%opmem --into prof

        early = array(5)
        %pwd
        late = numpy.empty(9 << 20, "u1")
        len(late)
    """)
    cell = f"Cell In[{notebook.number}]"
    assert "cpu peak 14.00 MiB" in text
    assert f"{cell}:5" in text
    assert notebook.value == str(9 << 20)
    assert [page[:4] for page in notebook.pages] == ["<pre"]
    notebook.run("prof.peak().by('line'), [each.path for each in prof.retainers()]")
    lines, paths = eval(notebook.value)
    assert lines == {f"{cell}:5": 9 << 20, "Cell In[1]:3": 5 << 20}
    assert [path.split(": ")[-1] for path in paths] == ["late", "early"]
    notebook.run("%%opmem --light\nlen(late);")
    assert notebook.value is None


def test_a_profile_of_ones_own_names_cells_that_come_after_its_start(notebook):
    notebook.run("import opmem\nown = opmem.profile(with_stack=True)\nown.start()")
    notebook.run("pass\nnumpy.empty(3 << 20, 'u1');")
    line = f"Cell In[{notebook.number}]:2"
    notebook.run("own.stop()\nown.peak().by('line')")
    assert eval(notebook.value) == {line: 3 << 20}


def test_the_html_comes_on_request_and_names_stay_text(notebook):
    name = '"></iframe><img src=x>'
    body = f"import opmem\nwith opmem.record_function({name!r}): array(4)"
    notebook.run(f"%%opmem --html\n{body}")
    summary, frame = notebook.pages
    assert "<img" not in summary + frame
    page = html.unescape(
        re.fullmatch('<iframe sandbox="allow-scripts" srcdoc="([^"]*)".*', frame)[1]
    )
    (data,) = json.loads(re.search('id="data">(.*?)</script>', page, re.DOTALL)[1])
    assert data["devices"]["cpu"]["totals"]["peak"] == 4 << 20
    notebook.run(f"%%opmem --html 'my report.html'\n{body}")
    assert len(notebook.pages) == 1
    assert "Cell In[1]" in (notebook.folder / "my report.html").read_text()


def test_a_cell_that_runs_out_of_memory_fails_and_still_shows_its_summary(notebook):
    text = notebook.run("%%opmem\nheld = array(7)\narray(1 << 40)", fails_with="MemoryError")
    assert "7.00 MiB" in text
    assert f"Cell In[{notebook.number}], line 3" in text
    assert "_notebook.py" not in text
    notebook.run("import opmem; len(opmem._profile._recording)")
    assert notebook.value == "0"


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        ("--htlm", "--htlm"),
        ("--device gpu0", "gpu0"),
        ("--html notes.ipynb", "*.html"),
        ("--into 1x", "variable"),
        ("\nawait job()", "cannot await"),
    ],
)
def test_misuse_is_refused_before_the_cell_runs(notebook, start, cause):
    assert cause in notebook.run(f"%%opmem {start}\nran = True", fails_with="UsageError")
    notebook.run("ran", fails_with="NameError")


def test_a_terminal_under_opmem_run_names_its_cells_too(tmp_path):
    typed = (
        "import numpy\nkept = numpy.empty(8 << 20, 'u1')\n%load_ext opmem\n"
        "get_ipython().run_cell_magic('opmem', '', 'more = numpy.empty(2 << 20, \"u1\")')\nexit\n"
    )
    ipython = [sys.executable, "-m", "IPython", "--simple-prompt"]
    command = [OPMEM, "run", "--stack", "-o", tmp_path / "traces", "--", *ipython]
    result = run(*command, input=typed, env={"IPYTHONDIR": tmp_path})
    assert "cpu peak 2.00 MiB" in result.stdout
    assert "Cell In[4]:2" in result.stdout
    assert "Cell In[2]:1" in result.stderr
