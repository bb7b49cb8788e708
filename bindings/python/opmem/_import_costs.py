"""Lets profiles tell the resident memory of imports from the program's own."""

from __future__ import annotations

import sys
from typing import Any

from opmem import _core

# The interpreter looks this function up by name whenever a module is not loaded yet.
_bootstrap: Any = sys.modules["_frozen_importlib"]
_original = _bootstrap._find_and_load
_measuring = _core.measuring_imports(_original)
_profiles: set[object] = set()


def join(profile: object) -> None:
    _profiles.add(profile)
    if _bootstrap._find_and_load is _original:
        _bootstrap._find_and_load = _measuring


def leave(profile: object) -> None:
    _profiles.discard(profile)
    if not _profiles and _bootstrap._find_and_load is _measuring:
        _bootstrap._find_and_load = _original
