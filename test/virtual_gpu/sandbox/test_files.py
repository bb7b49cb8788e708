"""A program on the virtual GPU sees its own changes, and the real files never do."""

import importlib.util
import json
import os
import random
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import opmem
import pytest
from sandboxed import DRY_RUN, contents, dry_python, dry_shell
from support import OPMEM, run, until

CHANGER = Path(__file__).with_name("random_changes.py")


@pytest.fixture
def work(tmp_path):
    """A working folder with real results. It and its parent must end as they began."""
    folder = tmp_path / "work"
    for name in ("ckpt-1", "ckpt-2", "ckpt-3"):
        (folder / name).mkdir(parents=True)
        (folder / name / "model.pt").write_text(f"weights of {name}")
    (folder / "train.log").write_text("real\n")
    (tmp_path / "outside.txt").write_text("real\n")
    before = contents(tmp_path)
    yield folder
    assert contents(tmp_path) == before


def test_random_changes_look_as_they_would_on_the_real_files(tmp_path):
    spec = importlib.util.spec_from_file_location("random_changes", CHANGER)
    spec.loader.exec_module(changer := importlib.util.module_from_spec(spec))
    seeds = [str(seed) for seed in range(-20, 40)]
    for copy in ("plain", "dry"):
        for seed in seeds:
            (tmp_path / copy / seed / "tree").mkdir(parents=True)
            changer.plant(random.Random(f"tree {seed}"), tmp_path / copy / seed / "tree")
    before = contents(tmp_path / "dry")
    plain = run(sys.executable, CHANGER, tmp_path / "plain", *seeds)
    dry = run(*DRY_RUN, "--", sys.executable, CHANGER, tmp_path / "dry", *seeds, cwd=tmp_path)
    for seen, expected in zip(dry.stdout.splitlines(), plain.stdout.splitlines(), strict=True):
        assert seen == expected
    assert contents(tmp_path / "dry") == before


def test_a_shell_rotates_checkpoints_and_one_line_says_so(work):
    script = """
        cp -r ckpt-3 ckpt-4 && mv ckpt-3 best
        ls -d ckpt-* | head -n 2 | xargs rm -rf
        echo made-up >> train.log && echo made-up > ../outside.txt
        sed -i s/real/edited/ train.log
        mkdir -p new/deep && cd new/deep && test "$(/bin/pwd)" = "$OLDPWD/new/deep"
        cd ../.. && find . -type f ! -path './opmem-*' | sort && cat train.log best/model.pt
    """
    result = dry_shell(work, script)
    files = "./best/model.pt\n./ckpt-4/model.pt\n./train.log\n"
    assert result.stdout == files + "edited\nmade-up\nweights of ckpt-3"
    assert (
        f"Without the sandbox, the program would have overwritten train.log, {work.parent}/"
        "outside.txt; removed ckpt-1, ckpt-2, ckpt-3 and 2 more; created best, ckpt-4/model.pt.\n"
    ) in result.stderr


def test_what_it_writes_can_be_run_and_imported(work):
    source = r"""
        import os, pathlib, shutil, subprocess, sys
        sys.path.insert(0, os.getcwd())
        try:
            import generated
        except ImportError:
            pathlib.Path("generated.py").write_text("print('imported', flush=True)")
        import generated
        shutil.copy(os.path.realpath("/bin/sh"), "own-sh")
        script = pathlib.Path("launch.sh")
        script.write_text(f'#!{os.getcwd()}/own-sh -e\necho "$0" "$1" $(readlink /proc/$$/exe)')
        script.chmod(0o755)
        subprocess.run(["./launch.sh", "one word"], check=True)
    """
    assert dry_python(work, source).stdout == f"imported\n./launch.sh one word {work}/own-sh\n"


def test_a_static_program_and_its_core_file_leave_nothing(work, tmp_path_factory):
    program = tmp_path_factory.mktemp("static") / "program"
    source = """
        #include <stdio.h>
        #include <stdlib.h>
        int main(void) { fclose(fopen("train.log", "w")); remove("ckpt-1/model.pt"); abort(); }
    """
    run("cc", "-static", "-xc", "-", "-o", program, input=source)
    script = f"ulimit -c $(ulimit -Hc); {program} || cat train.log; ls ckpt-1"
    assert dry_shell(work, script).stdout == ""


