"""`opmem check` and `assert_memory` pass only on evidence that the limit held."""

import gzip
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy
import opmem
import pytest
from opmem.testing import assert_memory
from support import OPMEM, REPOSITORY, M, run, run_python, write_script

PYTHON = sys.executable


def holding(megabytes, then=""):
    source = f"import os, sys, opmem; opmem.report_alloc(1, {megabytes} << 20)\n{then}"
    return [PYTHON, "-c", source]


def record(folder, command, flags=(), status=0, **env):
    return run(OPMEM, "run", *flags, "-o", folder, "--", *command, status=status, env=env)


def check(path, *arguments, status):
    result = run(OPMEM, "check", path, *(arguments or ["--max-peak", "5M"]), status=status)
    return result.stdout + result.stderr


def kinds_in(page, heading):
    """Each kind in the table under a heading, with its row's other cell."""
    section = (REPOSITORY / "docs" / page).read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (`.*?) \| (.*?) \|", section, re.MULTILINE)
    return {kind: other for kinds, other in rows for kind in re.findall(r"`(\w+)`", kinds)}


def test_the_manual_has_the_codes_table_and_it_covers_every_warning():
    assert kinds_in("coverage.md", "Warnings") == dict(opmem._core.verdict_table())


@pytest.mark.parametrize(
    ("ending", "status", "cause"),
    [
        ("os.kill(os.getpid(), 9)", -9, "no_stop_record"),
        ("bytearray(1 << 60)", 1, "died of MemoryError"),
        (
            "import numpy\ntry: numpy.empty(1 << 60, 'u1')\nexcept MemoryError: 0",
            0,
            "out of memory",
        ),
        ("1 / 0", 1, "died of ZeroDivisionError"),
        ("sys.exit(3)", 3, "exited with status 3"),
        ("os.fork() or os._exit(4); os.wait(); opmem._core.warn('new_kind', 'x')", 0, "new_kind"),
        ("os.system(sys.executable + ' -c \"bytearray(1 << 60)\"')", 0, "died of MemoryError"),
    ],
)
def test_a_run_that_ends_badly_fails_if_it_is_over_and_else_is_unknown(
    ending, status, cause, tmp_path
):
    record(tmp_path, holding(2, ending), status=status)
    assert cause in check(tmp_path, status=2)
    assert "FAIL" in check(tmp_path, "--max-peak", "1M", status=1)


def test_a_script_that_is_killed_between_its_programs_is_unknown(tmp_path):
    record(tmp_path, ["sh", "-c", '"$@"; kill -9 $$', "sh", *holding(1)], status=-9)
    assert "killed by signal 9" in check(tmp_path, status=2)
    assert "killed by signal 9" in run(OPMEM, "report", tmp_path).stderr


def test_a_run_is_unknown_until_it_ends(tmp_path):
    script = ["sh", "-c", '"$@"; echo between; read line', "sh", *holding(1, "print(); input()")]
    command = [OPMEM, "run", "-o", tmp_path, "--", *script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as job:
        for cause in ("still_running", "has not ended"):
            job.stdout.readline()
            assert cause in check(tmp_path, status=2)
            job.stdin.write(b"\n")
    check(tmp_path, status=0)


def test_a_process_with_no_compiler_for_the_adapter_is_unknown(tmp_path):
    child = "os.system(sys.executable + ' -c \"import torch; torch.ones(9 << 20)\"')"
    record(tmp_path / "out", holding(1, child), CXX="/absent", OPMEM_CACHE_DIR=tmp_path / "cache")
    assert "adapter_failed" in check(tmp_path / "out", status=2)


def test_a_python_that_cannot_attach_is_unknown(tmp_path):
    write_script(tmp_path / "opmem.py", "raise ImportError('of another version')")
    child = f"os.system('PYTHONPATH=$PYTHONPATH:{tmp_path} ' + sys.executable + ' -c 0')"
    record(tmp_path / "out", holding(1, child))
    assert "is not profiled (of another version)" in check(tmp_path / "out", status=2)


def test_an_earlier_run_does_not_stand_in_for_one_that_left_no_trace(tmp_path):
    record(tmp_path, holding(1))
    record(tmp_path, [PYTHON, "-I", "-c", "pass"])
    assert "recorded no trace" in check(tmp_path, status=2)


def test_a_baseline_that_lacks_a_rank_is_unknown(tmp_path):
    for folder, rank in (("base", 0), ("new", 0), ("new", 1)):
        record(tmp_path / folder, holding(1), RANK=rank, LOCAL_WORLD_SIZE=2)
    result = run(OPMEM, "check", tmp_path / "new", "--baseline", tmp_path / "base", status=2)
    assert "only 1 of the baseline's 2 ranks" in result.stdout + result.stderr


def test_a_rank_that_left_no_trace_is_unknown(tmp_path):
    record(tmp_path, holding(1), RANK=0, LOCAL_WORLD_SIZE=2)
    assert "only 1 of the 2 ranks" in check(tmp_path, status=2)
    record(tmp_path, holding(1), RANK=1, LOCAL_WORLD_SIZE=2)
    check(tmp_path, status=0)


def test_the_largest_process_counts_for_rss_though_it_has_no_tensor(tmp_path):
    record(tmp_path, holding(1, "os.system(sys.executable + ' -c \"bytes(1) * (300 << 20)\"')"))
    check(tmp_path, "--max-rss", "200M", status=1)


def test_traces_with_no_memory_are_no_evidence(tmp_path):
    for name, options in {"off": {"profile_memory": False}, "idle": {}}.items():
        with opmem.profile(trace=tmp_path / f"{name}.opmem", **options):
            pass
    assert "profile_memory off" in check(tmp_path / "off.opmem", status=2)
    assert "holds no memory" in check(tmp_path / "idle.opmem", status=2)
    record(tmp_path / "out", holding(1))
    (tmp_path / "out/empty.opmem").touch()
    assert "the file is empty" in check(tmp_path / "out", status=2)


def test_a_run_must_have_what_its_baseline_has(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    record(old, holding(2), ["--heap", "--modules"], RANK=0)
    record(old, holding(2), RANK=1)
    record(new, holding(1), RANK=0)
    text = check(new, "--baseline", old, status=2)
    assert "the baseline has rank 1" in text
    assert "lacks the baseline's --heap" in text
    record(tmp_path / "heap", holding(1), ["--heap", "--light"], RANK=0)
    assert "baseline's --modules" in check(tmp_path / "heap", "--baseline", old, status=2)


@pytest.fixture(scope="module")
def sized(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sized")
    for megabytes in (1, 20, 21):
        record(folder / str(megabytes), holding(megabytes))
    return {int(each.name): next(each.iterdir()) for each in folder.iterdir()}


def test_gzipped_traces_and_linked_folders_are_read(sized, tmp_path):
    shutil.copy(sized[1], tmp_path)
    (tmp_path / "loop").symlink_to(tmp_path)
    assert check(tmp_path, status=0).count("ok") == 1
    (tmp_path / "linked").symlink_to(sized[20].parent)
    check(tmp_path, status=1)
    (tmp_path / "linked").unlink()
    for name in ("large.opmem.gz", "misnamed.opmem"):
        (tmp_path / name).write_bytes(gzip.compress(sized[20].read_bytes()))
        check(tmp_path, status=1)
        trace = opmem.load(tmp_path / name)
        (tmp_path / name).unlink()
        assert (trace.peak().bytes, trace.warnings, len(trace.events())) == (
            20 * M,
            [],
            len(opmem.load(sized[20]).events()),
        )


def test_bad_gzip_data_is_refused_with_the_cause(sized, tmp_path):
    packed = gzip.compress(sized[1].read_bytes())
    for content, cause in [
        (packed[:-20], "damaged or cut short"),
        (packed[:-8] + bytes(8), "damaged or cut short"),
        (gzip.compress(b""), "is empty"),
        (packed + gzip.compress(bytes(16 * M)) * 128, "more than 2 GiB"),
    ]:
        (tmp_path / "bad.opmem.gz").write_bytes(content)
        with pytest.raises(opmem.Error, match=cause):
            opmem.load(tmp_path / "bad.opmem.gz")


def test_two_runs_in_one_folder_are_told_apart(sized, tmp_path):
    assert "earlier run" not in record(tmp_path, holding(30)).stderr
    assert "also holds an earlier run" in record(tmp_path, holding(10)).stderr
    assert re.search(r"run 1 \(.*python.*\nrun 2 \(", run(OPMEM, "report", tmp_path).stdout)
    assert "peak 10.00 MiB -> 20.00 MiB" in run(OPMEM, "diff", tmp_path, sized[20]).stdout
    assert "the baseline's run 2" in check(sized[20], "--baseline", tmp_path, status=1)
    check(sized[1], "--baseline", tmp_path, status=0)
    check(tmp_path, "--baseline", tmp_path, status=0)  # Each command against itself.
    record(tmp_path, holding(25))
    assert "several runs" in check(sized[20], "--baseline", tmp_path, status=2)


@pytest.mark.parametrize(
    ("tolerance", "status"), [("5%", 0), ("4.9 %", 1), ("-5%", 2), ("5M%", 2), ("%", 2)]
)
def test_a_tolerance_can_be_a_share(sized, tolerance, status):
    check(sized[21], "--baseline", sized[20], f"--tolerance={tolerance}", status=status)


def test_an_export_to_a_dash_is_printed(sized, tmp_path):
    line = 'echo before > log; "$@" >> log'
    run("sh", "-c", line, "sh", OPMEM, "export", sized[1], "-o", "-", cwd=tmp_path)
    before, exported = (tmp_path / "log").read_text().split("\n", 1)
    assert (before, json.loads(exported)["devices"]["cpu"]["totals"]["peak"]) == ("before", M)
    assert os.listdir(tmp_path) == ["log"]
    assert "<html" in run(OPMEM, "export", sized[1], "-o", "-", "--format", "html").stdout


@pytest.mark.parametrize("name", ["my runs", "it's $HOME", "-dash", "two\nlines é"])
def test_the_printed_command_can_be_pasted(name, tmp_path):
    result = run(OPMEM, "run", f"--output={name}", "--", *holding(1), cwd=tmp_path)
    pasted = re.search("For more: opmem(.*)", result.stderr)[1]
    assert "cpu peak 1.00 MiB" in run("bash", "-c", OPMEM + pasted, cwd=tmp_path).stdout


def test_assert_memory_takes_sizes_as_people_write_them():
    older = numpy.empty(M, "u1")
    with assert_memory(net="-1MiB", allocated="2 MB", freed=numpy.int64(3 * M), peak_at_most=2.5e6):
        numpy.empty(2 * M, "u1")
        del older


@pytest.mark.parametrize("size", ["lots", "", -1, float("nan"), [1], b"1M"])
def test_a_bad_size_fails_before_the_body_runs(size):
    with pytest.raises((TypeError, ValueError), match="peak_at_most"):
        assert_memory(peak_at_most=size).__enter__()


def test_assert_memory_fails_on_the_warnings_that_bear_on_it():
    with assert_memory(net=0, device="cpu"):
        opmem._core.warn("no_stacks", "harmless")
        opmem._core.warn("cuda_allocator_unseen", "of another device")
    for kind, device in [("no_plan", "cpu"), ("new", "cpu"), ("cuda_allocator_unseen", None)]:
        expected = pytest.raises(AssertionError, match=f"inconclusive: missed .{kind}")
        with expected, assert_memory(peak_at_most="1G", device=device):
            opmem._core.warn(kind, "missed")


def test_assert_memory_fails_when_the_adapter_cannot_be_built(tmp_path):
    source = """
        import opmem
        with opmem.testing.assert_memory(peak_at_most="1M"):
            import torch
            torch.ones(9 << 20)
    """
    result = run_python(source, status=1, env={"CXX": "/absent", "OPMEM_CACHE_DIR": tmp_path})
    assert "AssertionError: cpu memory: inconclusive: torch is not profiled" in result.stderr


def on_card(megabytes, **budget):
    with assert_memory(**budget):
        opmem.report_alloc(1, megabytes * M, device="cuda:1")
        opmem.report_free(1, device="cuda:1")


def test_with_no_device_named_assert_memory_holds_for_each_that_was_used():
    on_card(8, peak_at_most="8M", net=0, allocated="8M")
    with pytest.raises(AssertionError, match="cuda:1 memory: peak is 9,437,184 bytes"):
        on_card(9, peak_at_most="8M")
    with pytest.raises(AssertionError, match=r"ambiguous.*cpu, cuda:1"), assert_memory(freed=M):
        numpy.empty(M, "u1"), on_card(1, net=0)


@pytest.mark.parametrize("device", ["cuda:0", "cpu"])
def test_a_named_device_that_saw_nothing_proves_only_zero(device):
    on_card(1, peak_at_most=0, net=0, device=device)
    with pytest.raises(AssertionError, match=f"{device} was not used, and the memory is on cuda:1"):
        on_card(1, peak_at_most="8M", device=device)


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("is_writable", [True, False])
def test_an_unpickled_array_counts_for_as_long_as_it_lives(protocol, is_writable):
    original = numpy.ones((2, M), "u1")
    original.flags.writeable = is_writable
    pickled = pickle.dumps(original, protocol)
    with opmem.profile() as prof:
        view = pickle.loads(pickled)[1]
        assert prof.live().bytes == 2 * M
        del view
    assert (prof.totals().net, prof.warnings) == (0, [])


def test_an_array_counts_a_buffer_only_if_it_has_taken_it_over():
    shared, older = bytes(M), pickle.loads(pickle.dumps(numpy.ones(M, "u1"), 4))
    with assert_memory(allocated=2 * M, freed=3 * M):
        numpy.frombuffer(shared, "u1")
        numpy.frombuffer(bytearray(2 * M), "u1")
        del older


def test_a_gate_counts_its_child_processes_or_is_inconclusive(tmp_path):
    run(PYTHON, Path(__file__).with_name("gated_children.py"), env={"TMPDIR": tmp_path})
    assert os.listdir(tmp_path) == []


def test_a_gates_child_is_quiet_but_a_run_inside_a_gate_is_like_any_other(tmp_path):
    fails = "import numpy\ntry: numpy.empty(1 << 46, 'u1')\nexcept MemoryError: pass"
    source = f"""
        import contextlib, subprocess, sys
        from opmem.testing import assert_memory
        with contextlib.suppress(AssertionError), assert_memory(peak_at_most="1GiB"):
            subprocess.run([*sys.argv[1:], sys.executable, "-c", {fails!r}], check=True)
    """
    assert run_python(source).stderr == ""
    printed = run_python(source, OPMEM, "run", "-o", tmp_path, "--").stderr
    assert printed.startswith("opmem: out of memory on cpu")


@pytest.mark.parametrize("way", ["env -i {python}", "{python} -S"])
def test_a_child_that_holds_arrays_and_cannot_be_joined_is_unknown(way, tmp_path):
    def with_child(folder, source):
        site = str(Path(numpy.__file__).parents[1])
        source = f"import sys; sys.path.append({site!r}); {source}"
        command = [*way.format(python=PYTHON).split(), "-c", source]
        record(folder, holding(1, f"import subprocess; subprocess.run({command!r}, check=True)"))

    with_child(tmp_path / "arrays", "import numpy; numpy.ones(8 << 20)")
    assert "loaded NumPy or PyTorch, and is not profiled" in check(tmp_path / "arrays", status=2)
    with_child(tmp_path / "none", "import json")
    check(tmp_path / "none", status=0)


def test_memory_that_no_allocator_reports_on_the_virtual_gpu_passes_no_gate(tmp_path):
    source = """if True:
        import ctypes, opmem, pytest
        cuda, address = ctypes.CDLL(None), ctypes.c_void_p()
        def take(): assert cuda.cudaMalloc(ctypes.byref(address), ctypes.c_size_t(10 << 30)) == 0
        with pytest.raises(AssertionError, match="10.00 GiB was taken from the card directly"):
            with opmem.testing.assert_memory(peak_at_most="1MiB"):
                take(), cuda.cudaFree(address)
        with opmem.testing.assert_memory(allocated=512):
            take(), opmem.report_alloc(address.value + 512, 512, device="cuda:0")
    """
    record(tmp_path, [PYTHON, "-c", source], ["--virtual-gpu", "h100"])
    assert "10.00 GiB" in check(tmp_path, status=1)  # The run's own profile counts it.


def test_a_native_program_is_told_that_its_card_is_virtual_and_what_that_leaves_out(tmp_path):
    source = """
        #include <opmem/c_api.h>
        int cudnnDropoutGetStatesSize(void* handle, size_t* bytes);
        int main(void) {
          size_t bytes = 0;
          cudnnDropoutGetStatesSize(NULL, &bytes);
          opmem_on_alloc(&bytes, 512, 0);
        }
    """
    package, program = Path(opmem.__file__).parent, tmp_path / "program"
    flags = [f"-I{package}/include", f"-L{package}/lib", f"-Wl,-rpath,{package}/lib"]
    libraries = ["-lopmem_profiler", package / "lib/opmem_virtual_gpu/libcuda.so.1"]
    run("cc", write_script(tmp_path / "program.c", source), "-o", program, *flags, *libraries)
    output = record(tmp_path / "out", [program], ["--virtual-gpu", "l4"]).stderr
    assert "on a virtual GPU (l4)" in output
    assert "random states are left out (not_modelled)" in check(tmp_path / "out", status=2)
