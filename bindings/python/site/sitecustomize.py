"""`opmem run` puts this folder on PYTHONPATH, so that every Python process attaches at start-up."""

import _signal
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


def _mark_incomplete(cause):
    """So that `opmem check` does not take the other traces for the whole run."""
    try:
        name = f"{os.uname().nodename}-{os.getpid()}.incomplete"
        path = os.path.join(os.environ["OPMEM_RUN_DIR"], name)
        os.access(f"/dev/null/opmem keep {path}", os.F_OK)  # As opmem._sandbox.keep does.
        with open(path, "ab") as file:
            file.write(os.fsencode(cause))
    except (KeyError, OSError):
        pass


sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
# A pool may end a worker that is still starting. Its trace is whole only once it has attached.
_mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, [_signal.SIGTERM])
try:
    _attach()
except Exception as error:
    _cause = f"{sys.executable} is not profiled ({error}): pip install opmem in its environment\n"
    sys.stderr.write(f"opmem: {_cause}")
    _mark_incomplete(_cause)
finally:
    _signal.pthread_sigmask(_signal.SIG_SETMASK, _mask)

# The program's own sitecustomize, which this one shadows.
_own = importlib.machinery.PathFinder.find_spec("sitecustomize")
if _own is not None:
    _run("sitecustomize", _own)
