"""The plan's peak, against the heap trace that XLA dumps when it assigns buffers."""

import jax
import jax.numpy as jnp
import opmem
import pytest
from jax_programs import PROGRAMS, matrices, peak_of_heap_trace, scan
from support import M, here


@pytest.mark.parametrize(("function", "make_arguments"), PROGRAMS)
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
