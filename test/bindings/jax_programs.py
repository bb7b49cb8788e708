"""Functions with plans of different kinds, and XLA's own account of their temporaries."""

import collections

import jax
import jax.numpy as jnp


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


PROGRAMS = [
    (scan, matrices),
    (cond, matrices),
    (loop_in_loop, matrices),
    (jax.grad(deep), matrices),
    (jax.grad(attention), matrices),
    (convolutional_step, images),
]
