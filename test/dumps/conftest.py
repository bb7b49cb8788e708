import json
import sys
from pathlib import Path

import pytest
from support import on_virtual_gpu, run

SCRIPT = Path(__file__).with_name("dumping.py")


class Dumps:
    """The files that PyTorch wrote for dumping.py."""

    def __init__(self, folder):
        self.folder = folder
        self.counters = json.loads((folder / "counters").read_text())

    def __getitem__(self, name):
        (path,) = self.folder.glob(f"{name}.*")
        return path

    @staticmethod
    def line(words):
        """The script's one line that has these words."""
        lines = SCRIPT.read_text().splitlines()
        (number,) = [i for i, line in enumerate(lines, 1) if words in line]
        return f"{SCRIPT}:{number}"


@pytest.fixture(scope="session")
def dumps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dumps")
    run(*on_virtual_gpu("t4:2", folder), sys.executable, SCRIPT, folder, cwd=folder)
    return Dumps(folder)
