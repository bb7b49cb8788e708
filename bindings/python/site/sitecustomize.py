"""`opmem run` puts this folder on PYTHONPATH, so that every Python process attaches at start-up."""

import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _run(name, spec):
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def _attach():
    # The program's Python may lack opmem. The copy that we came with serves if the versions match.
    package = os.path.normpath(os.path.join(_HERE, "..", "..", ".."))
    suffix = importlib.machinery.EXTENSION_SUFFIXES[0]
    if not importlib.util.find_spec("opmem") and os.path.exists(f"{package}/_core{suffix}"):
        _run("opmem", importlib.util.spec_from_file_location("opmem", f"{package}/__init__.py"))
    importlib.import_module("opmem._run").attach()


sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
try:
    _attach()
except Exception as error:
    sys.stderr.write(
        f"opmem: {sys.executable} is not profiled ({error}): pip install opmem in its environment\n"
    )

# The program's own sitecustomize, which this one hid.
_own = importlib.machinery.PathFinder.find_spec("sitecustomize")
if _own is not None:
    _run("sitecustomize", _own)
