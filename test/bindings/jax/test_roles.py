"""Parameters and optimizer state get their roles where a function's arguments show them."""

import functools
import json
from typing import NamedTuple

import jax
import jax.numpy as jnp
import opmem
import optax
import pytest
from flax import linen, nnx
from flax.training.train_state import TrainState
from jax.example_libraries import optimizers
from support import M

N = 512  # A square of float32 is then 1 MiB.
ADAM = optax.adam(1e-3)


def weights():
    return {"a": jnp.ones((N, N)), "b": jnp.ones((N, N))}


def batch():
    return jnp.ones((2, N))


def loss(w, x):
    return (jnp.tanh(x @ w["a"]) @ w["b"]).sum() + (w["a"] ** 2).sum()


def mebibytes(view, *, preexisting=None):
    """By role, of the blocks that are weights or as large."""
    found = {}
    for block in view.blocks:
        if (
            block.size >= M
            and block.role != "temporary"
            and preexisting in (None, block.preexisting)
        ):
            found[block.role] = found.get(block.role, 0) + block.size // M
    return found


def roles(function, *arguments, **keywords):
    """Of the arguments and of the results, which a run and a plan must agree on."""
    jitted = function if hasattr(function, "lower") else jax.jit(function)
    planned = opmem.jax.planned_peak(jitted, *arguments, **keywords)
    with opmem.profile() as prof:
        results = jitted(*arguments, **keywords)
    del results
    assert prof.warnings == []
    taken, made = (mebibytes(prof.live(), preexisting=each) for each in (True, False))
    assert mebibytes(planned, preexisting=False) == made
    assert mebibytes(planned, preexisting=True) == {
        "input" if role == "other" else role: size for role, size in taken.items()
    }
    return taken, made


def adam_step(params, s, x):
    updates, s = ADAM.update(jax.grad(loss)(params, x), s)
    return s, loss(params, x), optax.apply_updates(params, updates)


STATE = {"parameter": 2, "optimizer_state": 4}


def flax_state():
    model = linen.Sequential([linen.Dense(N), jnp.tanh, linen.Dense(N)])
    params = model.init(jax.random.key(0), batch())["params"]
    return TrainState.create(apply_fn=model.apply, params=params, tx=ADAM)


def flax_step(ts, x):
    grads = jax.grad(lambda p: ts.apply_fn({"params": p}, x).sum())(ts.params)
    return ts.apply_gradients(grads=grads)


def test_a_flax_step_holds_two_of_each_at_its_peak(tmp_path):
    state = flax_state()
    assert roles(flax_step, state, batch()) == (STATE, STATE)
    step = jax.jit(flax_step)
    with opmem.profile() as prof:
        for _ in range(3):
            state = step(state, batch())
    assert mebibytes(prof.peak()) == {"parameter": 4, "optimizer_state": 8}
    prof.export(tmp_path / "run.json")
    curve = json.loads((tmp_path / "run.json").read_text())["devices"]["cpu"]["curve"]
    assert max(curve["roles"]["other"]) < 2 * M  # The newest block, in the instant before its role.


def test_a_donated_state_keeps_its_roles_in_each_later_profile():
    step, state = jax.jit(flax_step, donate_argnums=0), flax_state()
    assert mebibytes(opmem.jax.planned_peak(step, state, batch())) == STATE
    with opmem.profile() as outer:
        state = step(state, batch())
        with opmem.profile() as inner:
            state = step(state, batch())
    assert mebibytes(outer.peak()) == mebibytes(inner.peak()) == STATE


def test_optax_state_is_known_by_its_type_and_arguments_may_be_keywords():
    assert roles(adam_step, weights(), ADAM.init(weights()), batch()) == (STATE, STATE)
    assert roles(adam_step, x=batch(), s=ADAM.init(weights()), params=weights()) == (STATE, STATE)


def test_a_hand_written_optimizer_in_a_scan():
    def train(params, opt_state, xs):
        def step(carry, x):
            w, v = carry
            v = jax.tree.map(lambda v, g: 0.9 * v + g, v, jax.grad(loss)(w, x))
            return (jax.tree.map(lambda w, v: w - 0.1 * v, w, v), v), None

        return jax.lax.scan(step, (params, opt_state), xs)[0]

    both = {"parameter": 2, "optimizer_state": 2}
    assert roles(train, weights(), weights(), jnp.ones((3, 2, N))) == (both, both)


