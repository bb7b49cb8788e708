"""Files that are cut, foreign, or past a limit get an error that names the cause."""

import collections
import gzip
import io
import os
import pickle
import resource
import zipfile

import opmem
import pytest
from support import OPMEM, M, run


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_that_would_run_code_is_refused_by_name(tmp_path, protocol):
    (tmp_path / "bad").write_bytes(pickle.dumps(MakesFolder(tmp_path / "made"), protocol))
    with pytest.raises(opmem.Error, match=r"asks for posix\.mkdir: opmem runs no code"):
        opmem.load(tmp_path / "bad")
    assert not (tmp_path / "made").exists()


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("data.pkl", b"")
    return buffer.getvalue()


def containing_itself():
    segments = []
    segments.append(segments)
    return pickle.dumps({"segments": segments})


def doubled(times):
    """A few hundred bytes, which name 2^times lists."""
    lists = []
    for _ in range(times):
        lists = [lists, lists]
    return pickle.dumps({"segments": lists})


def snapshot(*entries, **rest):
    return pickle.dumps({"segments": [], "device_traces": [list(entries)], **rest})


ALLOC = {"action": "alloc", "addr": 512, "size": 512}
BLOCKS = [{"size": 512, "state": "inactive"}] * 1000
SEGMENT = {"address": 0, "total_size": 512, "blocks": BLOCKS}
REFUSED = {
    "collections.OrderedDict": lambda: snapshot(settings=collections.OrderedDict()),
    r"asks for \x1b[2J.a": lambda: b"\x80\x02c\x1b[2J\na\n.",
    "a call (REDUCE)": lambda: b"\x80\x02))R.",
    "protocol 0: save it with protocol 2 to 5": lambda: pickle.dumps({"segments": []}, 0),
    "protocol 6": lambda: b"\x80\x06}.",
    "no PyTorch memory snapshot": lambda: pickle.dumps({"loss": [1, 2, 3]}),
    "zip archive": zipped,
    "contains itself": containing_itself,
    "'segments' is not what PyTorch writes": lambda: doubled(90),
    "nested more than 100 deep": lambda: doubled(101),
    "data is nested more than 100": lambda: b"\x80\x02" + b"(" * M,
    "is nested more than": lambda: b"[" * M,
    "one value in two bytes": lambda: gzip.compress(b"\x80\x04" + b"]" * 32 * M, 1),
    "more than one value in two": lambda: gzip.compress(b"\x80\x04N" + b"\x94" * 32 * M, 1),
    "single value of more than 16 MiB": lambda: b"\x80\x04\x8d" + b"\xff" * 8,
    "damaged at byte 7": lambda: b"\x80\x02}r\xff\xff\xff\x7f.",
    "damaged at byte 3": lambda: b"\x80\x02h\x00.",
    "one list in several places": lambda: snapshot(segments=[SEGMENT] * 1000),
    "'device_traces' has no valid 'size'": lambda: snapshot(ALLOC, {**ALLOC, "size": -1}),
    "has no valid 'addr'": lambda: snapshot({**ALLOC, "addr": "0x200"}),
    "between 0 and 254": lambda: snapshot(segments=[{**SEGMENT, "device": 1 << 40}]),
    "a file takes one snapshot": lambda: snapshot(ALLOC) * 2,
    "snapshot that was saved as JSON": lambda: b'{"segments": [], "device_traces": [[]]}',
    "unexpected '}'": lambda: b'{"traceEvents": [],}',
    "nor valid JSON: parse error at line 2": lambda: b'{"traceEvents":\n[1 2]}',
    "not an opmem trace, a PyTorch memory snapshot or a torch.profiler trace": lambda: b"a,b\n",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_the_error_names_the_cause_within_a_memory_cap(tmp_path, cause):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (400 * M, 400 * M))

    (tmp_path / "bad").write_bytes(REFUSED[cause]())
    assert cause in run(OPMEM, "report", tmp_path / "bad", status=2, preexec_fn=cap).stderr


@pytest.mark.parametrize("name", ["ring", "plain"])
def test_a_file_that_is_cut_anywhere_says_so(dumps, tmp_path, name):
    whole = dumps[name].read_bytes().strip()
    packed = gzip.compress(whole)
    cuts = [whole[:size] for size in range(1, len(whole), 37)]
    for content in [*cuts, whole[:-1], packed[:-1], packed[: len(packed) // 2]]:
        (tmp_path / "cut").write_bytes(content)
        with pytest.raises(opmem.Error, match="cut short"):
            opmem.load(tmp_path / "cut")
