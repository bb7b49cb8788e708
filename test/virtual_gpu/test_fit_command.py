"""`opmem fit`'s search, verdicts and processes, on programs that call cudaMalloc themselves."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import opmem
import pytest
from support import OPMEM, M, run, write_script

PRELUDE = """
import ctypes, os, sys, opmem

def take(mib):
    address, size = ctypes.c_void_p(), int(mib * 2**20)
    if ctypes.CDLL(None).cudaMalloc(ctypes.byref(address), ctypes.c_size_t(size)) != 0:
        opmem._core.report_out_of_memory(size, "cuda:0")
        raise MemoryError
    opmem.report_alloc(address.value, size, device="cuda:0")

"""
CARD = ["--gpu", "t4", "--memory", "1100MiB", "--margin", "100MiB"]


def program(folder, source):
    return [sys.executable, write_script(folder / "program.py", PRELUDE + source)]


def fit(folder, *words, status):
    result = run(OPMEM, "fit", "--json", *CARD, *words, status=status, cwd=folder)
    return json.loads(result.stdout), result.stderr


@pytest.mark.parametrize(("mib", "status"), [(1000, 0), (1001, 1)])
def test_the_room_is_the_capacity_less_the_margin(tmp_path, mib, status):
    source = f"print('mine'); take({mib - 1}); take(1)"
    answer, text = fit(tmp_path, "--", *program(tmp_path, source), status=status)
    assert answer["fits"] is (status == 0)
    assert (answer["capacity"], answer["margin"]) == (1100 * M, 100 * M)
    assert (answer["allocated"], answer["steps"]) == (mib * M, 0)
    assert "mine" in text


def test_python_gets_the_same_answer_and_keeps_its_own_state(tmp_path, capsys):
    def state():
        handlers = [signal.getsignal(each) for each in signal.valid_signals()]
        return dict(os.environ), os.getcwd(), handlers, signal.pthread_sigmask(signal.SIG_BLOCK, [])

    command, before = program(tmp_path, "print('mine', flush=True); take(1001)"), state()
    answer = opmem.fit(command, gpu="t4", memory="1100MiB", margin=100 * M, output=tmp_path / "o")
    assert state() == before
    assert "mine" in capsys.readouterr().err
    fields, _ = fit(tmp_path, "--", *command, status=1)
    assert {name: getattr(answer, name) for name in fields} == fields
    assert not answer
    assert str(answer).startswith("It does not fit on a virtual t4: its tensors need 1001.00 MiB")
    assert list((tmp_path / "o").glob("*.opmem"))
    assert opmem.fit(command, gpu="t4", allow_write=[tmp_path], allow_network=True).complete
    with pytest.raises(opmem.Error, match="The nearest name is h100"):
        opmem.fit(command, gpu="h1000")
    with pytest.raises(TypeError, match="list of words"):
        opmem.fit("python train.py", gpu="t4")


def test_the_need_includes_what_follows_the_failure(tmp_path):
    result = run(OPMEM, "fit", *CARD, "--", *program(tmp_path, "take(2048); take(49152)"), status=1)
    assert "its tensors need 50.00 GiB of 1000.00 MiB" in result.stdout
    assert "it would fit on h100, h100-pcie, a100, h100-nvl and 8 larger cards\n" in result.stdout


def test_a_leak_that_fills_the_card_fits_no_other(tmp_path):
    command = program(tmp_path, "while True: take(300); opmem.step()")
    _, text = fit(tmp_path, "--steps", 6, "--", *command, status=1)
    assert "its tensors need at least 1.76 GiB" in text
    assert "by 300.00 MiB a step. A larger card would only fill later" in text
    assert "would fit" not in text


@pytest.mark.parametrize(
    ("need", "values", "largest", "most_runs"),
    [
        ("300 + 7 * B", "1..512", 100, 4),
        ("max(600, 100 + 9 * B)", "1..512", 100, 11),
        ("10 + B * B / 4000", "0..100000", 1989, 10),
        ("100 if B < 778 else 2000", "1..1000", 777, 14),
        ("100 + B", "1..64", 64, 3),
    ],
)
def test_the_largest_value_was_run_and_so_was_the_next(tmp_path, need, values, largest, most_runs):
    source = f"B = int(sys.argv[1][2:]); print('tried', B, flush=True); take({need})"
    command = ["--largest", f"B={values}", "--", *program(tmp_path, source), "B={B}"]
    answer, text = fit(tmp_path, *command, status=0)
    tried = [int(word) for word in re.findall(r"tried (\d+)", text)]
    assert (answer["fits"], answer["largest"]) == (True, largest)
    assert answer["allocated"] == int(eval(need, {"B": largest}) * M)
    assert {largest, min(largest + 1, int(values.split("..")[1]))} <= set(tried)
    assert len(set(tried)) == len(tried) <= most_runs
    assert f"run {len(tried)}, with B={tried[-1]}\n" in text


@pytest.mark.parametrize(("source", "status"), [("take(2000)", 1), ("take(1); assert B < 9", 2)])
def test_a_search_may_find_nothing(tmp_path, source, status):
    command = program(tmp_path, f"B = int(sys.argv[1]); {source}")
    answer, _ = fit(tmp_path, "--largest", "B=2..99", "--", *command, "{B}", status=status)
    assert answer["largest"] is None


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("pass", "never used the GPU"),
        ("take(1); raise KeyError", "the program died of KeyError"),
        ("take(1); sys.exit(3)", "exited with status 3"),
        ("take(1); os.kill(os.getpid(), 9)", "killed by signal 9"),
        ("take(600)\nif os.fork(): os.wait()\nelse: take(399); os._exit(0)", "2 processes share"),
    ],
)
def test_what_cannot_be_told_has_its_cause(tmp_path, source, cause):
    answer, text = fit(tmp_path, "--", *program(tmp_path, source), status=2)
    assert answer["fits"] is None
    assert cause in answer["cause"]
    assert f"Cannot tell whether it fits: {answer['cause']}." in text


def test_a_failure_that_a_shell_hides_is_no_fit(tmp_path):
    command = ["sh", "-c", '"$@"; true', "sh", *program(tmp_path, "take(1); raise KeyError")]
    assert "died of KeyError" in fit(tmp_path, "--", *command, status=2)[1]


def test_the_stop_ends_every_process_and_tells_of_a_rising_peak(tmp_path):
    script = 'setsid sleep 500 & echo helper $!; "$@"; touch "went on"'
    command = program(tmp_path, "while True: take(100); opmem.step()")
    answer, text = fit(tmp_path, "--steps", 4, "--", "sh", "-c", script, "sh", *command, status=1)
    assert (answer["steps"], answer["allocated"]) == (4, 400 * M)
    assert answer["growth"]["full_by_step"] == 11
    assert answer["written"] == []
    assert not Path("/proc", re.search(r"helper (\d+)", text)[1]).exists()


LOOP = """
def loop(steps, late_mib=1):
    for step in range(steps):
        opmem.report_alloc(4096, 1, device="cuda:0")
        opmem.report_free(4096, device="cuda:0")
        if step == 30:
            take(late_mib)
        opmem.step()
