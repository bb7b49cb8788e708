"""Where opmem keeps what it has compiled."""

import os
from pathlib import Path


def cache_folder() -> Path:
    if chosen := os.environ.get("OPMEM_CACHE_DIR"):
        return Path(chosen).absolute()
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(caches).absolute() / "opmem"
