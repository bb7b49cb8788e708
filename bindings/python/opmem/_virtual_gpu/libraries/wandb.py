"""Weights & Biases."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

from opmem._import_watch import ImportWatch


def go_offline() -> None:
    if os.environ.get("WANDB_MODE") != "disabled":
        os.environ["WANDB_MODE"] = "offline"
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    ImportWatch(["wandb"], _override_mode)


def _override_mode(name: str) -> None:
    """A mode in the script's own call comes before the environment's."""
    wandb: Any = sys.modules[name]
    real = getattr(wandb, "init", None)  # A folder of logs is called wandb too.
    if real is None:
        return

    @functools.wraps(real)
    def init(*arguments: Any, mode: str | None = None, **named: Any) -> Any:
        is_off = (mode or os.environ.get("WANDB_MODE")) == "disabled"
        return real(*arguments, mode="disabled" if is_off else "offline", **named)

    wandb.init = init
