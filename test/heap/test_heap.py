"""`opmem run --heap`."""

import re
import shutil
import sys
from importlib.metadata import version
from pathlib import Path

import opmem
import pytest
from support import OPMEM, M, kinds_of, rows_of, run, write_script

HERE = Path(__file__).parent
EVERY_BLOCK = ("--heap-threshold", "0")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("heap") / "program"
    run("cc", "-fno-builtin", "-pthread", HERE / "program.c", "-o", path)
    return path


def profiled(folder, *command, flags=(), opmem_program=OPMEM, **options):
    """The command's result, and its traces from the largest peak down."""
    result = run(
        opmem_program,
        "run",
        "--heap",
        *flags,
        "-o",
        folder / "out",
        "--",
        *command,
        cwd=folder,
        **options,
    )
    traces = [opmem.load(path) for path in (folder / "out").iterdir()]
    return result, sorted(traces, key=lambda trace: -trace.peak().bytes)


def python(folder, source, flags=()):
    script = write_script(folder / "script.py", source)
    result, (trace,) = profiled(folder, sys.executable, script, flags=flags)
    return result, trace


def test_the_whole_family_counts_from_before_main_and_above_the_threshold(program, tmp_path):
    result, (trace,) = profiled(tmp_path, program, "family")
    sizes = [block.size for block in trace.peak().blocks if block.size % 4096 in (0, 4095)]
    assert sizes == [64 * M, 32 * M, 16 * M, 8 * M, 4 * M, 2 * M, M, 4096]
    assert set(trace.peak().by("source")) == {"heap"}
    assert trace.live().bytes < M
    assert trace.warnings == []
    assert "blocks under 4.00 KiB are left out" in result.stderr
    assert "blocks under 4.00 KiB are left out" in run(OPMEM, "report", tmp_path / "out").stdout


def test_the_threshold_can_be_set(program, tmp_path):
    result, (trace,) = profiled(tmp_path, program, "family", flags=("--heap-threshold", "16 MB"))
    assert trace.peak().bytes == (16 + 32 + 64) * M
    assert "blocks under 16.00 MiB are left out" in result.stderr
    refused = run(OPMEM, "run", "--heap", "--heap-threshold", "lots", "--", "true", status=2)
    assert "--heap-threshold" in refused.stderr
    assert "--heap" in run(OPMEM, "run", *EVERY_BLOCK, "--", "true", status=2).stderr


@pytest.mark.parametrize("work", ["c", "onnx"])
def test_the_peak_is_within_2_percent_of_heaptracks(work, program, tmp_path):
    command = (program, "mixed") if work == "c" else (sys.executable, HERE / "onnx_inference.py")
    result, (trace,) = profiled(tmp_path, *command, flags=EVERY_BLOCK)
    assert result.stdout in run("heaptrack", "-o", tmp_path / "theirs", *command).stdout
    (theirs,) = tmp_path.glob("theirs.*")
    summary = run("heaptrack_print", "-p0", "-a0", "-T0", theirs).stdout
    megabytes = float(re.search(r"peak heap memory consumption: ([\d.]+)M", summary)[1])
    assert trace.peak().bytes == pytest.approx(megabytes * 1e6, rel=0.02)


def test_threads_that_come_and_go_cost_nothing_lasting(program, tmp_path):
    _, (trace,) = profiled(tmp_path, program, "threads", flags=EVERY_BLOCK)
    assert trace.totals().allocated // M == 2001
    assert trace.peak().bytes // M == 2
    assert next((tmp_path / "out").iterdir()).stat().st_size < M