def test_a_database_and_shared_memory_work_across_processes(tmp_path):
    source = """
        import multiprocessing, sqlite3, sys

        def add(step):
            with sqlite3.connect("runs.db", timeout=60) as database:
                database.execute("pragma journal_mode=wal")
                database.execute("create table if not exists losses(step)")
                database.execute("insert into losses values (?)", (step,))

        add(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(add, range(10))
        print(*sqlite3.connect("runs.db").execute("select count(*) from losses").fetchone())
    """
    (tmp_path / "job.py").write_text(textwrap.dedent(source))
    assert run(sys.executable, "job.py", cwd=tmp_path).stdout == "11\n"
    before = contents(tmp_path)
    assert run(*DRY_RUN, "--", sys.executable, "job.py", cwd=tmp_path).stdout == "22\n"
    assert contents(tmp_path) == before


def test_processes_that_create_one_file_together_share_it(work):
    source = """
        import contextlib, os
        for _ in range(2):
            os.fork()
        for name in map(str, range(300)):
            with contextlib.suppress(FileExistsError):
                open(f"{name}.lock", "x")
                os.write(1, b"won ")
            with open(name, "ab") as log:
                log.write(b"x")
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()
    """
    script = f"{sys.executable} -c '{textwrap.dedent(source)}'; cat $(seq 0 299)"
    assert run(*DRY_RUN, "--", "sh", "-c", script, cwd=work).stdout == "won " * 300 + "x" * 1200


def test_an_existing_lock_file_still_excludes(work):
    script = "flock train.log sh -c 'exec 9> train.log; flock -n 9 || echo excluded'"
    assert dry_shell(work, script).stdout == "excluded\n"


def test_a_log_that_the_output_is_appended_to_keeps_its_lines(tmp_path):
    (tmp_path / "job.log").write_text("real\n")
    command = [*DRY_RUN, "--", "sh", "-c", "echo new > /dev/stdout"]
    run("sh", "-c", '"$@" >> job.log', "sh", *command, cwd=tmp_path)
    assert (tmp_path / "job.log").read_text() == "real\nnew\n"


def test_a_file_that_another_process_writes_meanwhile_is_seen_and_kept(tmp_path):
    script = "touch mine; echo ready; read go; cat theirs.pt; rm *"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*DRY_RUN, "--", "sh", "-ec", script], cwd=tmp_path, **pipes) as job:
        job.stdout.readline()
        (tmp_path / "theirs.pt").write_text("real")
        assert job.communicate("go\n")[0] == "real"
    assert [path.name for path in tmp_path.iterdir()] == ["theirs.pt"]


def test_a_descriptor_gives_no_way_round(work):
    source = """
        import os
        log = os.open("train.log", os.O_RDONLY)
        os.chmod(log, 0o600), os.utime(log, (0, 0))
        print("made-up", file=open(f"/dev/fd/{log}", "w"), flush=True)
        nameless = os.open(".", os.O_TMPFILE | os.O_WRONLY)
        os.write(nameless, b"named")
        os.link(f"/proc/self/fd/{nameless}", "named", src_dir_fd=log)
        print(open("train.log").read() + open("named").read(), file=open("/dev/stdout", "w"))
    """
    assert dry_python(work, source).stdout == "made-up\nnamed\n"


def test_a_file_that_is_opened_and_left_alone_is_no_change(work):
    assert "would have" not in dry_python(work, "open('train.log', 'r+').read()").stderr


def test_the_users_other_processes_get_no_signal(work):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as job:
        script = f"kill -9 {job.pid}; sleep 500 & kill $!; wait $! || echo $?"
        assert dry_shell(work, script).stdout == "143\n"
        dry_python(
            work, f"import os, signal; signal.pidfd_send_signal(os.pidfd_open({job.pid}), 9)"
        )
    assert job.returncode == 0


def test_a_signal_to_the_group_reaches_only_the_command(work):
    command = [*DRY_RUN, "--", "sh", "-c", "sleep 500 & trap 'kill 0' EXIT"]
    result = run("sh", "-c", '"$@"; echo $?', "sh", *command, cwd=work, start_new_session=True)
    assert result.stdout == "143\n"
    assert "left running" not in result.stderr


def test_what_the_command_leaves_running_is_ended(work):
    result = dry_shell(work, "setsid sleep 500 & echo $!")
    assert "The sandbox ended what the command left running: sleep." in result.stderr
    status = Path("/proc", result.stdout.strip(), "stat")
    assert not status.exists() or ") Z" in status.read_text()


