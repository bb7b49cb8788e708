"""Tells the user's own code from that of libraries, by the rule that marks a trace's frames."""

import functools
import os
import sysconfig

from opmem import _core


@functools.cache
def declare_folders() -> None:
    """Tells the rule where this interpreter keeps its libraries."""
    paths = sysconfig.get_paths()
    folders = [paths[name] for name in ("stdlib", "platstdlib", "purelib", "platlib", "scripts")]
    folders.append(os.path.dirname(__file__))
    if generated := os.environ.get("TORCHINDUCTOR_CACHE_DIR"):
        folders.append(os.path.abspath(generated))
    _core.set_library_folders([os.fsencode(os.path.join(folder, "")) for folder in folders])


def is_library_file(file: str) -> bool:
    """Whether a code object's file is in an installed package, the standard library or opmem, or
    is generated code."""
    declare_folders()
    return _core.is_library_file(os.fsencode(file))


def path_in_package(file: str) -> str:
    """`torch/nn/functional.py` for that file in site-packages. Empty for a file elsewhere."""
    return os.fsdecode(_core.path_in_package(os.fsencode(file)))
