"""The plan's peak, against the heap trace that XLA dumps when it assigns buffers."""

import collections

import jax
import jax.numpy as jnp
import opmem
import pytest
from support import M, here


def fields(message):
    """A protobuf message's numbers and submessages, by field number."""
    found, bytes_left = collections.defaultdict(list), iter(message)

    def number(first):
        return first if first < 128 else first - 128 + 128 * number(next(bytes_left))

    for first in bytes_left:
        tag, kind = divmod(number(first), 8)
        value = number(next(bytes_left))
        found[tag].append(value if kind == 0 else bytes(next(bytes_left) for _ in range(value)))
    return found


def peak_of_heap_trace(dump):
    assignment = fields(fields(dump)[3][0])
    sizes = {sum(buffer[1]): sum(buffer[2]) for buffer in map(fields, assignment[1])}
    (trace,) = assignment[4]
    owners, peak = {}, 0
    for event in map(fields, fields(trace)[1]):
        kind, buffer = sum(event[1]), sum(event[2])
        if kind == 1:
            del owners[buffer]
        else:
            owners[buffer] = buffer if kind == 0 else sum(event[5])
        peak = max(peak, sum(sizes[owner] for owner in set(owners.values())))
    return peak


def scan(w, x):
    _, stacked = jax.lax.scan(lambda carry, _: (jnp.tanh(carry @ w),) * 2, x, None, length=16)
    return jnp.sort(stacked)[0, 0, 0]


def cond(w, x):
    def large():
        return jnp.sort(jnp.tile(x, (8, 1)) @ w)[:256]

    return jnp.sort(jax.lax.cond(x[0, 0] > 0, large, lambda: x @ w))[0, 0]


def loop_in_loop(w, x):
    def outer(i, carry):
        inner = jax.lax.fori_loop(0, i, lambda _, y: jnp.sort(y @ w), carry)
        return jax.lax.switch(i, [jnp.sin, lambda y: y @ y @ y, jnp.transpose], inner)

    return jnp.sort(jax.lax.fori_loop(0, 4, outer, x))[0, 0]


def deep(w, x):
    for _ in range(6):
        x = jax.jit(lambda x: jax.nn.gelu(x @ w))(x)
    return (x**2).sum()


def attention(w, x):
    @jax.checkpoint
    def layer(x, _):
        return jax.nn.softmax(x @ w @ x.T) @ x, None

    return jax.lax.scan(layer, x, None, length=4)[0].sum()


def convolutional_step(weights, images, labels):
    def loss(weights):
        x = images
        for kernel in weights[:-1]:
            x = jax.nn.relu(jax.lax.conv(x, kernel, (1, 1), "SAME"))
            x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
        logits = jax.nn.log_softmax(x.reshape(len(x), -1) @ weights[-1])
        return -jnp.take_along_axis(logits, labels[:, None], 1).mean()

    return jax.tree.map(lambda w, g: w - 0.1 * g, weights, jax.grad(loss)(weights))


def matrices():
    return jnp.ones((256, 256)), jnp.ones((256, 256))


def images():
    weights = [jnp.ones((16, 3, 3, 3)), jnp.ones((32, 16, 3, 3)), jnp.ones((32 * 8 * 8, 10))]
    return weights, jnp.ones((32, 3, 32, 32)), jnp.zeros(32, jnp.int32)


@pytest.mark.parametrize(
    ("function", "make_arguments"),
    [
        (scan, matrices),
        (cond, matrices),
        (loop_in_loop, matrices),
        (jax.grad(deep), matrices),
        (jax.grad(attention), matrices),
        (convolutional_step, images),
    ],
)
def test_the_planned_peak_is_within_1_percent_of_xlas_heap_trace(
    function, make_arguments, tmp_path
):
    arguments = make_arguments()
    options = {"xla_dump_to": str(tmp_path), "xla_dump_hlo_as_proto": True}
    compiled = jax.jit(function).lower(*arguments).compile(options)
    (dump,) = tmp_path.glob("*after_optimizations.hlo.pb")
    with opmem.profile() as prof:
        results = compiled(*arguments)
    peak = prof.peak()
    temporaries = peak.by("role")["temporary"]
    assert temporaries == pytest.approx(peak_of_heap_trace(dump.read_bytes()), rel=0.01)
    assert temporaries + peak.reconciliation.cached == compiled.memory_analysis().temp_size_in_bytes
    held = sum(each.nbytes for each in jax.tree.leaves((arguments, results)))
    assert peak.bytes == temporaries + held
    assert opmem.jax.planned_peak(function, *arguments).bytes == peak.bytes


def test_a_function_too_large_to_run_has_a_planned_peak_that_no_profile_sees():
    def f(tall, i):
        return (tall @ tall.T)[i].at[i].get() + jnp.sort(tall @ tall.T)[i, i]

    with opmem.profile() as prof:
        peak = opmem.jax.planned_peak(f, jax.ShapeDtypeStruct((M, 16), "float32"), i=3)
    assert peak.by("line")[here(-4)] >= 4 * M * M
    assert peak.by("tag")["tall"] == 64 * M
    assert peak.planned_bytes + peak.preexisting_bytes == peak.bytes
    assert prof.peak().planned_bytes == 0


@pytest.mark.parametrize("cut", [0, 1, 2, 3])
def test_a_damaged_plan_is_an_error(cut):
    compiled = jax.jit(scan).lower(*matrices()).compile()
    module = compiled.runtime_executable().hlo_modules()[0].as_serialized_hlo_module_proto()
    assignment = compiled.memory_analysis().serialized_buffer_assignment_proto
    with pytest.raises((ValueError, IndexError, RuntimeError)):
        opmem._core.Plan("f", module[: len(module) * cut // 4], assignment, [])
