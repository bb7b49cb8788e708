"""Comet."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

from opmem._import_watch import ImportWatch


def go_offline() -> None:
    os.environ["COMET_DISABLE_AUTO_LOGGING"] = "1"  # Its hooks start online experiments.
    ImportWatch(["comet_ml"], _override_experiments)


def _override_experiments(name: str) -> None:
    comet: Any = sys.modules[name]
    comet.Experiment = comet.OfflineExperiment
    real = getattr(comet, "start", None)
    if real is None:
        return

    @functools.wraps(real)
    def start(*arguments: Any, **named: Any) -> Any:
        return real(*arguments, **{**named, "online": False})

    comet.start = start
