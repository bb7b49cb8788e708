"""Where nothing marks a step, the calls of the program's own jitted function do."""

import jax
import jax.numpy as jnp
import numpy as np
import opmem
import pytest


@pytest.mark.parametrize("blocks_in_tracing", [0, 500])
def test_the_main_function_gives_the_steps_and_eager_ops_do_not(blocks_in_tracing):
    @jax.jit
    def jitter(x):
        return x + 1

    @jax.jit
    def update(state, x):
        for _ in range(blocks_in_tracing):
            np.empty(1)
        for _ in range(12):
            state = jnp.tanh(state @ x)
        return state

    state, history = jnp.ones((64, 64)), []
    with opmem.profile() as prof:
        for _ in range(9):
            state = update(state, jitter(jitter(state * 2 * 2 * 2)))
            history.append(state)
    assert sum(site.bytes_per_step for site in prof.growth()) == state.nbytes
    assert prof.peak(step=8).bytes - prof.peak(step=7).bytes == state.nbytes
