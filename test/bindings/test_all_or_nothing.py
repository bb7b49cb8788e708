"""A start, stop or scheduled step that raises leaves nothing behind."""

import asyncio
import contextlib
import ctypes
import inspect
import itertools
import os
import signal
import sys
import threading
from pathlib import Path

import jax
import numpy as np
import opmem
import pytest
import torch
from jax._src.interpreters import pxla
from support import M, kinds_of, run_python
from torch.nn.modules import module as torch_modules

PACKAGE = str(Path(opmem.__file__).parent)
REAL_EXECUTE = pxla.ExecuteReplicated.__call__


def process_state():
    """All that a profile changes while it records."""
    return {
        "finders": list(sys.meta_path),
        "hooks": [len(v) for n, v in vars(torch_modules).items() if n.endswith("_hooks")],
        "optimizer": dict(vars(torch.optim.Optimizer)),
        "jax is patched": pxla.ExecuteReplicated.__call__ is not REAL_EXECUTE,
        "handlers": [signal.getsignal(number) for number in signal.valid_signals()],
    }


@pytest.fixture
def clean():
    """Returns a check that the process is as it was, and that a profile records nothing."""
    with opmem.profile(with_modules=True):  # What the adapters do once is done.
        jax.numpy.ones(1)
    # A program that was started in the background ignores SIGINT.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    before = process_state()

    def check(prof):
        assert process_state() == before
        with contextlib.suppress(RuntimeError):  # It may have no results.
            allocated = prof.totals().allocated
            np.ones(M)
            assert prof.totals().allocated == allocated

    yield check
    signal.signal(signal.SIGINT, previous)


def assert_stopped(prof):
    with pytest.raises(RuntimeError, match="not running"):
        prof.stop()


@contextlib.contextmanager
def signal_at(moment, number=signal.SIGINT):
    """Sends a real signal as opmem's Python code first comes to its nth line or call."""
    seen, sent = set(), []

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(PACKAGE) or sent:
            return None
        if event in ("call", "line"):
            seen.add((frame.f_code, frame.f_lineno, event))
            if len(seen) > moment:
                sent.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
                signal.raise_signal(number)
        return trace

    sys.settrace(trace)
    try:
        yield sent
    finally:
        sys.settrace(None)


def interrupted(moment, action):
    """Where the interrupt came, or None if the action ended first."""
    try:
        with signal_at(moment) as sent:
            action()
    except KeyboardInterrupt:
        return sent[0]
    assert not sent, "the interrupt was lost"
    return None


def test_an_interrupt_anywhere_in_a_with_statement(clean):
    prof, places = opmem.profile(with_modules=True, with_stack=True), []

    def block():
        with prof:
            pass

    while place := interrupted(len(places), block):
        places.append(place)
        clean(prof)
        assert_stopped(prof)
    assert all(any(part in place for place in places) for part in ("_torch", "_jax", "_numpy"))
    with prof:
        torch.nn.Linear(4, 4)(torch.ones(4))
    assert "parameter" in prof.peak().by("role")


def test_an_interrupted_start_leaves_no_trace_file_in_the_next_ones_way(clean, tmp_path):
    prof = opmem.profile(trace=tmp_path / "run.opmem")
    for moment in itertools.count():
        if not interrupted(moment, prof.start):
            break
        clean(prof)
        assert_stopped(prof)
        assert os.listdir(tmp_path) == []
    prof.stop()
    assert os.listdir(tmp_path) == ["run.opmem"]


def test_an_interrupted_stop_keeps_the_results(clean):
    for moment in itertools.count():
        prof = opmem.profile()
        prof.start()
        np.ones(M, np.uint8)
        place = interrupted(moment, prof.stop)
        clean(prof)
        assert_stopped(prof)
        assert prof.totals().peak >= M
        if not place:
            break


def test_an_interrupted_step_ends_its_cycle_and_the_profile_can_still_be_stopped(clean):
    for moment in itertools.count():
        prof = opmem.profile(schedule=lambda _: torch.profiler.ProfilerAction.RECORD_AND_SAVE)
        prof.start()
        if not interrupted(moment, prof.step):
            prof.stop()
            break
        clean(prof)
        with pytest.raises(RuntimeError, match="already running"):
            prof.start()
        prof.stop()
        clean(prof)


