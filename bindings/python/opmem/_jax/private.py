"""The patches to JAX, and its arrays and executables. Private API, written against JAX 0.10."""

from __future__ import annotations

import functools
import os
import re
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import jax
from jax._src import array, compiler, dispatch, dtypes, pjit, stages, traceback_util, xla_bridge
from jax._src.interpreters import pxla
from jax._src.lib import xla_client
from jaxlib import _jax

from opmem import _core
from opmem._jax import dumps
from opmem._jax.errors import UnsupportedDeviceError

COMPILED_EVENT = "/jax/core/compile/backend_compile_duration"
_COPY = "batched_copy_array_to_devices_with_sharding"
_REWRAP = "_rewrap_with_aval_and_sharding"
_OWN_FILES = tuple(os.path.dirname(each.__file__) + os.sep for each in (jax, _jax))
_bits_of: Callable[[Any], int] = functools.cache(dtypes.itemsize_bits)


class Shard(NamedTuple):
    """The part of an array that is on one device."""

    address: int
    size: int
    device: str


class Watcher(Protocol):
    """Each method does its work by calling `run`, and returns what that returns."""

    def execute(self, call: Any, arguments: tuple[Any, ...], run: Callable[[], Any]) -> Any:
        """A compiled function runs."""

    def place(self, run: Callable[[], Any]) -> Any:
        """That function's arguments are put on its devices, which is the last step before it."""

    def transfer(self, sources: Iterable[Any], run: Callable[[], Any]) -> Any:
        """Arrays are made from NumPy's or from other arrays."""

    def borrow(self, capsule: object, run: Callable[[], Any]) -> Any:
        """An array is made from a DLPack capsule: over its memory, or as a copy."""

    def split(self, whole: Any, run: Callable[[], Any]) -> Any:
        """An array gives the arrays on each device, which it makes when first asked."""

    def share(self, owner: Any, run: Callable[[], Any]) -> Any:
        """An array's value is fetched: a NumPy array, perhaps over its memory."""

    def delete(self, deleted: Any, run: Callable[[], Any]) -> Any:
        """An array gives up its memory before it dies."""


def patch(watcher: Watcher) -> Callable[[], None]:
    """Routes JAX through `watcher`, wholly or not at all. Returns the function that undoes it."""

    def construct(run: Callable[[], None], args: tuple[Any, ...]) -> None:
        run()
        watcher.transfer(_nth(args, 3), lambda: args[0])

    # Each gets the original call, ready to run, and its positional arguments.
    actions: dict[tuple[Any, str], Callable[[Any, Any], Any]] = {
        (pxla.ExecuteReplicated, "__call__"): lambda run, args: watcher.execute(
            args[0], args[1:], run
        ),
        (pxla.InputsHandler, "__call__"): lambda run, _: watcher.place(run),
        (xla_client, "batched_device_put"): lambda run, args: watcher.transfer(_nth(args, 2), run),
        (xla_client, _COPY): lambda run, args: watcher.transfer(_nth(args, 0), run),
        # These four make a new array over the memory of others, which then often die.
        (array.ArrayImpl, "__init__"): construct,
        (array.ArrayImpl, _REWRAP): lambda run, args: watcher.transfer(args[:1], run),
        (array.ArrayImpl, "_fully_replicated_shard"): lambda run, args: watcher.transfer(args, run),
        (dispatch._DeferredShardArg, "result_handler"): lambda run, args: watcher.transfer(
            args[1:], run
        ),
        (_jax, "dlpack_managed_tensor_to_buffer"): lambda run, args: watcher.borrow(
            _nth(args, 0), run
        ),
        (array.ArrayImpl, "_arrays"): lambda run, args: watcher.split(args[0], run),
        (array.ArrayImpl, "__array__"): lambda run, args: watcher.share(args[0], run),
        (array.ArrayImpl, "delete"): lambda run, args: watcher.delete(args[0], run),
        # These two disable the C++ fast paths, which would bypass the first patch.
        (pjit, "_get_fastpath_data"): lambda *_: None,
        (stages.Compiled, "__call__"): _call_without_fast_path,
    }
    if hasattr(compiler, "backend_compile_and_load"):  # Without it, only a GPU's plans are lost.
        actions[compiler, "backend_compile_and_load"] = dumps.around_compiler
        actions[pxla.MeshComputation, "compile"] = dumps.around_wrapper
    originals = {place: getattr(*place) for place in actions}
    # These forget the fast paths, and unlike clear_caches recompile nothing. The first reaches
    # only live jit objects: the others have what a dead one left for the next of its function.
    clears = (
        _jax.PjitFunctionCache.clear_all,
        pjit._cpp_pjit_cache_fun_only.clear,
        pjit._cpp_pjit_cache_explicit_attributes.clear,
    )

    def install(functions: dict[tuple[Any, str], Any]) -> None:
        for place, function in functions.items():
            setattr(*place, function)
        for clear in clears:
            clear()

    try:
        install({place: _around(originals[place], action) for place, action in actions.items()})
    except BaseException:
        install(originals)
        raise
    if not isinstance(pjit.config, _ConfigWithTracing):
        pjit.config = _ConfigWithTracing(pjit.config)
        traceback_util.register_exclusion(os.path.dirname(__file__))  # As JAX hides its own.
    return lambda: install(originals)


