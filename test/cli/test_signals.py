"""A program under `opmem run` gets the signals, terminal and streams that it would alone."""

import contextlib
import fcntl
import os
import pty
import select
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import OPMEM, run, until, write_script

# Answers each signal, and a line with all that came. The wake-up pipe gets a byte for each. A
# handler would not do: Python runs none for a signal that comes just as it starts to wait.
COUNTER = """
    import os, select, signal, sys
    came, wake = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake)
    for each in {*signal.valid_signals()} - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(each, lambda number, frame: None)
    exec(sys.argv[1])
    os.write(1, b"%d\\n" % os.getpid())
    seen = []
    while came in select.select([came, sys.stdin], [], [])[0]:
        seen += os.read(came, 1)
        os.write(1, b"got\\n")
    print("all", *seen)
"""


@contextlib.contextmanager
def started(folder, source, *arguments):
    """`opmem run` as the leader of a group, as a shell starts it."""

    def prepare():
        os.setpgid(0, 0)
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    script = write_script(folder / "program.py", source)
    command = [OPMEM, "run", "-o", folder / "out", "--", sys.executable, script, *arguments]
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(command, bufsize=0, preexec_fn=prepare, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def line_of(process):
    assert select.select([process.stdout], [], [], 60)[0], "the program said nothing"
    return process.stdout.readline().decode().strip()


def signals_of(process):
    """Signals are passed on in order, so a second copy would come before this last one."""
    process.send_signal(signal.SIGRTMAX)
    assert line_of(process) == "got"
    output = process.communicate(b"\n", 60)[0]
    assert process.returncode == 0
    return [int(word) for word in output.split(b"all")[1].split() if int(word) != signal.SIGRTMAX]


def family_of(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *(each for child in children for each in family_of(int(child)))]


def is_stopped(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "T"


WAYS = {
    "pid": os.kill,
    "group": os.killpg,
    "parents first": lambda pid, sent: [os.kill(each, sent) for each in family_of(pid)],
    "children first": lambda pid, sent: [os.kill(each, sent) for each in family_of(pid)[::-1]],
}


@pytest.mark.parametrize("way", WAYS)
def test_each_signal_arrives_once_however_it_is_sent(way, tmp_path):
    names = "INT TERM HUP QUIT USR1 XCPU PIPE WINCH TSTP CONT CHLD RTMIN RTMIN"
    sent = [getattr(signal, "SIG" + name) for name in names.split()]
    with started(tmp_path, COUNTER, "") as process:
        line_of(process)
        for each in sent:
            WAYS[way](process.pid, each)
            assert line_of(process) == "got"
        assert signals_of(process) == sent


def test_a_signal_to_the_group_does_not_hide_the_next_one_to_the_pid(tmp_path):
    with started(tmp_path, COUNTER, "") as process:
        line_of(process)
        for way, sent in [("group", 2), ("pid", 10), ("pid", 2), ("group", 2)]:
            WAYS[way](process.pid, sent)
            assert line_of(process) == "got"
        assert signals_of(process) == [2, 10, 2, 2]


def test_a_program_that_makes_its_own_group_still_gets_each_once(tmp_path):
    with started(tmp_path, COUNTER, "os.setpgid(0, 0)") as process:
        line_of(process)
        for way, sent in [("group", 2), ("parents first", 15), ("group", 10)]:
            WAYS[way](process.pid, sent)
            assert line_of(process) == "got"
        assert signals_of(process) == [2, 15, 10]


SAVING = """
    import signal, sys, time
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMAX])
    try:
        print("training", flush=True)
        time.sleep(300)
    except KeyboardInterrupt:
        print("saving", flush=True)
        signal.sigwait([signal.SIGRTMAX])
        print("saved")
        sys.exit(3)
"""


def test_a_program_saves_after_one_interrupt_of_its_group(tmp_path):
    with started(tmp_path, SAVING) as process:
        assert line_of(process) == "training"
        os.killpg(process.pid, signal.SIGINT)
        assert line_of(process) == "saving"
        process.send_signal(signal.SIGRTMAX)  # A second interrupt would be passed on before this.
        assert (line_of(process), process.wait(60)) == ("saved", 3)


def test_stopping_and_continuing_either_process_does_so_to_both(tmp_path):
    with started(tmp_path, "import os; print(os.getpid(), flush=True); input()") as process:
        both = [process.pid, int(line_of(process))]
        for target in both:
            os.kill(target, signal.SIGSTOP)
            until(lambda: all(map(is_stopped, both)))
            os.kill(target, signal.SIGCONT)
            until(lambda: not any(map(is_stopped, both)))
        process.communicate(b"\n", 60)
        assert process.returncode == 0


def test_a_signal_for_the_programs_parent_reaches_whoever_started_it(tmp_path):
    inner = shlex.join([OPMEM, "run", "--", "sh", "-c", "kill -USR1 $PPID"])
    assert run("sh", "-c", f"trap 'echo told' USR1; {inner}; :", cwd=tmp_path).stdout == "told\n"


def test_a_report_that_does_not_end_is_ended_by_sigterm(tmp_path):
    unread, full = os.pipe()
    os.write(full, bytes(fcntl.fcntl(full, fcntl.F_GETPIPE_SZ)))
    command = [OPMEM, "run", "-o", tmp_path, "--", "sh", "-c", "trap '' TERM; echo; exit 3"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=full) as process:
        process.stdout.read()
        for _ in range(600):
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
        process.kill()
    os.close(unread)
    os.close(full)
    assert process.returncode == 3


def test_a_stream_that_the_program_closes_is_closed(tmp_path):
    with started(tmp_path, "import os; os.close(1); os.read(0, 1)") as process:
        assert line_of(process) == ""
        assert process.poll() is None


def test_ignored_and_blocked_signals_and_the_locale_are_inherited(tmp_path):
    def prepare():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])

    bare = ["env", "-u", "LC_ALL", "-u", "LC_CTYPE", "LANG=C"]
    for command in (["grep", "^Sig[BI]", "/proc/self/status"], ["locale"]):
        alone, under = (
            run(*bare, *prefix, *command, preexec_fn=prepare, cwd=tmp_path).stdout
            for prefix in ([], [OPMEM, "run", "--"])
        )
        assert under == alone


