"""Lets profiles take Python stacks."""

import atexit
import functools

from opmem import _core, _decorators, _library_code, _marks, _spans, _tasks


@functools.cache
def enable() -> bool:
    """Returns whether this Python allows it."""
    _library_code.declare_folders()
    atexit.register(_core.disable_stacks)
    for own in (_marks.step, _spans.is_being_compiled, _decorators.inside, _tasks.owner):
        _core.hide_frames(own.__code__.co_filename)
    return _core.enable_stacks()