class _ConfigWithTracing:
    """JAX's settings, as `pjit` sees them from the first profile on.

    Under `jax.no_tracing()`, pjit refuses any call that misses the fast path, as all do in a
    profile and the first does after it. A call that really traces is still refused, further in.
    """

    no_tracing = types.SimpleNamespace(value=False)

    def __init__(self, config: Any) -> None:
        self._config = config

    def __getattr__(self, name: str) -> Any:
        return getattr(self._config, name)


def _around(original: Any, action: Callable[..., Any]) -> Any:
    if hasattr(original, "__set__"):  # An attribute, of which only the reading is watched.
        return property(_around(original.__get__, action), original.__set__)

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        return action(functools.partial(original, *args, **kwargs), args)

    return stand_in


def _nth(args: tuple[Any, ...], index: int) -> Any:
    return args[index] if index < len(args) else ()


def _call_without_fast_path(run: functools.partial[Any], args: tuple[Any, ...]) -> Any:
    """For a function compiled ahead of time, whose fast path is kept for later."""
    if not (hasattr(args[0], "_params") and hasattr(stages.Compiled, "call")):
        _core.warn("adapter_failed", "functions compiled ahead of time may be left out")
        return run()
    return stages.Compiled.call(args[0]._params, *args[1:], **run.keywords)[0]


def compile_with_plan(lowered: Any) -> Any:
    """Compiles ahead of time, in such a way that `read_plan` will find the buffers."""
    platform = lowered._lowering.compile_args["backend"].platform
    return dumps.compile_ahead(lowered) if dumps.is_needed(platform) else lowered.compile()


def call_of(compiled: Any) -> Any:
    """Like what `Watcher.execute` is given, also for a device that is only described."""
    return compiled._executable._unloaded_executable


def first_device_of(call: Any) -> str:
    """For what `call_of` gives."""
    return _device_name(next(iter(call.device_list.addressable_device_list or call.device_list)))


def name_of(call: Any) -> str:
    return str(call.name)


def is_own_source(source: str) -> bool:
    """Whether "f at /path/file.py:3" is in JAX, as each function that runs an eager op is."""
    return source.partition(" at ")[2].startswith(_OWN_FILES)


def devices_of(call: Any) -> list[str]:
    return [_device_name(device) for device in call.xla_executable.local_devices()]


