"""Retainers of JAX's arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import opmem
from support import M

step = jax.jit(lambda x: {"sample": x + 1})


def test_results_and_copies_are_named_by_their_variables():
    with opmem.profile(explain=True) as prof:
        start = jnp.ones(M // 4)
        history = [step(start) for _ in range(3)]  # noqa: F841
        source = np.arange(M // 2, dtype=np.float32)
        placed = jax.device_put(source[::-1])  # noqa: F841
    found = {each.path.split(": ")[-1]: each for each in prof.retainers()}
    assert {path: each.bytes for path, each in found.items() if each.bytes >= M} == {
        "history[*]['sample']": 3 * M,
        "placed": 2 * M,
        "source": 2 * M,
        "start": M,
    }
    assert found["history[*]['sample']"].reasons == set()
    assert "also" not in repr(found["history[*]['sample']"])


def test_a_row_that_numpy_has_borrowed_is_a_view():
    with opmem.profile(explain=True) as prof:
        rows = [np.asarray(step(jnp.ones((256, 1024)))["sample"])[0] for _ in range(3)]
        leak = prof.retainers()[0]
        assert (leak.path.split(": ")[1], leak.bytes, leak.reasons) == ("rows[*]", 3 * M, {"view"})
        assert "use 0.4% of their blocks: keep a .copy()" in repr(leak)
        rows = [row.copy() for row in rows]
        step(jnp.ones(1))  # JAX frees what Python has dropped at its next call.
    assert prof.live().bytes < M
