"""Makes each execution of a compiled function a scope that holds XLA's planned buffers."""

from __future__ import annotations

import os
import re
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax

from opmem import _core
from opmem._jax import dlpack, donations, private, signature
from opmem._jax.arrays import Arrays, Block
from opmem._jax.errors import warn_on_error
from opmem._jax.roles import FunctionRoles, roles_of
from opmem._signals import came_from_handler


class _Function(NamedTuple):
    """What is read from an executable as it first runs in a profile."""

    plan: _core.Plan
    warning: tuple[str, str] | None
    roles: FunctionRoles
    step_name: str | None  # None for one of JAX's own, whose calls are no steps.
    donor: donations.Donor | None
    devices: list[str]


class ExecutionWatch:
    """The patches to JAX, which all profiles share. A `private.Watcher`."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # A collection may close a generator that is in a profile.
        self._users = 0
        self._unpatch: Callable[[], None] | None = None
        self._arrays = Arrays()
        self._donations = donations.Donations()
        self._this_thread = threading.local()
        for function in (_explain, private.patch):
            _core.hide_frames(function.__code__.co_filename)
        self._functions: weakref.WeakKeyDictionary[Any, _Function] = weakref.WeakKeyDictionary()
        os.register_at_fork(after_in_child=self._renew_locks)
        # Never removed: it does nothing between profiles, and JAX iterates over its listeners
        # without a copy.
        jax.monitoring.register_event_duration_secs_listener(_count_compilation)

    def _renew_locks(self) -> None:
        """In a forked child, the thread that held one is gone."""
        self._lock = threading.RLock()
        self._arrays.renew_lock()

    def join(self) -> Callable[[], None]:
        """Returns the function that leaves."""
        with self._lock:
            self._users += 1
            try:
                self._arrays.begin_profile()
                if self._unpatch is None:
                    self._unpatch = private.patch(self)
            except BaseException:
                self._leave()
                raise
        return self._leave

    def _leave(self) -> None:
        with warn_on_error:
            self._donations.settle()
        with self._lock:
            self._donations = donations.Donations() if self._users == 1 else self._donations
            self._users -= 1
            if self._users == 0:
                if unpatch := self._unpatch:
                    self._unpatch = None
                    unpatch()
                self._arrays.close()
                self._arrays = Arrays()

    def execute(self, call: Any, arguments: tuple[Any, ...], run: Callable[[], Any]) -> Any:
        execution = donor = None
        with warn_on_error:
            self._donations.settle()
        with warn_on_error:
            taken = private.arrays_in(arguments)
            self._arrays.use(taken)
            plan, _, roles, step_name, donor, devices = self._function_of(call)
            if step_name is not None:
                _core.begin_call(step_name)
            self._arrays.label(arguments, roles.arguments)
            execution = _core.Execution(plan, devices)
            if not (wants_facts := _core.wants_facts()) or len(devices) > 1:
                donor = None
            if wants_facts:
                self._arrays.take(arguments, *((donor.number, donor.names) if donor else (0, ())))
        if execution is None:
            return run()

        unused: list[Block] | None = None  # The plan's results that no array has taken.
        failure = None
        self._this_thread.execution = execution
        try:
            results = run()
            execution.launch()
            unused = execution.results()
            with warn_on_error:
                made = private.arrays_in(results)
                # On the CPU, the kernels' heap blocks must come while the scope is open.
                failure = private.wait_for(made) if devices[0] == "cpu" else None
                if failure is None:
                    self._arrays.add_results(made, unused)
                    self._arrays.label(results, roles.results)
                    if donor is not None:
                        self._donations.after_call(donor, arguments)
            return results
        except jax.errors.JaxRuntimeError as error:
            failure = str(error)
            raise
        finally:
            vars(self._this_thread).pop("execution", None)
            with warn_on_error:
                for block in execution.results() if unused is None else unused:
                    _core.ArrayBlock(block, True)  # Dies at once.
                for donated in [array for array in taken if array.is_deleted()]:
                    self._arrays.release_aliases(donated, only_deleted=True)
            execution.end()
            if failure is not None and execution.results():  # Else it was never launched.
                _explain(private.name_of(call), failure, devices[0])

    def _function_of(self, call: Any) -> _Function:
        function = self._functions.get(call)
        if function is None:
            function = self._functions[call] = _read_function(call)
        if function.warning is not None:
            _core.warn(*function.warning)
        return function

    def place(self, run: Callable[[], Any]) -> Any:
        # Taken first: placing an argument may run another function.
        execution = vars(self._this_thread).pop("execution", None)
        placed = run()
        if execution is not None:
            execution.launch()
        return placed

    def transfer(self, sources: Iterable[Any], run: Callable[[], Any]) -> Any:
        with warn_on_error:
            self._arrays.use(private.arrays_in(sources))
        made = run()
        with warn_on_error:
            copies = private.arrays_in(made if isinstance(made, list) else [made])
            shared = {each.ctypes.data for each in sources if hasattr(each, "ctypes")}
            self._arrays.add_copies(copies, shared)
        return made

    def borrow(self, capsule: object, run: Callable[[], Any]) -> Any:
        shared = set()
        with warn_on_error:
            shared.add(dlpack.address_in(capsule))
        made = run()
        with warn_on_error:
            self._arrays.add_copies([made], shared)
        return made

    def delete(self, deleted: Any, run: Callable[[], Any]) -> Any:
        with warn_on_error:
            self._arrays.release_aliases(deleted, only_deleted=False)
        return run()

    def split(self, whole: Any, run: Callable[[], Any]) -> Any:
        parts = run()
        with warn_on_error:
            self._arrays.add_parts(parts or (), whole)
        return parts

    def share(self, owner: Any, run: Callable[[], Any]) -> Any:
        made = run()
        with warn_on_error:
            self._arrays.add_view(made, owner)
        return made


def _count_compilation(event: str, _seconds: float, /, **details: str | int) -> None:
    if event == private.COMPILED_EVENT and not donations.is_compiling_trial():
        _core.count_compilation(str(details.get("fun_name", "a function")))


def _read_function(call: Any) -> _Function:
    devices = private.devices_of(call)
    plan, warning = _read_plan(call)
    try:
        known = signature.of_running_call(call)
        is_jaxs = known is None or private.is_own_source(known.source)
        roles = roles_of(known)
        signature.label_plan(plan, call, *roles)
        donor = None if is_jaxs else donations.Donor.of(known)
    except Exception as error:
        if came_from_handler(error):
            raise
        roles, is_jaxs, donor = roles_of(None), True, None
        missing = f"the roles in {private.name_of(call)} are left out: {error!r}"
        warning = warning or ("roles_incomplete", missing)
    step_name = None if is_jaxs else private.name_of(call)
    return _Function(plan, warning, roles, step_name, donor, devices)


def _read_plan(call: Any) -> tuple[_core.Plan, tuple[str, str] | None]:
    name = private.name_of(call)
    try:
        plan = private.read_plan(call)
    except Exception as error:
        if came_from_handler(error):
            raise
        return _core.Plan(name), ("no_plan", f"the temporaries of {name} are left out: {error}")
    if not private.lines_may_be_stale():
        return plan, None
    return plan, (
        "stale_lines",
        "a function from JAX's persistent cache may have another source's lines: "
        "set jax_compilation_cache_include_metadata_in_key",
    )


def _explain(name: str, failure: str, device: str) -> None:
    _core.warn("execution_failed", f"{name} failed: all its planned buffers still count")
    if size := re.search(r"RESOURCE_EXHAUSTED.*? (\d+) bytes", failure):
        _core.report_out_of_memory(int(size[1]), device)
    elif size := re.search(r"RESOURCE_EXHAUSTED.*? (\d+(?:\.\d+)?)(B|[KMGT]iB)\b", failure):
        # A GPU's allocator rounds the figure.
        unit = 1024 ** "BKMGT".index(size[2][0])
        _core.report_out_of_memory(round(float(size[1]) * unit), device)
