"""A profile leaves torch as it found it."""

import ast
import gc
from pathlib import Path

import opmem
import pytest
import torch
from support import run_python

ATTRIBUTES = """
import sys, types, opmem, torch

def attributes():
    '''What each of torch's modules and classes holds, but for plain data that torch itself sets.'''
    modules = [each for name, each in list(sys.modules.items()) if name.split(".")[0] == "torch"]
    classes = [each for m in modules for each in vars(m).values() if issubclass(type(each), type)]
    found = {}
    for owner in modules + classes:
        for name, value in list(vars(owner).items()):
            if name.startswith("_global_") and isinstance(value, dict):
                found[id(owner), name] = list(value.values())
            elif callable(value) or hasattr(type(value), "__get__"):
                found[id(owner), name] = [value]
    return found

def changed(before):
    now = attributes()
    return {key[1] for key in before if list(map(id, before[key])) != list(map(id, now[key]))}

EVERYTHING = dict(record_shapes=True, with_stack=True, with_modules=True, with_tensors=True)
"""


def test_torchs_attributes_come_back_when_the_last_profile_ends():
    run_python(f"""{ATTRIBUTES}
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters())
def step():
    model(torch.ones(4)).sum().backward()
    optimizer.step()
step()

before, finders = attributes(), list(sys.meta_path)
first, second = opmem.profile(**EVERYTHING), opmem.profile(**EVERYTHING)
first.start(), second.start(), step(), first.stop()
assert changed(before) >= {{"_enable_profiler", "_global_forward_hooks", "_optimizer_step_code"}}
second.stop()
assert changed(before) == set(), changed(before)
assert sys.meta_path == finders
with torch.profiler.profile():
    step()
""")


def test_modules_that_were_imported_during_a_profile_keep_nothing_of_ours():
    run_python(f"""{ATTRIBUTES}
with opmem.profile(**EVERYTHING):
    import torch._dynamo, torch.export._trace
for (_, name), values in attributes().items():
    for value in values:
        if type(value) is types.FunctionType:
            assert not value.__globals__.get("__name__", "").startswith("opmem"), name
""")


def test_an_interrupt_while_the_adapter_attaches_leaves_no_patch(monkeypatch):
    from opmem import _torch

    def interrupt(*_):
        raise KeyboardInterrupt

    _torch.prepare()
    options = opmem.profile(with_modules=True)._options
    start = torch.autograd.profiler._enable_profiler
    monkeypatch.setattr(gc, "get_objects", interrupt)
    with pytest.raises(KeyboardInterrupt):
        _torch.attach(options)
    monkeypatch.undo()
    with opmem.profile(with_modules=True):
        pass
    assert torch.autograd.profiler._enable_profiler is start
    assert not torch.nn.modules.module._global_forward_hooks


def test_only_one_file_names_what_is_private_to_torch():
    for path in (Path(opmem.__file__).parent / "_torch").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute) and path.name != "private.py":
                is_private = node.attr.startswith("_") and not node.attr.endswith("__")
                assert not is_private or ast.unparse(node.value) in ("self", "super()", "sys"), path
