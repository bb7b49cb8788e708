"""The buffer assignments of GPU executables, which XLA gives only in a dump as it compiles."""

from __future__ import annotations

import contextlib
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from opmem._jax.errors import warn_on_error

# By JAX's wrapper of an executable, as XLA's own object takes no weak reference.
_dumps: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()
_this_thread = threading.local()


def is_needed(platform: str) -> bool:
    return platform in ("gpu", "cuda", "rocm")


def of(executable: Any) -> bytes | None:
    """None for one that was compiled before the profile, or came from the persistent cache."""
    for reference in _dumps.keyrefs():
        wrapper = reference()
        if wrapper is not None and wrapper.xla_executable is executable:
            return _dumps[wrapper]
    return None


def compile_ahead(lowered: Any) -> Any:
    """Compiles anew, with a dump."""
    with tempfile.TemporaryDirectory(prefix="opmem-xla-") as folder:
        compiled = lowered.compile({"xla_dump_to": folder, "xla_dump_hlo_as_proto": True})
        if dump := _read(folder):
            _dumps[compiled._executable] = dump
    return compiled


def around_compiler(run: Callable[[], Any], arguments: tuple[Any, ...]) -> Any:
    """For XLA's compiler. JAX has made its cache's key by now, so the options change none."""
    with contextlib.ExitStack() as stack:
        folder = None
        with warn_on_error:
            backend, _, _, options = arguments[:4]
            debug = options.executable_build_options.debug_options
            flags = f"{os.environ.get('XLA_FLAGS')} {options.env_option_overrides}"
            if is_needed(backend.platform) and not debug.xla_dump_to and "xla_dump" not in flags:
                folder = stack.enter_context(_dumping(debug))
        executable = run()
        with warn_on_error:
            _this_thread.dump = folder and _read(folder)
        return executable


def around_wrapper(run: Callable[[], Any], _: tuple[Any, ...]) -> Any:
    """For the function that calls the compiler, and wraps what it gives."""
    _this_thread.dump = None
    wrapper = run()
    with warn_on_error:
        if dump := vars(_this_thread).pop("dump", None):
            _dumps[wrapper] = dump
    return wrapper


@contextlib.contextmanager
def _dumping(debug: Any) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="opmem-xla-", ignore_cleanup_errors=True) as folder:
        debug.xla_dump_to, debug.xla_dump_hlo_as_proto = folder, True
        try:
            yield folder
        finally:
            debug.xla_dump_to, debug.xla_dump_hlo_as_proto = "", False


def _read(folder: str) -> bytes | None:
    # The autotuner's trial modules are numbered after the one that they are made for.
    paths = sorted(Path(folder).glob("*after_optimizations.hlo.pb"))
    return paths[0].read_bytes() if paths else None
