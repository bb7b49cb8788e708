"""Makes seeded random changes to the working folder, and prints all that it can see of them."""

import errno
import mmap
import os
import random
import shutil
import stat
import sys

NAMES = "abc"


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


def change(draw, root):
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
        "link": lambda: os.link(one, other, follow_symlinks=False),
        "symlink": lambda: os.symlink(other, one),
        "chdir": lambda: from_inside(os.path.join(root, one), root),
        "descriptor": lambda: after_a_move(one, other),
    }
    name = draw.choice(list(actions))
    try:
        outcome = actions[name]()
    except OSError as error:
        # Which of two faults a call names first is the kernel's own choice.
        outcome = (
            "failed"
            if name in ("rename", "link", "descriptor")
            else errno.errorcode.get(error.errno)
        )
    except ValueError:
        outcome = "empty"
    return name, one, other, outcome


if __name__ == "__main__":
    for seed in sys.argv[2:]:
        draw, root = random.Random(seed), os.path.join(sys.argv[1], seed, "tree")
        os.chdir(root)
        for step in range(1, 101):
            print(seed, change(draw, root), describe(".") if step % 10 == 0 else "")
