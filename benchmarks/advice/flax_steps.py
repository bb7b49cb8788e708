"""Flax steps that return their new state, for `donate`."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import opmem
import optax
from flax.training.train_state import TrainState


class MLP(nn.Module):
    shape = (32, 1024)

    @nn.compact
    def __call__(self, x):
        for _ in range(8):
            x = nn.relu(nn.Dense(1024)(x))
        return x


class CNN(nn.Module):
    shape = (2, 8, 8, 256)

    @nn.compact
    def __call__(self, x):
        for _ in range(4):
            x = nn.relu(nn.Conv(256, (3, 3))(x))
        return x


class Transformer(nn.Module):
    shape = (2, 32, 256)

    @nn.compact
    def __call__(self, x):
        for _ in range(2):
            x = x + nn.MultiHeadDotProductAttention(4)(nn.LayerNorm()(x))
            x = x + nn.Dense(256)(nn.gelu(nn.Dense(1024)(x)))
        return x


MODELS = [MLP, CNN, Transformer]


def train_step(state, x):
    def loss(params):
        return (state.apply_fn(params, x) ** 2).mean()

    return state.apply_gradients(grads=jax.grad(loss)(state.params))


def start(model):
    x = jnp.ones(model.shape)
    shapes = jax.eval_shape(model().init, jax.random.key(0), x)
    params = jax.tree.map(lambda each: jnp.full(each.shape, 0.01), shapes)
    return TrainState.create(apply_fn=model().apply, params=params, tx=optax.adam(1e-3)), x


def profiled(model, **donation):
    state, x = start(model)
    step = jax.jit(train_step, **donation)
    with opmem.profile(explain=True) as results:
        for _ in range(2):
            state = step(state, x)
    return results


def follow(model):
    """The peak before the fix, the fix, and the peak after it."""
    before = profiled(model)
    (fix,) = before.advice()
    assert 'donate_argnames="state"' in fix.text, fix.text
    return before.peak().bytes, fix, profiled(model, donate_argnames="state").peak().bytes
