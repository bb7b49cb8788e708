"""JAX functions inside a profile."""

import json
import signal
import threading

import jax
import jax.numpy as jnp
import opmem
import pytest
from support import OPMEM, M, here, kinds_of, rows_of, run, run_python


def product_and_line():
    def f(a, b, i):
        big = a @ b
        small = big @ a
        return big[i, i] + small[i, i]

    return jax.jit(f), here(-4)


def operands(n=8192):
    return jnp.ones((n, 16)), jnp.ones((16, n)), jnp.int32(3)


@pytest.mark.parametrize("compiled", ["inside", "before", "ahead of time"])
def test_case_12_a_temporary_inside_jit_has_its_line(compiled):
    f, line = product_and_line()
    arguments = operands()
    if compiled == "ahead of time":
        f = f.lower(*arguments).compile()
    for _ in range(0 if compiled == "inside" else 3):
        f(*arguments)
    with opmem.profile() as prof:
        assert f(*arguments) == 16 + 16 * 8192
    peak = prof.peak()
    assert peak.by("line")[line] == 268_435_456
    big = peak.blocks[0]
    assert (big.op, big.scope, big.shape) == ("dot_general", "jit(f)", "f32[8192,8192]")
    assert (big.source, big.role) == ("planned", "temporary")
    assert (peak.by("source")["planned"], peak.preexisting_bytes) == (peak.planned_bytes, M + 4)
    assert "in dot_general (test_executions.py:" in str(peak).splitlines()[0]
    assert "the compiler's plan" in str(peak)
    assert "planned, not observed" in prof.key_averages().table()
    assert rows_of(prof)["jit(f)"].count == 1
    assert prof.warnings == []


def test_every_export_holds_the_plan(tmp_path):
    f, line = product_and_line()
    arguments = operands(512)
    with opmem.profile(trace=tmp_path / "t.opmem") as prof:
        result = f(*arguments)
    assert opmem.load(tmp_path / "t.opmem").peak().by("line") == prof.peak().by("line")
    for name in ("chrome", "csv", "html", "json", "pprof", "snapshot"):
        prof.export(tmp_path / name, name)
    holder = json.loads((tmp_path / "json").read_text())["devices"]["cpu"]["peak"]["holders"][0]
    assert (holder["bytes"], holder["line"], holder["source"]) == (M, line, "planned")
    assert "planned" in run("pprof", "-tags", tmp_path / "pprof").stdout
    assert "dot_general" in (tmp_path / "chrome").read_text()
    assert result.shape == ()


def test_an_eager_op_has_the_line_of_this_call_and_not_of_the_first():
    x = jnp.ones((512, 512))
    x @ x
    with opmem.profile(with_stack=True) as prof:
        y, line = x @ x, here()
    assert prof.live().by("line")[line] == y.nbytes
    package = opmem.__path__[0]
    assert not any(package in frame for block in prof.live().blocks for frame in block.stack)


def test_loops_branches_and_grad_keep_their_lines_and_named_scopes():
    def loss(w, x):
        def body(carry, _):
            with jax.named_scope("layer"):
                return jnp.tanh(carry @ w), None

        x, _ = jax.lax.scan(body, x, None, length=8)
        return jax.lax.cond(x[0, 0] > 0, lambda: jnp.sort(x)[0, 1], lambda: x[0, 0])

    x = jnp.ones((256, 256))
    with opmem.profile() as prof:
        jax.jit(jax.grad(loss))(x, x)
    planned = [block for block in prof.peak().blocks if block.source == "planned"]
    assert all(block.line.startswith(__file__) for block in planned if block.size >= x.nbytes)
    assert here(-10) in prof.peak().by("line")
    assert any("while/body" in block.module and "layer" in block.module for block in planned)
    assert any("transpose" in block.module for block in planned)
    assert "sort" in rows_of(prof)


def test_other_threads_and_nested_profiles():
    double = jax.jit(lambda x: 2 * x)
    kept = [double(jnp.ones(M, jnp.uint8))]
    with opmem.profile() as outer, opmem.profile(threads="this") as own:
        thread = threading.Thread(target=lambda: kept.append(double(kept[0])))
        thread.start()
        thread.join()
        with opmem.testing.assert_memory(allocated=M, net=M), opmem.profile() as inner:
            kept.append(double(kept[1]))
    assert rows_of(outer)["jit(<lambda>)"].count == 2
    assert rows_of(own)["jit(<lambda>)"].count == 1
    assert (outer.peak().bytes, inner.peak().bytes) == (3 * M, 2 * M)


