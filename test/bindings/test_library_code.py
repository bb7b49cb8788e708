"""One rule tells library code from the user's: in stacks, in Python and in PyTorch's own files."""

import json
import os
import pickle

import numpy
import opmem
import pytest
from opmem._library_code import is_library_file, path_in_package

FILES = {
    "/venv/lib/python3.12/site-packages/trl/trainer.py": True,
    "/usr/lib/python3/dist-packages/yaml/loader.py": True,
    "/opt/conda/lib/python3.10/contextlib.py": True,
    "/tmp/torchinductor_me/ab/cabc.py": True,
    "<frozen importlib._bootstrap>": True,
    "<eval_with_key>.3": True,
    "/home/me/train.py": False,
    "/home/me/my-packages/model.py": False,
    "<string>": False,
    "<stdin>": False,
    "<command-1234>": False,
}


def line_in_a_profile(file):
    exec(compile("def make(): return numpy.ones(1 << 16)", file, "exec"), names := {"numpy": numpy})
    exec(compile("def main(): return make()", "main.py", "exec"), names)
    with opmem.profile(with_stack=True) as results:
        names["main"]()
    return next(iter(results.peak().by("line")))


def line_in_a_snapshot(file, path):
    frames = [{"filename": name, "name": "f", "line": 1} for name in (file, "main.py")]
    block = {"size": 512, "requested_size": 512, "state": "active_allocated", "frames": frames}
    segment = {"device": 0, "address": 4096, "total_size": 512, "stream": 0, "blocks": [block]}
    path.write_bytes(pickle.dumps({"segments": [segment], "device_traces": [[]]}))
    return next(iter(opmem.load(path).peak("cuda:0").by("line")))


@pytest.mark.parametrize(("file", "is_library"), FILES.items())
def test_every_user_of_the_rule_agrees(file, is_library, tmp_path):
    expected = "main.py:1" if is_library else f"{file}:1"
    assert is_library_file(file) == is_library
    assert line_in_a_profile(file) == expected
    assert line_in_a_snapshot(file, tmp_path / "snapshot.pickle") == expected


def test_this_interpreters_libraries_are_known_wherever_they_are():
    assert all(is_library_file(module.__file__) for module in (json, numpy, opmem))
    assert not is_library_file(__file__)
    assert not is_library_file(os.fsdecode(b"/home/me/\xff.py"))


def test_a_librarys_file_is_named_from_its_package():
    assert path_in_package("/a/site-packages/b/site-packages/trl/x.py") == "trl/x.py"
    assert path_in_package("/home/me/my-packages/model.py") == ""
