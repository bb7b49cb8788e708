"""Plans from XLA's real compiler for a described H100. test_gpu_plans.py runs these."""

import jax
import jax.numpy as jnp
import opmem
import pytest
from jax.ad_checkpoint import checkpoint_name
from jax.experimental import topologies
from jax_programs import PROGRAMS, peak_of_heap_trace
from opmem._jax import private
from support import M, here

H100 = """
platform_name: "CUDA"
gpu_device_info {
  cuda_compute_capability { major: 9 } core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  device_memory_size: 84942979072 memory_bandwidth: 3352320000000 l2_cache_size: 52428800
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 registers_per_block_limit: 65536 registers_per_core_limit: 65536
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
}
"""
(CARD,) = topologies.get_topology_desc("h100", "cuda", target_config=H100, topology="1x1x1").devices


def on_card(*shape, dtype="float32"):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=jax.sharding.SingleDeviceSharding(CARD))


@pytest.mark.parametrize(("function", "make_arguments"), PROGRAMS)
def test_the_planned_peak_is_within_1_percent_of_xlas_heap_trace(
    function, make_arguments, tmp_path
):
    arguments = jax.tree.map(lambda x: on_card(*x.shape, dtype=x.dtype), make_arguments())
    options = {"xla_dump_to": str(tmp_path), "xla_dump_hlo_as_proto": True}
    stats = jax.jit(function).lower(*arguments).compile(options).memory_analysis()
    (dump,) = tmp_path.glob("*after_optimizations.hlo.pb")
    peak = opmem.jax.planned_peak(function, *arguments)
    temporaries = peak.by("role")["temporary"]
    assert temporaries == pytest.approx(peak_of_heap_trace(dump.read_bytes()), rel=0.01)
    assert temporaries + peak.reconciliation.cached == stats.temp_size_in_bytes
    arrays = jax.tree.leaves((arguments, jax.eval_shape(function, *arguments)))
    assert peak.bytes == temporaries + sum(each.size * each.dtype.itemsize for each in arrays)


def test_what_is_offloaded_to_the_host_does_not_count_on_the_card():
    policy = jax.checkpoint_policies.save_and_offload_only_these_names(
        names_which_can_be_saved=[],
        names_which_can_be_offloaded=["hidden"],
        offload_src="device",
        offload_dst="pinned_host",
    )

    def loss(weights, x):
        def layer(x, w):
            return jnp.tanh(checkpoint_name(x @ w, "hidden")), None

        return jax.lax.scan(jax.checkpoint(layer, policy=policy), x, weights)[0].sum()

    arguments = on_card(8, 256, 256), on_card(4096, 256)
    stats = jax.jit(jax.grad(loss)).lower(*arguments).compile().memory_analysis()
    assert stats.host_temp_size_in_bytes >= 32 * M
    peak = opmem.jax.planned_peak(jax.grad(loss), *arguments)
    assert peak.by("role")["temporary"] + peak.reconciliation.cached == stats.temp_size_in_bytes


def test_a_function_that_is_compiled_in_a_profile_has_its_plan():
    def f(tall):
        return jnp.sort(tall @ tall.T)[0, 0]

    line = here(-2)
    before = jax.jit(f).lower(on_card(2048, 16)).compile()
    with opmem.profile() as prof:
        inside = jax.jit(f).lower(on_card(4096, 16)).compile()
    peak = private.read_plan(private.call_of(inside)).dry_run("cuda:0").peak("cuda:0")
    assert peak.by("line")[line] >= 64 * M
    assert prof.warnings == []
    with pytest.raises(ValueError, match="Compile inside the profile"):
        private.read_plan(private.call_of(before))