def test_unused_arguments_tokens_and_references_do_not_shift_the_roles():
    def step(unused, count, x, params):
        jax.debug.callback(lambda: None, ordered=True)
        count[...] += 1
        return x * 2, params - 0.1 * jnp.tanh(params)

    with opmem.profile() as prof:
        arguments = jnp.ones(3), jax.new_ref(jnp.zeros(())), jnp.ones((2, N, N)), jnp.ones((N, N))
        jax.jit(step)(*arguments)
    assert mebibytes(prof.peak()) == {"parameter": 2, "other": 4}

    def plain(unused, x, params):
        jax.debug.callback(lambda: None, ordered=True)
        return x * 2, params - 0.1 * jnp.tanh(params)

    both = {"parameter": 1, "other": 2}
    assert roles(plain, jnp.ones(3), jnp.ones((2, N, N)), jnp.ones((N, N))) == (both, both)


def test_a_function_that_was_compiled_ahead_of_time():
    state = flax_state()
    step = jax.jit(flax_step).lower(state, batch()).compile()
    with opmem.profile() as prof:
        step(state, batch())
    assert mebibytes(prof.peak()) == {"parameter": 4, "optimizer_state": 8}


@pytest.mark.parametrize("jit", [jax.jit, nnx.jit])
def test_an_nnx_model_and_optimizer(jit):
    @jit
    def step(model, optimizer, x):
        optimizer.update(model, nnx.grad(lambda m: m(x).sum())(model))
        return model, optimizer

    model = nnx.Linear(N, N, rngs=nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, ADAM, wrt=nnx.Param)
    with opmem.profile() as prof:
        step(model, optimizer, batch())
    assert mebibytes(prof.peak()) == {"parameter": 2, "optimizer_state": 4}


def test_only_the_params_of_flax_variables_are_parameters():
    def decode(params):
        return sum(leaf.sum() for leaf in jax.tree.leaves(params))

    variables = {"params": weights(), "batch_stats": jnp.ones((N, N)), "cache": jnp.ones((3, N, N))}
    assert roles(decode, variables)[0] == {"parameter": 2, "buffer": 1, "other": 3}


def each(function):
    return functools.partial(jax.tree.map, function)


@pytest.mark.parametrize(
    "function",
    [
        lambda params, w, x: jax.grad(loss)(params, x + loss(w, x)),
        lambda params, w, x: each(jnp.subtract)(params, w),
        lambda params, w, x: each(lambda p, g: 0.01 * p + jnp.tanh(g))(params, w),
        lambda params, w, x: [params["a"] + jnp.tanh(w["a"]), params["b"] * w["b"]],
    ],
    ids=["gradients", "a difference", "gradients with decay", "activations"],
)
def test_a_result_that_is_only_shaped_like_the_parameters_has_no_role(function):
    assert roles(function, weights(), weights(), batch()) == (
        {"parameter": 2, "other": 2},
        {"other": 2},
    )


def test_gradients_and_updates_under_a_key_called_params_have_no_role():
    def update(g, s):
        return ADAM.update(g, s)

    variables = {"params": weights()}
    both = {"other": 2, "optimizer_state": 4}
    assert roles(update, variables, ADAM.init(variables)) == (both, both)


def test_names_that_only_sound_alike_give_no_role():
    class World(NamedTuple):
        params: jax.Array

    def simulate(env_params, world, weights, opt_state):
        return sum(x.sum() for x in jax.tree.leaves((env_params, world, weights, opt_state)))

    mixed = optimizers.momentum(0.1, 0.9)[0](jnp.ones((N, N)))  # The parameters, and a velocity.
    arguments = jnp.ones((N, N)), World(jnp.ones((N, N))), jnp.ones((N, N)), mixed
    assert roles(simulate, *arguments) == ({"other": 5}, {})


def test_what_a_function_under_grad_or_vmap_returns_has_no_role():
    step = jax.jit(lambda params: params - 0.1 * jnp.tanh(params))
    w = jnp.ones((N, N))
    with opmem.profile() as prof:
        kept = jax.grad(lambda w: step(w).sum())(w), jax.vmap(step)(w)
    assert (set(prof.live().by("role")), prof.warnings, len(kept)) == ({"other"}, [], 2)