def test_a_collection_may_end_one_profile_while_another_starts(monkeypatch):
    def batches():
        with opmem.profile():
            yield

    double, x, abandoned = jax.jit(lambda x: x + x), jnp.ones(M, jnp.uint8), batches()
    next(abandoned)
    monkeypatch.setattr("opmem._jax.private.live_arrays", lambda: abandoned.close() or [x])
    with opmem.profile() as prof:
        double(x)
    assert (prof.peak().bytes, prof.peak().preexisting_bytes) == (2 * M, M)


def test_keys_references_and_callbacks_give_the_same_results():
    def program():
        heard = []
        total = jax.new_ref(jnp.zeros(4))

        @jax.jit
        def f(key):
            key, other = jax.random.split(key)
            total[...] += jax.random.normal(other, (4,))
            jax.debug.callback(lambda value: heard.append(float(value)), total[0], ordered=True)
            return key, jnp.zeros(0)

        key, _ = f(f(jax.random.key(0))[0])
        jax.effects_barrier()
        return jax.random.key_data(key).tolist(), total[...].tolist(), heard

    with opmem.profile() as prof:
        profiled = program()
    assert profiled == program()
    assert set(kinds_of(prof)) <= {"unknown_free"}


def jitted_for_each_call(function, **options):
    return lambda x: jax.jit(function, **options)(x)


@pytest.mark.parametrize("options", [{}, {"static_argnames": "step"}])
def test_a_warm_function_counts_after_its_jit_object_has_died(options):
    f = jitted_for_each_call(lambda x, step=1: x + step, **options)
    x = jnp.ones(M, jnp.uint8)
    f(x)
    with opmem.profile() as prof:
        f(x)
    assert prof.totals().allocated == M


@pytest.mark.parametrize("jit", [jax.jit, jitted_for_each_call])
def test_afterwards_jax_has_its_fast_path_and_recompiles_nothing(jit):
    from jax._src.interpreters import pxla

    traced = []
    f, x = jit(lambda x: traced.append(None) or x + 1), jnp.ones(3)
    f(x)
    before = pxla.ExecuteReplicated.__call__
    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    with opmem.profile():
        f(x)
    f(x)
    assert pxla.ExecuteReplicated.__call__ is before
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pxla.ExecuteReplicated, "__call__", None)  # The fast path never gets there.
        f(x)
    assert len(traced) == 1
    # A new jit object reports its look-up in the cache of traces.
    assert {name.split("/")[-1] for name in events} <= {"jaxpr_trace_duration"}


@pytest.mark.parametrize("use", ["slow(queued)", "jax.device_put(queued, queued.device)"])
def test_a_profile_may_start_while_a_callback_is_queued(use):
    source = f"""
        import faulthandler, jax, jax.numpy as jnp, opmem
        faulthandler.dump_traceback_later(120, exit=True)
        slow = jax.jit(lambda x: jax.lax.fori_loop(0, 20, lambda _, y: jnp.tanh(y @ y), x))
        log = jax.jit(lambda x: jax.debug.callback(float, x[0, 0]) or x / 2)
        queued = jnp.ones((512, 512))
        with opmem.profile():  # The first is slow to start.
            pass
        for _ in range(3):
            queued = log(slow(queued))
        with opmem.profile() as prof:
            {use}
        print(prof.peak().preexisting_bytes >> 20, *(each.kind for each in prof.warnings))
    """
    assert run_python(source).stdout in ("1\n", "1 unknown_free\n")