"""


def test_a_program_that_is_cut_short_lets_the_next_command_run(tmp_path):
    command = program(tmp_path, LOOP + "loop(10**12, int(sys.argv[1]))")
    script = ["--", "sh", "-ec", '"$@" 1; "$@" 2000', "sh", *command]
    answer, _ = fit(tmp_path, "--seconds", 0.5, *script, status=1)
    assert (answer["allocated"] // M, answer["out_of_memory"]["after_steps"]) == (2000, 30)


def test_a_shells_commands_are_listed_in_order_with_their_peaks(tmp_path):
    command = program(tmp_path, "take(int(sys.argv[1]))")
    script = ["--", "sh", "-ec", '"$@" 20; "$@" 300; "$@" 100', "sh", *command]
    _, text = fit(tmp_path, *script, status=0)
    assert re.findall(r"which reserves (\d+)", " ".join(text.split())) == ["20", "300", "100"]


def test_a_shell_that_restarts_its_program_is_ended(tmp_path):
    command = program(tmp_path, LOOP + "loop(10**12)\nevaluate()")
    script = ["--", "sh", "-c", 'while true; do "$@"; done', "sh", *command]
    answer, text = fit(tmp_path, "--seconds", 0.1, *script, status=0)
    assert answer["complete"] is False
    assert ["evaluate"] in [block["calls"] for block in answer["not_run"]]
    assert "the rest of the command, which kept starting programs" in text


def test_an_error_after_a_skip_is_not_blamed_on_the_script(tmp_path):
    command = program(tmp_path, LOOP + "loop(10**12)\nopen('model', 'w')")
    script = ["--", "sh", "-c", '"$@"; cat model', "sh", *command]
    answer, _ = fit(tmp_path, "--seconds", 0.1, *script, status=2)
    assert answer["cause"].startswith("after opmem skipped part of the job, the command exited")


@pytest.mark.parametrize(("kib", "status"), [(10, 0), (11, 1)])
def test_growth_is_judged_over_a_hundred_thousand_steps(tmp_path, kib, status):
    command = program(tmp_path, f"while True: take({kib} / 1024); opmem.step()")
    fit(tmp_path, "--steps", 8, "--", *command, status=status)


def test_the_largest_value_is_proved_by_a_whole_run(tmp_path):
    source = """
