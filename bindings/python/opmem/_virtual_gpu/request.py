"""What opmem asks of this process, as virtual_gpu/request.h describes."""

from __future__ import annotations

import dataclasses
import json
import os
from typing import Any

MACHINE_VARIABLE = "OPMEM_VIRTUAL_GPU"  # As in "h100:8". A launcher changes it.
_VARIABLE = "OPMEM_VIRTUAL_GPU_REQUEST"


@dataclasses.dataclass
class Request:
    ranks: int = 0  # The process plays one of this many. 0 leaves it to a launcher.
    rank: int = 0  # Which one. ranks/peers.py starts the others.
    job: int = 0  # In those others: the id of the process that began as rank 0.
    attempt: int = 0  # Not 0 if it is played after rank 0, for its data: see trial/shares/.
    has_launcher: bool = False  # In those too: whether a launcher started that one.
    # What a launcher starts for each rank, if that is not Python: its folder, and then its words.
    wrapper: list[str] = dataclasses.field(default_factory=list)
    kernel_cache: str = ""  # The folder that a parent chose for compiled kernels.
    # The rest is set by `opmem fit` alone.
    results: str = ""  # The pipe that takes the process's results.
    steps: int = 0  # Stop after exactly this many. With 0, run the whole job.
    seconds: float = 0  # For the steps that repeat.
    patience: float = 0  # Seconds to wait for work that may yet end by itself.
    guess_end: int = 0  # Not 0 in a run with the low or the high guess.
    has_real_writes: bool = False  # Some of what the program writes reaches the real files.
    last_process: int = 0  # Nobody reads what this process leaves in its files.
    capacity: int = 0  # These five are the stand-in's, in bytes.
    margin: int = 0
    first_communicator: int = 0
    further_communicator: int = 0
    extra_bytes: int = 0
    least_steps: int = 0  # To run before any is skipped.
    changes: dict[str, int] = dataclasses.field(default_factory=dict)  # Each kind's number, or 0.
    # The job's own, which a shard replaces. The ranks are 0 if it has no launcher.
    unchanged_ranks: int = 0
    unchanged_cards: int = 1
    is_probe: bool = False  # Stop after the second step, or the largest batch if there is one.
    last_new_step: int = 0  # If not 0, an earlier trial's later steps only repeated these.
    looks_ahead: bool = False  # Visit later steps, and then stop: see trial/schedules/.
    # To take while it does so, as trial/schedules/branches.py reported them.
    branches: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    has_whole_evaluations: bool = False  # Shorten only one that would outlast the patience.
    measures_all: bool = False  # Read every sample for its size, however long that takes.
    shared_folder: str = ""  # Where a trial leaves what the later ones need not find again.
    orders: str = ""  # The pipe that asks for further trials: see trial/forking.py.


def _fields() -> dict[str, object]:
    return dict(json.loads(os.environ.get(_VARIABLE, "{}")))


request = Request()
vars(request).update(_fields())


def amend(**fields: object) -> None:
    """Changes the request for this process and its children."""
    vars(request).update(fields)
    os.environ.update(variable_with(**fields))


def variable_with(**fields: object) -> dict[str, str]:
    """The environment's entry for a child whose request differs in those fields."""
    return {_VARIABLE: json.dumps(_fields() | fields)}


def is_trial() -> bool:
    return bool(request.results)


def card_name() -> str:
    return os.environ[MACHINE_VARIABLE].partition(":")[0]


def card_count() -> int:
    return int(os.environ[MACHINE_VARIABLE].partition(":")[2] or 1)