@pytest.mark.parametrize("command", [DRY_RUN, [OPMEM, "fit", "--gpu", "t4"]], ids=["run", "fit"])
def test_a_killed_run_leaves_no_change_and_no_scratch(work, tmp_path_factory, command):
    scratch, kept = tmp_path_factory.mktemp("scratch"), tmp_path_factory.mktemp("kept")
    script = "rm -r ckpt-1; mkdir -m 0 locked; echo; while :; do echo made-up > train.log; done"
    with subprocess.Popen(
        [*command, "-o", kept, "--", "sh", "-c", script],
        cwd=work,
        env={**os.environ, "TMPDIR": str(scratch)},
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as job:
        job.stdout.readline()
        assert list(scratch.iterdir())
        os.killpg(job.pid, signal.SIGKILL)
    until(lambda: not list(scratch.iterdir()))


def test_the_next_run_clears_scratch_that_nobody_was_left_to_clear(tmp_path):
    (tmp_path / "opmem-scratch-abcdef/files").mkdir(parents=True)
    (tmp_path / "opmem-scratch-abcdef/opmem.lock").touch()
    (tmp_path / "opmem-scratch-notes").mkdir()
    seen = dry_shell(tmp_path, "ls -d opmem-s*", env={"TMPDIR": tmp_path}).stdout.split()
    assert "opmem-scratch-abcdef" not in seen
    assert len(seen) == 2  # The other is this run's folder for placeholder weights.
    assert [path.name for path in tmp_path.iterdir()] == ["opmem-scratch-notes"]


def test_with_o_its_files_are_kept_and_replace_none(tmp_path):
    work = tmp_path / "work"
    (work / "files").mkdir(parents=True)
    (work / "files/log").write_text("real")
    script = "echo made-up | tee files/log log ../outside"
    result = dry_shell(work, script, "-o", ".")
    assert "What it wrote is in files-2.\n" in result.stderr
    kept = {str(path.relative_to(work)) for path in work.rglob("*") if path.is_file()}
    assert kept == {
        "files/log",
        "files-2/files/log",
        "files-2/log",
        f"files-2/_root{tmp_path}/outside",
    }
    assert (work / "files/log").read_text() == "real"


def test_opmems_own_traces_and_exports_last(tmp_path):
    source = """
        import opmem, os
        os.mkdir("profiles")
        open("profiles/mine.txt", "w")
        with opmem.profile(trace="profiles/part.opmem") as profile:
            opmem.report_alloc(4096, 100, device="cuda:0")
        profile.export("profiles/report.json")
        profile.export_chrome_trace("profiles/chrome.json")
        print(*sorted(os.listdir("profiles")))
    """
    result = dry_python(tmp_path, source, env={"TMPDIR": tmp_path})
    assert result.stdout == "chrome.json mine.txt part.opmem report.json\n"
    run_folder, profiles = sorted(tmp_path.iterdir())
    assert {path.name for path in profiles.iterdir()} == set(result.stdout.split()) - {"mine.txt"}
    assert json.loads((profiles / "report.json").read_text())["process"]["virtual_gpu"] == "t4"
    for trace in (profiles / "part.opmem", *run_folder.iterdir()):
        assert opmem.load(trace).totals("cuda:0").peak == 100


def test_an_export_does_not_replace_a_file_that_the_program_had_set_aside(tmp_path):
    (tmp_path / "report.json").write_text("real")
    source = """
        import opmem, os
        os.rename("report.json", "last.json")
        with opmem.profile() as profile:
            pass
        profile.export("report.json")
    """
    dry_python(tmp_path, source)
    assert (tmp_path / "report.json").read_text() == "real"


def test_a_process_is_profiled_after_the_script_has_cleared_the_folder_of_traces(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/earlier.opmem").write_text("real")
    source = "import opmem; opmem.report_alloc(4096, 100)"
    dry_shell(tmp_path, f"rm -r out; {sys.executable} -c '{source}'", "-o", "out")
    assert (tmp_path / "out/earlier.opmem").read_text() == "real"
    (tmp_path / "out/earlier.opmem").unlink()
    assert [opmem.load(path).totals().peak for path in (tmp_path / "out").iterdir()] == [100]


def test_allowed_paths_are_really_written_and_it_says_so(tmp_path):
    (tmp_path / "old").mkdir()
    for name in ("old/stale", "old/moved", "result.json", "other"):
        (tmp_path / name).write_text("real")
    script = """
        mkdir -p runs/1/logs && echo a > runs/1/logs/log && echo b > runs/1/lost
        rm old/stale && mv old/moved here && cat here runs/1/logs/*
        echo c > partial && mv partial result.json && echo d > other
    """
    flags = ["--allow-write", "runs/1/logs/", "--allow-write", "old", "--allow-write=result.json"]
    result = dry_shell(tmp_path, script, *flags)
    assert result.stdout == "reala\n"
    assert f"made-up values can replace real files at {tmp_path}/old\n" in result.stderr
    files = {path: path.read_text() for path in tmp_path.rglob("*") if path.is_file()}
    assert {str(path.relative_to(tmp_path)): text for path, text in files.items()} == {
        "runs/1/logs/log": "a\n",
        "old/moved": "real",
        "result.json": "c\n",
        "other": "real",
    }


def test_moving_an_allowed_folder_away_loses_nothing(work):
    result = dry_shell(work, "mv ckpt-1 backup", "--allow-write", "ckpt-1", status=1)
    assert "cannot move" in result.stderr


def test_no_sandbox_protects_nothing_and_says_so(tmp_path):
    result = dry_shell(tmp_path, "echo made-up > file", "--no-sandbox")
    assert result.stderr.startswith("opmem: with --no-sandbox, the virtual GPU's made-up values")
    assert (tmp_path / "file").read_text() == "made-up\n"


def test_zeros_take_no_disk_and_read_back(tmp_path):
    source = """
        import os, random, shutil
        draw, expected = random.Random(0), bytearray()
        file = os.open("weights", os.O_RDWR | os.O_CREAT)
        for _ in range(60):
            pieces = [draw.randbytes(9), bytes(draw.randrange(2 << 20)), draw.randbytes(5)]
            pieces = pieces[draw.randrange(2) : draw.randrange(2, 4)]
            data, at = b"".join(pieces), os.lseek(file, 0, os.SEEK_CUR)
            way = draw.randrange(3)
            if way == 0:
                count = os.pwrite(file, data, at := draw.randrange(len(expected) + 1))
            else:
                count = os.write(file, data) if way == 1 else os.writev(file, pieces)
            assert count == len(data)
            expected[at : at + count] = data
        assert os.pread(file, 1 << 30, 0) == expected
        shutil.copyfile("weights", "best")
        assert open("best", "rb").read() == expected
        with open("large", "wb") as large:
            large.truncate(1 << 27), large.write(b"header"), large.write(bytes(1 << 28))
        shutil.copyfile("large", "copy")
        blocks = os.stat("large").st_blocks + os.stat("copy").st_blocks
        print(os.stat("copy").st_size, blocks * 512 >> 20)
    """
    assert dry_python(tmp_path, source).stdout.split() == [str(6 + (1 << 28)), "0"]


def test_a_save_leaves_untouched_pages_unread_wherever_it_starts(work):
    source = """
    import ctypes, mmap
    weights = mmap.mmap(-1, 1 << 28, mmap.MAP_PRIVATE)
    open("weights", "wb", buffering=0).write(memoryview(weights)[64:])
    is_mapped = (ctypes.c_ubyte * (len(weights) // mmap.PAGESIZE))()
    start = ctypes.byref(ctypes.c_char.from_buffer(weights))
    assert ctypes.CDLL(None).mincore(start, ctypes.c_size_t(len(weights)), is_mapped) == 0
    print(sum(each & 1 for each in is_mapped) / len(is_mapped))
    """
    assert float(dry_python(work, source).stdout) < 0.1


def test_python_reads_unchanged_files_without_a_stop_until_it_removes_a_real_one(work):
    source = """
    import os, resource
    log = os.path.abspath("train.log")

    def stops():
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
        for _ in range(1000):
            os.stat(log), os.lstat(log), open(log).close()
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - before

    open("new.log", "w").close()
    print(stops() < 100)
    os.rename("ckpt-1", "moved")
    print(os.path.exists(os.path.abspath("ckpt-1/model.pt")))
    print(os.path.exists(os.path.abspath("moved/model.pt")))
    """
    assert dry_python(work, source).stdout.split() == ["True", "False", "True"]