import time
B, start = int(sys.argv[1]), time.monotonic()
take(B)
while time.monotonic() < start + 1.6:
    opmem.step()
take(998)
"""
    command = ["--largest", "B=2..3", "--", *program(tmp_path, source), "{B}"]
    answer, text = fit(tmp_path, *command, status=0)
    assert (answer["largest"], answer["complete"]) == (2, True)
    assert "running the whole job with B=3" in text


def test_each_trial_starts_from_the_real_files_and_the_last_ones_are_kept(tmp_path):
    source = "os.mkdir('out'); open('out/log', 'w').write('made-up'); os.remove('old'); take(2000)"
    (tmp_path / "old").touch()
    answer, text = fit(tmp_path, "-o", "kept", "--", *program(tmp_path, source), status=1)
    assert answer["written"] == [f"{tmp_path}/old", f"{tmp_path}/out/log"]
    assert "would have removed old; created out/log. What it wrote is in kept/files.\n" in text
    assert (tmp_path / "kept/files/out/log").read_text() == "made-up"
    assert {path.name for path in tmp_path.iterdir()} == {"program.py", "old", "kept"}


def test_a_child_with_its_own_pythonpath_is_profiled(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('its own')")
    command = ["sh", "-c", 'PYTHONPATH=. "$@"', "sh", *program(tmp_path, "take(7); take(994)")]
    answer, text = fit(tmp_path, "--", *command, status=1)
    assert answer["allocated"] == 1001 * M
    assert "its own" in text


@pytest.mark.parametrize("flag", ["-I", "-S"])
def test_a_child_that_cannot_be_joined_and_uses_the_card_gives_no_verdict(tmp_path, flag):
    takes = "import ctypes as c; c.CDLL(None).cudaMalloc(c.byref(c.c_void_p()), c.c_size_t(8))"
    for source, status in [(takes, 2), ("pass", 0)]:
        script = f'"$@"; "$1" {flag} -c "{source}"'
        command = ["sh", "-c", script, "sh", *program(tmp_path, "take(1)")]
        _, text = fit(tmp_path, "--", *command, status=status)
        assert ("used the GPU, and is not profiled" in text) == (status == 2)


@pytest.mark.parametrize(
    ("sizes", "words"),
    [
        ([50, 60, 70, 80, 90, 100], "the peak rises by 10.00 MiB a step"),
        ([50, 70, 20, 90, 40, 300], "between 20.00 MiB and 300.00 MiB"),
    ],
)
def test_only_a_trend_of_the_peaks_is_carried_forward(tmp_path, sizes, words):
    source = f"""
for mib in {sizes} * 1000:
    opmem.report_alloc(4096, mib << 20, device="cuda:0")
    opmem.report_free(4096, device="cuda:0")
    opmem.step()
"""
    _, text = fit(tmp_path, "--steps", 6, "--", *program(tmp_path, source), status=None)
    assert words in text
    assert ("full by step" in text) == ("rises" in words)


def test_an_interrupt_leaves_no_process_and_no_file(tmp_path):
    command = [OPMEM, "fit", *CARD, "--", "sh", "-c", "echo $$; exec sleep 500"]
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        child = process.stdout.readline().strip()
        process.terminate()
    assert process.returncode == -signal.SIGTERM
    assert not Path("/proc", child).exists()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ("", "--gpu is required"),
        ("--gpu h1000", "The nearest name is h100"),
        ("--gpu t4 --memory lots", "--memory"),
        ("--gpu t4 --margin 20GiB", "leaves nothing"),
        ("--gpu t4 --steps 0", "--steps takes a whole number from 1"),
        ("--gpu t4 --ranks 2.5", "--ranks takes a whole number from 1"),
        ("--gpu t4 --largest 1..8", "NAME=LOW..HIGH"),
        ("--gpu t4 --largest B=8..1", "HIGH takes a whole number from 8"),
        ("--gpu t4 --largest B=1..8", "needs {B} in the command"),
        ("--gpu t4 python", "after two dashes"),
    ],
)
def test_misuse_is_refused_before_anything_runs(tmp_path, options, error):
    result = run(OPMEM, "fit", *options.split(), "--", "touch", "ran", status=2, cwd=tmp_path)
    assert error in result.stderr
    assert not list(tmp_path.iterdir())
