"""The sandbox for an ordinary user who may make no namespace, as in Docker and on Ubuntu 24.04."""

import ctypes
import errno
import os
import shutil
import struct
import tempfile
from pathlib import Path

import opmem
import pytest
from sandboxed import contents
from support import run

NOBODY = 65534
CALLS = {
    "x86_64": {"clone": 56, "unshare": 272, "clone3": 435, "ptrace": 101},
    "aarch64": {"clone": 220, "unshare": 97, "clone3": 435, "ptrace": 117},
}[os.uname().machine]
LOAD, EQUALS, HAS_BITS, RETURN = 0x20, 0x15, 0x45, 0x06
ALLOW, FAIL = 0x7FFF0000, 0x50000
NEW_USER_NAMESPACE = 0x10000000


def confined(*missing):
    """For a child: gives up root, user namespaces and these calls."""
    code = [(LOAD, 0, 0, 0)]
    for name, error in [("clone3", errno.ENOSYS), *((name, errno.EPERM) for name in missing)]:
        code += [(EQUALS, 0, 1, CALLS[name]), (RETURN, 0, 0, FAIL | error)]
    code += [(EQUALS, 1, 0, CALLS["clone"]), (EQUALS, 0, 3, CALLS["unshare"]), (LOAD, 0, 0, 16)]
    code += [(HAS_BITS, 0, 1, NEW_USER_NAMESPACE), (RETURN, 0, 0, FAIL | errno.EPERM)]
    code += [(RETURN, 0, 0, ALLOW)]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in code))
    prctl = ctypes.CDLL(None).prctl

    def confine():
        if os.getuid() == 0:
            os.setgroups([]), os.setgid(NOBODY), os.setuid(NOBODY)
        no_new_privileges, seccomp, a_filter = 38, 22, 2
        assert prctl(no_new_privileges, 1, 0, 0, 0) == 0
        assert (
            prctl(seccomp, a_filter, struct.pack("HP", len(code), ctypes.addressof(program))) == 0
        )

    return confine


@pytest.fixture(scope="module")
def home():
    """A folder of that user's, with a copy of the program, which may be installed out of reach."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        for part in ("bin", "lib"):
            shutil.copytree(Path(opmem.__file__).parent / part, folder / "opmem" / part)
        (folder / "work/ckpt").mkdir(parents=True)
        (folder / "work/ckpt/model.pt").write_text("real")
        (folder / "work/read-only").write_text("real")
        (folder / "work/read-only").chmod(0o444)
        if os.getuid() == 0:
            run("chown", "-R", f"{NOBODY}:{NOBODY}", folder)
        yield folder


def as_user(home, *words, missing=(), **options):
    command = [home / "opmem/bin/opmem", *words]
    env = {"TMPDIR": home}
    return run(*command, cwd=home / "work", preexec_fn=confined(*missing), env=env, **options)


def test_it_protects_files_and_keeps_their_permissions(home):
    script = """
        ! unshare --user true 2> /dev/null || exit 9
        echo made-up > ckpt/model.pt && mv ckpt ckpt-old && cat ckpt-old/model.pt
        echo made-up > /tmp/$$.opmem-test && cat /tmp/$$.opmem-test && echo $$ >&2
        for path in read-only /etc/passwd /etc/new; do
            (echo > $path) 2> /dev/null || echo denied
        done
        rm -f /etc/passwd 2> /dev/null || echo denied
        mkdir -p locked/in && chmod 0 locked
    """
    before = contents(home)
    result = as_user(home, "run", "--virtual-gpu", "t4", "--", "sh", "-ec", script)
    assert result.stdout.split() == ["made-up"] * 2 + ["denied"] * 4
    assert contents(home) == before
    assert not Path(f"/tmp/{result.stderr.split()[0]}.opmem-test").exists()


@pytest.mark.parametrize("command", ["run --virtual-gpu t4", "fit --gpu t4"])
def test_where_it_cannot_be_made_nothing_starts(home, command):
    before = contents(home)
    result = as_user(home, *command.split(), "--", "echo", "ran", missing=["ptrace"], status=2)
    assert result.stdout == ""
    assert "the system refuses ptrace (Operation not permitted)" in result.stderr
    assert "--no-sandbox" in result.stderr
    assert contents(home) == before