def test_an_older_array_that_failed_raises_only_in_the_program():
    f, _ = product_and_line()
    failed = f(*operands(1 << 21))
    with opmem.profile() as prof:
        alias = jax.device_put(failed, failed.device)
        with pytest.raises(jax.errors.JaxRuntimeError, match="EXHAUSTED"):
            alias.block_until_ready()
    assert (prof.peak().bytes // M, prof.warnings) == (0, [])


def test_no_tracing_refuses_only_what_traces():
    f, x = jax.jit(lambda x: x + 1), jnp.ones(3)
    other = jnp.ones(4)
    f(x)
    with jax.no_tracing():
        with opmem.profile():
            f(x)
            with pytest.raises(RuntimeError, match="no_tracing"):
                f(other)
        f(x)


@pytest.mark.parametrize("size", [2, 1000])
def test_an_exception_from_a_signal_handler_reaches_the_program(size):
    def handler(*_):
        raise TimeoutError

    f, x = jax.jit(lambda x: x @ x), jnp.ones((size, size))
    f(x)

    def loop():
        signal.setitimer(signal.ITIMER_REAL, 0.002)
        for _ in range(500):
            f(x)

    previous = signal.signal(signal.SIGALRM, handler)
    with opmem.profile() as prof:
        for _ in range(20):
            # JAX wraps one that comes while its C++ has called back into Python.
            with pytest.raises((TimeoutError, ValueError)) as raised:
                loop()
            assert "TimeoutError" in raised.exconly()
    signal.signal(signal.SIGALRM, previous)
    assert not {"adapter_failed", "execution_failed"} & set(kinds_of(prof))


def test_a_call_that_is_refused_has_no_plan():
    f, _ = product_and_line()
    a, b, i = operands()
    f(a, b, i)
    a.delete()
    with opmem.profile() as prof, pytest.raises(RuntimeError, match="deleted"):
        f(a, b, i)
    assert prof.peak().planned_bytes == 0
    assert prof.warnings == []


def test_a_scans_own_ops_do_not_have_the_line_of_an_earlier_scan():
    def body(carry, _):
        return jnp.sin(carry @ carry), carry

    x = jnp.ones((64, 64))
    jax.jit(lambda x: jax.lax.scan(body, x, None, length=4))(x)
    with opmem.profile() as prof:
        jax.jit(lambda x: jax.lax.scan(body, x, None, length=4))(x)
    assert prof.peak().blocks[0].line == here(-1)


def test_a_function_too_large_to_run_is_explained():
    f, line = product_and_line()
    arguments = operands(1 << 21)
    with opmem.profile() as prof, pytest.raises(jax.errors.JaxRuntimeError, match="EXHAUSTED"):
        f(*arguments).block_until_ready()
    assert prof.peak().by("line")[line] == 4 << 42
    assert prof.out_of_memory()[0].requested > 4 << 42
    assert prof.live().planned_bytes == 0
    assert kinds_of(prof) == ["execution_failed"]


@pytest.mark.parametrize(
    ("damage", "kind"),
    [
        ("del jax._src.pjit._get_fastpath_data", "adapter_failed"),
        ("del jax._src.pjit._cpp_pjit_cache_fun_only", "adapter_failed"),
        ("sys.modules['jaxlib._jax'] = None; del sys.modules['jaxlib']._jax", "adapter_failed"),
        ("type(f.lower(x).compile().runtime_executable()).hlo_modules = list", "no_plan"),
    ],
)
def test_a_jax_that_does_not_fit_is_a_warning(damage, kind):
    source = f"""
        import sys, jax, opmem
        f, x = jax.jit(lambda x: x + 1), jax.numpy.ones(3)
        f(x)
        {damage}
        with opmem.profile() as prof:
            y = f(x)
        print(y, [warning.kind for warning in prof.warnings])
    """
    assert run_python(source).stdout == f"[2. 2. 2.] ['{kind}']\n"


def test_under_opmem_run_several_devices_each_have_the_plan(tmp_path):
    source = """if True:
        import jax, numpy
        jax.config.update("jax_num_cpu_devices", 2)  # Refused if we had started the backend.
        mesh = jax.make_mesh((2,), ("x",))
        x = numpy.ones((2, 1 << 20), "u1")[:, ::-1]
        x = jax.device_put(x, jax.NamedSharding(mesh, jax.P("x")))
        parts = [shard.data for shard in jax.jit(lambda x: 2 * x)(x).addressable_shards]
    """
    run(OPMEM, "run", "-o", tmp_path, "--", "python", "-c", source)
    trace = opmem.load(next(tmp_path.iterdir()))
    assert trace.live().planned_bytes == 2 * M
    assert trace.live().bytes // M == 4
    assert trace.warnings == []


def test_the_persistent_cache_keeps_the_plan_and_may_have_stale_lines(tmp_path):
    source = """
        import jax, opmem
        x = jax.numpy.ones((512, 512))
        with opmem.profile() as prof:
            jax.jit(lambda x: jax.numpy.sort(x @ x)[0, 0])(x)
        print(prof.peak().planned_bytes >> 20, *(warning.kind for warning in prof.warnings))
    """
    env = {"JAX_COMPILATION_CACHE_DIR": tmp_path, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0}
    assert [run_python(source, env=env).stdout for _ in range(2)] == ["1 stale_lines\n"] * 2


@pytest.mark.gpu
def test_on_a_gpu_the_plan_goes_to_its_device():
    f, line = product_and_line()
    arguments = jax.device_put(operands(), jax.devices("gpu")[0])
    with opmem.profile() as prof:
        result = f(*arguments)
    assert prof.peak("cuda").by("line")[line] >= 268_435_456
    assert prof.live("cuda").planned_bytes == result.nbytes
    assert prof.peak("cpu").planned_bytes == 0