def read_plan(call: Any) -> _core.Plan:
    executable = call.xla_executable
    # Only an executable that can run has one.
    stack = stack_of(getattr(executable, "traceback", None))
    if dump := dumps.of(executable):
        return _core.Plan(name_of(call), dump, stack)
    assignment = executable.get_compiled_memory_stats().serialized_buffer_assignment_proto
    if not assignment:
        raise ValueError(
            "on an accelerator, XLA reports them only while it compiles. Compile inside the "
            "profile, with no persistent cache and no xla_dump flag"
        )
    module = executable.hlo_modules()[0].as_serialized_hlo_module_proto()
    return _core.Plan(name_of(call), module, assignment, stack)


def lines_may_be_stale() -> bool:
    """A hit in the persistent cache has the lines of whichever source was compiled first."""
    return bool(
        jax.config.jax_enable_compilation_cache
        and jax.config.jax_compilation_cache_dir
        and not jax.config.jax_compilation_cache_include_metadata_in_key
    )


def stack_of(traceback: Any) -> list[tuple[str, str, int]]:
    """The frames that are not JAX's own, innermost first."""
    return [
        (frame.file_name, frame.function_name, frame.line_num)
        for frame in (traceback.frames if traceback is not None else ())
        if not frame.file_name.startswith(_OWN_FILES)
    ]


def live_arrays() -> Iterator[Any]:
    """Unlike jax.live_arrays, this starts no backend, which would fix the program's settings."""
    for backend in list(xla_bridge._backends.values()):
        yield from backend.live_arrays()


def arrays_in(values: Iterable[Any]) -> list[Any]:
    """The arrays among `values`, and those inside random keys, references and tokens."""
    arrays = []
    for value in values:
        if not isinstance(value, array.ArrayImpl):
            inside = getattr(value, "_refs", value)
            value = getattr(inside, "_buf", inside)
            value = getattr(value, "_base_array", value)
        if isinstance(value, array.ArrayImpl):
            arrays.append(value)
    return arrays


def parts_of(whole: Any) -> list[Any]:
    """The arrays on each device, which may outlive the whole. On one device, that is itself."""
    return list(whole._arrays)


def shards_of(whole: Any, parts: list[Any]) -> list[Shard]:
    """On the CPU, this waits until the array is ready. One whose computation failed has none."""
    on_host = whole.sharding.memory_kind in ("pinned_host", "unpinned_host")
    devices = [_device_name(part.device) for part in parts]
    # Asking for the address would wait too, but with the GIL, which a queued callback needs.
    if "cpu" in devices and wait_for([whole]) is not None:
        return []
    return [
        Shard(part.unsafe_buffer_pointer(), size, "cpu" if on_host else device)
        for part, device in zip(parts, devices, strict=True)
        if (size := _size_of(part))
    ]


def _size_of(part: Any) -> int:
    if part.size == 0:  # Also a token's array, whose size JAX refuses to give.
        return 0
    size: int = part.on_device_size_in_bytes()
    # XLA packs elements of 2 or 4 bits, for each of which JAX 0.10 reports a byte.
    if (bits := _bits_of(part.dtype)) in (2, 4) and size == part.size:
        return -(-size * bits // 8)
    return size


def wait_for(arrays: list[Any]) -> str | None:
    """Returns why their computation failed, if it did. The program is told as it uses one."""
    try:
        for each in arrays:
            each.block_until_ready()
    except jax.errors.JaxRuntimeError as error:
        return str(error)
    return None


def _device_name(device: Any) -> str:
    if device.platform == "cpu":
        return "cpu"
    if device.platform == "gpu":
        version = device.client.platform_version
        kind = next((each for each in ("cuda", "rocm") if each in version), "gpu")
        return f"{kind}:{device.local_hardware_id or 0}"  # None if it is only described.
    kind = re.sub("[^a-z0-9]", "_", device.platform.lower())[:15]
    if not kind[:1].isalpha():
        raise UnsupportedDeviceError(f"memory on {device.device_kind} devices is left out")
    # Its own id counts the devices of all hosts.
    return f"{kind}:{device.client.local_devices().index(device)}"
