"""For how long a JAX array counts."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import opmem
import pytest
from support import M, kinds_of, run_python


def one_device():
    return jnp.zeros(0).sharding


def test_arguments_and_results_count_for_as_long_as_they_live():
    double = jax.jit(lambda x: 2 * x)
    older = jnp.ones(M, jnp.uint8)
    double(older)
    with opmem.profile() as prof:
        first = double(older)
        second = double(first)
        assert prof.live().bytes == 3 * M
        alias = jax.device_put(second, jax.devices()[0])
        del older, second
        assert prof.live().bytes == 2 * M
        first.delete()
        assert prof.live().bytes == M
        del alias
        assert prof.live().bytes == 0
    assert (prof.peak().bytes, prof.peak().preexisting_bytes) == (3 * M, M)
    assert prof.warnings == []


@pytest.mark.parametrize(
    "make",
    [
        jax.device_put,
        jnp.asarray,
        jax.pmap(lambda x: x + 1),
        lambda x: jax.device_put(jnp.asarray(x), jax.devices()[0]),
        lambda x: jax.make_array_from_callback(x.shape, one_device(), lambda index: x[index]),
        lambda x: jax.make_array_from_single_device_arrays(x.shape, one_device(), [jnp.array(x)]),
    ],
)
def test_an_array_counts_once_however_it_is_made(make):
    strided = np.ones((1, 2 * M), np.uint8)[:, ::2]
    with opmem.profile() as prof:
        array = make(strided)
        assert prof.live().bytes // M == 1
        del array
        assert prof.live().bytes // M == 0
    assert set(kinds_of(prof)) <= {"unknown_free"}


def test_the_shards_of_an_older_array_are_as_old():
    source = """
        import jax, opmem
        jax.config.update("jax_num_cpu_devices", 2)
        sharding = jax.NamedSharding(jax.make_mesh((2,), ("x",)), jax.P("x"))
        for take in (lambda x, i: x.addressable_shards[i].data, lambda x, i: x.addressable_data(i)):
            whole = jax.numpy.ones(2 << 20, "u1", device=sharding)
            with opmem.profile() as prof:
                parts = [take(whole, i) for i in range(2)]
                del whole
                firsts = [part[0] for part in parts]
            print(prof.live().preexisting_bytes >> 20, prof.totals().allocated >> 20)
    """
    assert run_python(source).stdout == "2 0\n" * 2


def test_a_donated_argument_is_its_results_memory():
    step = jax.jit(lambda x: x + 1, donate_argnums=0)
    state = step(jnp.zeros(M, jnp.uint8))
    with opmem.profile() as prof:
        for _ in range(5):
            state = step(state)
    assert prof.peak().bytes == prof.live().bytes == M
    assert state[0] == 6


@pytest.mark.parametrize(("offset", "copies"), [(0, 0), (8, 1)])
def test_numpy_batches_count_once_and_only_while_they_live(offset, copies):
    total = jax.jit(lambda x: x[0])
    total(np.zeros(M, np.uint8))
    with opmem.profile() as prof:
        for _ in range(4):
            memory = np.zeros(M + 128, np.uint8)
            start = -memory.ctypes.data % 64 + offset
            total(jax.device_put(memory[start : start + M]))
            del memory
            gc.collect()
    assert prof.totals().allocated // M == 4 * (1 + copies)
    assert prof.peak().bytes // M == 1 + copies
    assert prof.peak().preexisting_bytes == 0
    assert prof.warnings == []


def test_an_array_over_numpys_memory_is_not_counted_again():
    first = jax.jit(lambda x: x[0])
    with opmem.profile() as prof:
        memory = np.zeros(M + 64, np.uint8)
        start = -memory.ctypes.data % 64
        first(jax.dlpack.from_dlpack(memory[start : start + M]))
    assert prof.peak().bytes // M == 1
    assert prof.warnings == []


@pytest.mark.parametrize(("offset", "copies"), [(0, 0), (16, 3)])
def test_from_dlpack_counts_the_copies_that_it_makes(offset, copies):
    memory = np.zeros(M + 128, np.uint8)
    source = memory[-memory.ctypes.data % 64 + offset :][:M]
    with opmem.profile() as prof:
        kept = [jnp.from_dlpack(source) for _ in range(3)]
        addresses = {each.unsafe_buffer_pointer() for each in kept} - {source.ctypes.data}
        assert prof.live().bytes // M == len(addresses) == copies
        del kept
        assert prof.live().bytes // M == 0
    assert prof.warnings == []


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_either_kind_of_dlpack_capsule_gives_its_address(version):
    from opmem._jax import dlpack

    source = np.zeros(8)[1:]
    assert dlpack.address_in(source.__dlpack__(max_version=version)) == source.ctypes.data


def test_an_older_array_counts_once_through_dlpack():
    older = jnp.ones(M, jnp.uint8)
    with opmem.profile() as prof:
        alias = jnp.from_dlpack(older)
        del older
    assert prof.live().bytes // M == prof.live().preexisting_bytes // M == alias.nbytes // M


@pytest.mark.parametrize("fetch", [jax.device_get, np.asarray, lambda y: jax.device_get(y)[1:]])
def test_a_fetched_result_counts_while_numpy_holds_it(fetch):
    make = jax.jit(lambda i: jnp.full(M, i, jnp.uint8))
    with opmem.profile() as prof:
        kept = [fetch(make(i)) for i in range(4)]
        assert prof.live().planned_bytes == 4 * M
        del kept
        assert prof.live().planned_bytes == 0


@pytest.mark.parametrize("end", [lambda x: x.delete(), jax.jit(lambda x: x + 1, donate_argnums=0)])
def test_deleting_or_donating_an_alias_ends_the_block(end):
    with opmem.profile() as prof:
        array = jnp.zeros(M, jnp.uint8) + 1
        end(jax.device_put(array, jax.devices()[0]))
        assert array.is_deleted()
        assert prof.live().bytes < M


@pytest.mark.parametrize(
    ("dtype", "count"), [(jnp.int4, 2 * M - 1), (jnp.uint2, 4 * M), (jnp.float4_e2m1fn, 2 * M)]
)
def test_packed_elements_count_as_packed(dtype, count):
    source = np.ones(count, dtype)
    older = jax.device_put(source)
    for make in (lambda: jnp.ones(count, dtype), lambda: jax.device_put(source), lambda: older[0]):
        with opmem.profile() as prof:
            make()
        assert prof.peak().blocks[0].size == M
        assert prof.peak().bytes // M == 1


def test_a_token_hides_no_other_array():
    f = jax.jit(lambda token, x: (token, x + 1))
    token, older = jax.lax.create_token(), jnp.ones(M, jnp.uint8)
    with opmem.profile() as prof:
        _, result = f(token, older)
    assert (prof.live().bytes // M, prof.live().preexisting_bytes) == (2, result.nbytes)
    assert prof.warnings == []


def test_an_array_that_cannot_be_read_is_a_warning_and_hides_no_other(monkeypatch):
    f = jax.jit(lambda bad, x: x + bad[0])
    bad, older = jnp.ones(3, jnp.uint8), jnp.ones(M, jnp.uint8)
    size_of = type(bad).on_device_size_in_bytes
    monkeypatch.setattr(
        type(bad), "on_device_size_in_bytes", lambda x: 1 / 0 if x is bad else size_of(x)
    )
    with opmem.profile() as prof:
        result = f(bad, older)
    assert (prof.live().bytes // M, prof.live().preexisting_bytes) == (2, result.nbytes)
    assert kinds_of(prof) == ["adapter_failed"]
