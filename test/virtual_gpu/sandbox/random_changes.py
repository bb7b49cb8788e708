"""Makes seeded random changes to the working folder, and prints all that it can see of them."""

import errno
import itertools
import mmap
import os
import random
import shutil
import stat
import sys

NAMES = "abc"
REMOVALS = ("unlink", "rmdir", "rmtree", "rename", "descriptor")


def plant(draw, folder, depth=0):
    for name in NAMES:
        path, kind = os.path.join(folder, name), draw.random()
        if kind < 0.5 and depth < 2:
            os.mkdir(path)
            plant(draw, path, depth + 1)
        elif kind < 0.8:
            with open(path, "w") as file:
                file.write(f"real {draw.random()}")
        elif kind < 0.9:
            os.symlink(draw.choice(["a", "b/c", "../a" if depth else "c"]), path)


def write(path, mode, text):
    with open(path, mode) as file:
        file.write(text)


def read(path):
    with open(path) as file:
        return file.read()


def through_a_mapping(path):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[0] = ord("M")


def from_inside(path, root):
    os.chdir(path)
    try:
        write("c", "a", "inside")
        return os.path.relpath(os.getcwd(), root), sorted(os.listdir()), sorted(os.listdir("../"))
    finally:
        os.chdir(root)


def after_a_move(path, other):
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.rename(path, other)
        os.mkdir("b", dir_fd=folder)
        return sorted(os.listdir(folder))
    finally:
        os.close(folder)


def describe(path):
    status = os.lstat(path)
    if stat.S_ISDIR(status.st_mode):
        return {
            each.name: (each.is_symlink(), each.is_dir(follow_symlinks=False), describe(each.path))
            for each in listing(path)
        }
    return os.readlink(path) if stat.S_ISLNK(status.st_mode) else (status.st_mode, read(path))


def listing(path):
    return sorted(os.scandir(path), key=lambda each: each.name)


def by_whole_paths(root):
    """Python reads these without the sandbox, where it finds them unchanged."""

    def figures(status):
        return status.st_mode, stat.S_ISREG(status.st_mode) and status.st_size

    for depth in (1, 2, 3):
        for names in itertools.product(NAMES, repeat=depth):
            path = os.path.join(root, *names)
            yield outcome_of(lambda path=path: figures(os.stat(path)))
            yield outcome_of(lambda path=path: figures(os.lstat(path)))
            yield outcome_of(lambda path=path: read(path))
    yield outcome_of(lambda: read(f"{root}/a/../b"))


def outcome_of(action):
    try:
        return action()
    except OSError as error:
        return errno.errorcode.get(error.errno)
    except ValueError:
        return "empty"


def change(draw, root, removes):
    def path():
        return "/".join(draw.choices(NAMES, k=draw.choice([1, 1, 2, 2, 3])))

    one, other, text = path(), path(), str(draw.randrange(1000))
    actions = {
        "write": lambda: write(one, "w", text),
        "append": lambda: write(one, "a", text),
        "create": lambda: write(one, "x", text),
        "update": lambda: write(one, "r+", text),
        "map": lambda: through_a_mapping(one),
        "truncate": lambda: os.truncate(one, 2),
        "chmod": lambda: os.path.isfile(one) and os.chmod(one, 0o640),
        "read": lambda: read(one),
        "mkdir": lambda: os.mkdir(one),
        "makedirs": lambda: os.makedirs(one, exist_ok=True),
        "unlink": lambda: os.unlink(one),
        "rmdir": lambda: os.rmdir(one),
        "rmtree": lambda: draw.random() < 0.3 and shutil.rmtree(one),
        "rename": lambda: os.rename(one, other),
        "replace": lambda: write("new", "w", text) or os.replace("new", one),
        "link": lambda: os.link(one, other, follow_symlinks=False),
        "symlink": lambda: os.symlink(other, one),
        "chdir": lambda: from_inside(os.path.join(root, one), root),
        "descriptor": lambda: after_a_move(one, other),
    }
    name = draw.choice([each for each in actions if removes or each not in REMOVALS])
    outcome = outcome_of(actions[name])
    # Which of two faults a call names first is the kernel's own choice.
    if isinstance(outcome, str) and name in ("rename", "replace", "link", "descriptor"):
        outcome = "failed"
    return name, one, other, outcome


if __name__ == "__main__":
    for seed in map(int, sys.argv[2:]):
        draw, root = random.Random(str(seed)), os.path.join(sys.argv[1], str(seed), "tree")
        os.chdir(root)
        for step in range(1, 101):
            # The first removal of a real file sends all later reads through the sandbox.
            print(seed, change(draw, root, removes=seed >= 0))
            if step % 10 == 0:
                print(describe("."), *(by_whole_paths(root) if seed <= 0 else ()))
