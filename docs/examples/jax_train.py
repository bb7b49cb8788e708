"""Trains a small network with optax. Each step returns new parameters and a new Adam state."""

import jax
import jax.numpy as jnp
import optax

optimizer = optax.adam(1e-3)


def loss(params, x):
    for weight in params:
        x = jnp.tanh(x @ weight)
    return x.sum()


@jax.jit
def train_step(params, state, x):
    updates, state = optimizer.update(jax.grad(loss)(params, x), state)
    return optax.apply_updates(params, updates), state


params = [jnp.full((1024, 1024), 0.001) for _ in range(8)]
state = optimizer.init(params)
for _ in range(5):
    params, state = train_step(params, state, jnp.ones((32, 1024)))
jax.block_until_ready(params)