@pytest.mark.parametrize("wrapper", ["", "timeout 300"])
def test_a_shells_job_control_and_its_terminal_work(wrapper, tmp_path):
    script = write_script(
        tmp_path / "ask.py",
        """
        import os, pathlib, signal, sys, time
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMAX])
        pathlib.Path(__file__).with_name("pid").write_text(str(os.getpid()))
        print("first?", flush=True)
        print("read", input(), flush=True)
        print("read", input(), flush=True)
        try:
            print("training", flush=True)
            time.sleep(300)
        except KeyboardInterrupt:
            if len(sys.argv) == 1:
                print("saving", flush=True)
                signal.sigwait([signal.SIGRTMAX])
            sys.exit(3)
        """,
    )
    shell, terminal = pty.fork()
    if shell == 0:
        for each in (signal.SIGINT, signal.SIGTSTP, signal.SIGTTIN):
            signal.signal(each, signal.SIG_DFL)
        os.execvpe("bash", ["bash", "--norc", "-i"], {**os.environ, "HISTFILE": "", "PS1": "$ "})

    def expect(keys, answer):
        os.write(terminal, keys.encode())
        shown = b""
        while answer.encode() not in shown:
            assert select.select([terminal], [], [], 60)[0], shown
            shown += os.read(terminal, 1)

    try:
        program = f"{wrapper} {sys.executable} {script} {wrapper}"
        expect(f"{OPMEM} run -o {tmp_path} -- {program}\n", "first?")
        expect("one\n", "read one")
        expect("\x1a", "Stopped")
        until(lambda: is_stopped(int((tmp_path / "pid").read_text())))  # Or it may still read.
        expect("fg; echo status $?\n", "ask.py")
        expect("two\n", "training")
        # timeout passes the terminal's interrupt on, so beneath it a program gets two even alone.
        expect("\x03", "opmem: " if wrapper else "saving")
        if not wrapper:
            os.kill(family_of(shell)[1], signal.SIGRTMAX)  # It follows any second interrupt.
            expect("", "status 3")
    finally:
        os.close(terminal)
        os.kill(shell, signal.SIGHUP)
        os.waitpid(shell, 0)