def test_a_handler_runs_once_and_asyncio_hears_each_signal_once():
    async def main():
        heard, expected = [], 0
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, heard.append, "loop")
        signal.signal(signal.SIGUSR1, lambda *_: heard.append("handler"))
        while True:
            with signal_at(expected, signal.SIGUSR1) as sent, opmem.profile():
                pass
            if not sent:
                return heard, expected
            expected += 1
            while heard.count("loop") < expected:
                await asyncio.sleep(0)

    heard, expected = asyncio.run(main())
    assert heard.count("handler") == heard.count("loop") == expected > 50


def test_the_systems_own_action_for_a_signal_stays():
    def action():
        raw = ctypes.create_string_buffer(256)
        assert ctypes.CDLL(None).sigaction(signal.SIGUSR2, None, raw) == 0
        return raw[:8], raw[136:140]  # The handler and the flags.

    previous = signal.signal(signal.SIGUSR2, lambda *_: None)
    signal.siginterrupt(signal.SIGUSR2, False)
    before = action()
    with opmem.profile():
        pass
    assert action() == before
    signal.signal(signal.SIGUSR2, previous)


def test_another_thread_can_start_and_stop(clean):
    prof = opmem.profile(with_modules=True)
    for action in (prof.start, prof.stop):
        thread = threading.Thread(target=action)
        thread.start()
        thread.join()
    clean(prof)
    assert prof.warnings == []


def test_a_second_start_leaves_the_first_running():
    with opmem.profile() as prof:
        with pytest.raises(RuntimeError, match="already running"), prof:
            pass
        np.ones(M, np.uint8)
    assert prof.totals().peak >= M


def test_a_bad_schedule_stops_the_recording_and_the_cycle_is_still_reported(clean):
    reported = []
    prof = opmem.profile(schedule=lambda step: ["RECORD", 7][step], on_trace_ready=reported.append)
    with prof:
        with pytest.raises(ValueError, match="not a ProfilerAction"):
            prof.step()
        clean(prof)
    assert reported == [prof]
    prof.step_num = 1
    with pytest.raises(ValueError, match="not a ProfilerAction"):
        prof.start()
    assert_stopped(prof)


def test_on_trace_ready_may_raise_and_has_the_programs_own_handlers(clean):
    def fail(prof):
        clean(prof)
        raise OSError("the disk is full")

    prof = opmem.profile(schedule=lambda _: "RECORD_AND_SAVE", on_trace_ready=fail)
    prof.start()
    with pytest.raises(OSError, match="full"):
        prof.step()
    clean(prof)
    prof.step()
    with pytest.raises(OSError, match="full"):
        prof.stop()
    clean(prof)
    assert_stopped(prof)


def test_an_adapter_that_fails_as_it_leaves_is_a_warning_and_the_others_leave(clean, monkeypatch):
    monkeypatch.setattr("opmem._numpy.attach", lambda _: lambda: 1 / 0)
    with opmem.profile(with_modules=True) as prof:
        pass
    clean(prof)
    assert kinds_of(prof) == ["adapter_failed"]


def test_an_adapter_that_exits_as_it_joins_takes_the_others_back(clean, monkeypatch):
    monkeypatch.setattr("opmem._numpy.attach", lambda _: sys.exit())
    prof = opmem.profile(with_modules=True)
    with pytest.raises(SystemExit):
        prof.start()
    clean(prof)
    assert_stopped(prof)


def test_the_adapters_compile_can_be_interrupted(tmp_path):
    compiler = tmp_path / "compiler"
    compiler.write_text("#!/bin/sh\nkill -INT $PPID\nexec sleep 1000\n")
    compiler.chmod(0o755)
    source = """
        import signal, sys, torch, opmem
        signal.signal(signal.SIGINT, signal.default_int_handler)
        finders = list(sys.meta_path)
        try:
            opmem.profile().start()
        except KeyboardInterrupt:
            print(sys.meta_path == finders)
    """
    assert run_python(source, env={"CXX": compiler, "OPMEM_CACHE_DIR": tmp_path}).stdout == "True\n"


def test_the_guarded_methods_still_read_as_methods():
    assert str(inspect.signature(opmem.profile().start)) == "() -> 'None'"
    assert opmem.profile.stop.__doc__.startswith("Stops the profile")
