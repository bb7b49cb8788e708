import atexit
import functools
import gc
import os
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

pytest.register_assert_rewrite("support")

# Reports are fitted to this width, which readline sets for each of xdist's workers.
os.environ.pop("COLUMNS", None)
os.unsetenv("COLUMNS")
atexit.register(gc.unfreeze)  # Triton lists frozen objects as leaks.


def is_jaxs(item):
    return item.path.parent.name == "jax"


def lacks_its_gpu(item):
    if not item.get_closest_marker("gpu"):
        return False
    if is_jaxs(item):
        import jax

        return jax.default_backend() != "gpu"
    import torch

    return not torch.cuda.is_available()


def pytest_runtest_setup(item):
    if is_jaxs(item) and lacks_its_gpu(item):
        pytest.skip("there is no GPU, and the virtual one serves PyTorch only")


@functools.cache
def run_on_virtual_gpu(session, path):
    """Runs a file's GPU tests in one process. Gives their results by name, and its output."""
    from support import on_virtual_gpu, run

    tests = [each.nodeid for each in session.items if each.path == path and lacks_its_gpu(each)]
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder) / "results.xml"
        command = [sys.executable, "-m", "pytest", "-pno:cacheprovider", f"--junitxml={results}"]
        child = run(
            *on_virtual_gpu("h100:2", results),
            *command,
            *tests,
            status=None,
            cwd=session.config.rootpath,
        )
        cases = ElementTree.parse(results).iter("testcase") if results.exists() else ()
    by_name = {case.get("name"): case for case in cases}
    return by_name, child.stdout + child.stderr


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """With no card, a GPU test's result is the one that it had on the virtual GPU."""
    if not lacks_its_gpu(pyfuncitem):
        return None
    if "OPMEM_VIRTUAL_GPU" in os.environ:
        pytest.fail("PyTorch does not see the virtual GPU", pytrace=False)
    results, output = run_on_virtual_gpu(pyfuncitem.session, pyfuncitem.path)
    case = results.get(pyfuncitem.name)
    if case is None:
        pytest.fail(f"it did not run on the virtual GPU:\n{output}", pytrace=False)
    for outcome in case:
        if outcome.tag in ("failure", "error", "skipped"):
            pytest.fail(f"on the virtual GPU:\n{outcome.text}", pytrace=False)
    return True


@pytest.fixture(autouse=True, scope="module")
def _imports_are_frozen():
    """Hides the libraries' million objects from each collection and each search for modules."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _no_garbage_from_earlier_tests():
    """Collected inside a profile, an earlier test's tensors would be frees of older blocks."""
    gc.collect()
