"""Secrets in a command line or a dict's key reach no trace, and are not shown from an old one."""

import gzip
import json
import pickle
import sys
from pathlib import Path

import opmem
from support import OPMEM, run, write_script

TOKEN = "hf_" + "HUSH" * 8
FORMATS = ("html", "pprof", "chrome", "snapshot", "json", "csv")
PROGRAM = """
    import sys, types, numpy as np, opmem
    by_header = {"Bearer HUSH": np.ones(7 << 10)}
    by_url = {"https://me:HUSH@example.invalid/?sig=HUSH": np.ones(6 << 10)}
    by_token = {sys.argv[1]: np.ones(5 << 10)}
    by_card = {4111111111111111: np.ones(4 << 10)}
    fields = types.SimpleNamespace(**{"patient HUSH": np.ones(3 << 10)})
    with opmem.record_function("GET https://me:HUSH@example.invalid"), opmem.tag(sys.argv[1]):
        plain = {"logits": np.ones(2 << 10)}
"""


def all_that_is_shown(source, folder):
    shown = [run(OPMEM, "report", source).stdout.encode()]
    for kind in FORMATS:
        run(OPMEM, "export", source, "--format", kind, "-o", folder / "export")
        content = (folder / "export").read_bytes()
        shown.append(gzip.decompress(content) if kind == "pprof" else content)
    return b"".join(shown)


def test_no_secret_enters_a_trace(tmp_path):
    script = write_script(tmp_path / "job.py", PROGRAM)
    start = f"{sys.executable} {script} {TOKEN} --max-tokens 512 --api-key 'HUSH HUSH'"
    # The limits of both commands' notes fall inside one of these.
    urls = " https://me:HUSH_HUSH_HUSH_HUSH_HUSH@host" * 200
    command = ["sh", "-c", f"DB_PASSWORD=HUSH {start}{urls}"]
    result = run(OPMEM, "run", "-o", tmp_path / "run", "--", *command)
    [trace] = (tmp_path / "run").iterdir()
    assert b"HUSH" not in trace.read_bytes() + result.stderr.encode()
    shown = all_that_is_shown(trace, tmp_path)
    assert b"HUSH" not in shown
    assert b"job.py *** --max-tokens 512 --api-key *** https://***@host" in shown
    assert [each.path.removeprefix("job.py: ") for each in opmem.load(trace).retainers()[:6]] == [
        *("by_header[*]", "by_url[*]", "by_token[*]", "by_card[*]", "fields[*]"),
        "plain['logits']",
    ]


def test_no_secret_enters_the_word_of_a_process_that_is_not_profiled(tmp_path):
    program = "import opmem"
    settings = {"OPMEM_RUN_DIR": tmp_path, "OPMEM_RUN_MAX_TRACE": 1}
    run(sys.executable, "-c", program, "--token", "HUSH", env=settings)
    [word] = tmp_path.glob("*.incomplete")
    assert "--token *** is not profiled" in word.read_text()


def test_no_secret_is_shown_from_an_old_trace(tmp_path):
    old = Path(__file__).parents[1] / "traces" / "version-2" / "secrets.opmem.gz"
    assert gzip.decompress(old.read_bytes()).count(b"HUSH") >= 4
    shown = all_that_is_shown(old, tmp_path)
    assert b"HUSH" not in shown
    assert b"--hf-token *** --batch 8" in shown
    assert b"by_url[*]" in shown

    (tmp_path / "old.opmem.gz").write_bytes(old.read_bytes())
    (tmp_path / "host-1.incomplete").write_text("job.py --token HUSH is not profiled: no room\n")
    result = run(OPMEM, "check", tmp_path, "--max-peak", "1", status=None)
    assert "--token *** is not profiled" in result.stdout + result.stderr
    assert "HUSH" not in result.stdout + result.stderr


def test_no_secret_is_shown_from_a_file_of_pytorchs(tmp_path):
    url = "https://me:HUSH@example.invalid"
    frames = [{"filename": f"{url}/job.py", "name": "main", "line": 1}]
    entry = {"action": "alloc", "addr": 512, "size": 512, "frames": frames, "user_metadata": TOKEN}
    (tmp_path / "s.pickle").write_bytes(pickle.dumps({"segments": [], "device_traces": [[entry]]}))
    place = {"pid": 1, "tid": 1, "ts": 1}
    memory = {"Device Type": 0, "Device Id": -1, "Addr": 64, "Bytes": 64, "Total Allocated": 64}
    events = [
        {"ph": "X", "cat": "user_annotation", "name": f"GET {url}", "dur": 9, **place, "ts": 0},
        {"ph": "i", "cat": "cpu_instant_event", "name": "[memory]", "args": memory, **place},
    ]
    (tmp_path / "t.json").write_text(json.dumps({"traceEvents": events}))
    for name in ("s.pickle", "t.json"):
        shown = all_that_is_shown(tmp_path / name, tmp_path)
        assert b"HUSH" not in shown
        assert b"https://***@example.invalid" in shown
