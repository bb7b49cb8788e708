"""Lets profiles take Python stacks."""

import atexit
import functools
import os
import sysconfig

from opmem import _core, _decorators, _marks, _spans, _tasks


@functools.cache
def provide() -> bool:
    """Returns whether this Python allows it."""
    paths = sysconfig.get_paths()
    folders = [paths[name] for name in ("stdlib", "platstdlib", "purelib", "platlib", "scripts")]
    folders.append(os.path.dirname(__file__))
    if generated := os.environ.get("TORCHINDUCTOR_CACHE_DIR"):
        folders.append(os.path.abspath(generated))
    atexit.register(_core.withdraw_stacks)
    prefixes = [os.fsencode(os.path.join(folder, "")) for folder in folders]
    for own in (_marks.step, _spans.is_being_compiled, _decorators.inside, _tasks.owner):
        _core.hide_frames(own.__code__.co_filename)
    return _core.provide_stacks(prefixes)