def test_forks_cancellation_and_exit_while_threads_allocate(program, tmp_path):
    _, traces = profiled(tmp_path, program, "forks", flags=(*EVERY_BLOCK, "--max-trace", "8M"))
    assert [trace.peak().bytes // M for trace in traces] == [3] * 20 + [1]
    assert [trace.warnings for trace in traces] == [[]] * 21


def test_a_child_of_a_bare_clone_runs_unprofiled(program, tmp_path):
    _, (trace,) = profiled(tmp_path, program, "clone")
    assert trace.peak().bytes // M == 1


def test_each_program_of_an_exec_has_a_finished_trace(program, tmp_path):
    _, traces = profiled(tmp_path, program)
    assert [trace.peak().bytes // M for trace in traces] == [127, 6]
    assert [trace.warnings for trace in traces] == [[], []]


def test_neither_a_failed_exec_nor_a_childs_hides_a_kill(program, tmp_path):
    _, traces = profiled(tmp_path, program, "killed", status=-9)
    assert kinds_of(traces[0]) == ["no_stop_record"]


def test_a_program_that_takes_our_descriptor_keeps_its_file(program, tmp_path):
    _, (trace,) = profiled(tmp_path, program, "closes")
    assert (tmp_path / "own.txt").read_text() == "mine"
    assert trace.totals().allocations > 50_000
    assert trace.warnings == []


@pytest.mark.parametrize("limit", [16, 256, 1024])
def test_the_lowest_descriptor_stays_the_programs(limit, program, tmp_path):
    line = f"ulimit -n {limit}; exec {program} redirects"
    _, traces = profiled(tmp_path, "sh", "-c", line)
    assert all(trace.warnings == [] for trace in traces)


@pytest.mark.parametrize(("limit", "numbers"), [(256, "10 200 255"), (1024, "900 1000 1023")])
def test_a_script_keeps_the_descriptors_that_it_picks(limit, numbers, tmp_path):
    script = "".join(f"exec {n}>>own.txt; echo {n} >&{n}; " for n in numbers.split())
    profiled(tmp_path, "sh", "-c", f"ulimit -n {limit}; exec bash -c '{script}'")
    assert (tmp_path / "own.txt").read_text().split() == numbers.split()


def test_a_daemon_and_a_quick_exit_are_no_kills(program, tmp_path):
    _, traces = profiled(tmp_path, "sh", "-c", f"{program} daemon | cat")
    assert sorted(trace.peak().bytes // M for trace in traces)[-2:] == [1, 2]
    assert all(trace.warnings == [] for trace in traces)


def test_exit_in_a_signal_handler_does_not_hang(program, tmp_path):
    _, traces = profiled(
        tmp_path,
        "sh",
        "-c",
        f"for i in $(seq 30); do {program} handler || exit 1; done",
        flags=EVERY_BLOCK,
    )
    assert sum(trace.peak().bytes >= M for trace in traces) == 30


def test_a_shell_pipeline_gives_the_same_output(tmp_path):
    line = "exec 3>three; seq 200000 | sort -r | tail -n 1 >&3; cat three; exit 7"
    result, traces = profiled(tmp_path, "bash", "-c", line, flags=EVERY_BLOCK, status=7)
    assert result.stdout == "1\n"
    assert all(trace.warnings == [] for trace in traces)


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_a_sanitized_program_runs(sanitizer, tmp_path):
    program = tmp_path / "program"
    flags = (f"-fsanitize={sanitizer}", "-fno-builtin", "-pthread")
    run("gcc", *flags, HERE / "program.c", "-o", program)
    result, traces = profiled(tmp_path, program, "threads", flags=EVERY_BLOCK)
    is_seen = sanitizer != "thread"
    assert [trace.peak().bytes // M for trace in traces] == ([2] if is_seen else [])
    assert ("sees no blocks" not in result.stderr) == is_seen


def test_a_plugin_calls_its_own_functions(program, tmp_path):
    run("cc", "-shared", "-fPIC", HERE / "plugin.c", "-o", tmp_path / "plugin.so")
    profiled(tmp_path, program, "plugin")


def test_the_preload_brings_only_our_names_and_the_cpp_runtime():
    folder = Path(opmem.__file__).parent / "lib"
    loaded = set(
        re.findall(r"(lib[\w+]+)\.so\S* =>", run("ldd", folder / "libopmem_heap.so").stdout)
    )
    ours = {"libopmem_c10_mem", "libopmem_profiler"}
    assert loaded - {"libc", "libdl", "libpthread"} == {*ours, "libgcc_s", "libm", "libstdc++"}
    for name in ours:
        symbols = run("nm", "-DCj", "--defined-only", folder / f"{name}.so").stdout.splitlines()
        assert [s for s in symbols if not re.search("opmem|c10_mem|^typeinfo", s)] == []


def test_it_works_from_a_folder_with_a_space(program, tmp_path):
    copy = shutil.copytree(Path(opmem.__file__).parent, tmp_path / "my packages")
    _, (trace,) = profiled(tmp_path, program, "family", opmem_program=copy / "bin" / "opmem")
    assert trace.peak().bytes // M == 127


def test_a_tensors_bytes_count_once_and_scratch_goes_to_its_scope(tmp_path):
    source = """
        import numpy, opmem, torch
        M = 1 << 20
        torch.empty(0)
        with opmem.record_function("tensors"):
            kept = [torch.empty(256 * M, dtype=torch.uint8), numpy.empty(128 * M, "u1")]
        with opmem.record_function("scratch"), opmem.testing.assert_memory(allocated=0):
            bytearray(64 * M - 1)
    """
    _, trace = python(tmp_path, source, flags=("--stack", "--tensors"))
    rows = rows_of(trace)
    assert rows["tensors"].cpu_memory_allocated == rows["tensors"].cpu_memory_peak == 384 * M
    assert rows["aten::empty"].cpu_memory_allocated == 256 * M
    assert rows["scratch"].cpu_memory_peak // M == 64
    assert [(b.size, b.source, b.line[-1]) for b in trace.peak().blocks[:3]] == [
        (256 * M, "observed", "5"),
        (128 * M, "observed", "5"),
        (64 * M, "heap", "7"),
    ]
    assert trace.peak().bytes == trace.totals().peak


def test_blocks_reported_from_inside_an_arena_count_once(tmp_path):
    source = """
        import ctypes, opmem
        M = 1 << 20
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        with opmem.record_function("all"):
            arena = libc.malloc(64 * M)
            for offset in (0, 0, 8 * M):
                with opmem.record_function("op"):
                    opmem.report_alloc(arena + offset, 16 * M)
                    opmem.report_free(arena + offset)
            libc.free(ctypes.c_void_p(arena))
    """
    _, trace = python(tmp_path, source)
    everything = rows_of(trace)["all"]
    assert (everything.cpu_memory_peak, everything.cpu_memory_usage) == (64 * M, 0)
    assert trace.peak().bytes == trace.totals().peak
    assert trace.peak().by("scope")["all"] == 64 * M
    assert trace.warnings == []


KERNEL_SCRATCH = """
    import jax, jax.numpy as jnp
    def f(a, b):
        return ((a @ b) @ a).sum()
    jax.jit(f)(jnp.ones((8192, 16)), jnp.ones((16, 8192)))
"""


needs_that_scratch = pytest.mark.skipif(
    not version("jax").startswith("0.10."), reason="later kernels stream the product, in 1.5 MB"
)


@needs_that_scratch
def test_a_kernels_scratch_goes_to_the_running_jit_function(tmp_path):
    _, trace = python(tmp_path, KERNEL_SCRATCH)
    scratch = trace.peak().blocks[0]
    assert (scratch.size // M, scratch.source, scratch.scope) == (256, "heap", "jit(f)")
    assert rows_of(trace)["jit(f)"].cpu_memory_peak // M == 256
    assert "--heap" not in str(trace.peak())


@needs_that_scratch
def test_without_heap_the_gap_to_peak_rss_points_to_the_flag(tmp_path):
    script = write_script(tmp_path / "script.py", KERNEL_SCRATCH)
    result = run(OPMEM, "run", "-o", tmp_path / "out", "--", sys.executable, script)
    peak = opmem.load(next((tmp_path / "out").iterdir())).peak()
    assert peak.bytes < 2 * M
    assert peak.peak_rss_gap > 256 * M
    assert re.search(
        r"peak RSS rose [\d.]+ MiB more than this peak: .*`opmem run --heap`", result.stderr
    )


def test_a_sorts_scratch_goes_to_the_running_jit_function(tmp_path):
    source = """
        import jax, jax.numpy as jnp
        jax.jit(lambda x: jnp.argsort(x)[0])(jnp.ones(1 << 22))
    """
    _, trace = python(tmp_path, source)
    largest = next(block for block in trace.peak().blocks if block.source == "heap")
    assert (largest.size >= 8 * M, largest.scope) == (True, "jit(<lambda>)")


def test_what_xla_planned_is_not_counted_again(tmp_path):
    source = """
        import jax, jax.numpy as jnp, numpy
        def f(a, b, i):
            big = a @ b
            return big[i, i], jnp.tile(big[:1024], (2, 1))
        held = jax.device_put(numpy.ones((8192, 2048), "f4")[:, ::2])
        kept = jax.jit(f)(jnp.ones((8192, 16)), jnp.ones((16, 8192)), 3)
    """
    _, trace = python(tmp_path, source)
    large = [(b.size // M, b.source) for b in trace.peak().blocks if b.size >= 16 * M]
    assert [size for size, _ in large].count(256) == 1
    assert (32, "observed") in large
    assert "heap" not in {source for _, source in large}
