"""Under `opmem fit`: makes a launcher start its first rank alone.

torchrun, torch.distributed.launch and `accelerate launch` all end in one function, so their own
parsers read the command line, also inside a shell script.
"""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

from opmem._import_watch import ImportWatch
from opmem._virtual_gpu import ranks, request

_AGENT = "torch.distributed.launcher.api"
_SPAWN = "torch.multiprocessing.spawn"
MAX_CARDS = 16  # As in cards.h.


def watch() -> None:
    ImportWatch([_AGENT, _SPAWN], _replace_launcher)


def _replace_launcher(name: str) -> None:
    module: Any = sys.modules[name]
    if name == _AGENT:
        module.launch_agent = _become_first_rank
    elif ranks.count():
        module.start_processes = _only_first(module.start_processes)


def play_one_of(world_size: int, on_host: int) -> None:
    """Prepares the environment for the launcher's program. --ranks takes precedence."""
    asked = request.request
    is_for_offload = "offload" in asked.changes and not asked.unchanged_ranks
    if not asked.unchanged_ranks:
        request.amend(unchanged_ranks=world_size)
    if not ranks.count() or (is_for_offload and "shard" not in asked.changes):
        os.environ[request.MACHINE_VARIABLE] = f"{request.card_name()}:{min(on_host, MAX_CARDS)}"
        request.amend(ranks=world_size)
    ranks.set_environment()


def _become_first_rank(config: Any, entry: Any, arguments: list[Any], *_: Any, **__: Any) -> Any:
    play_one_of(config.max_nodes * config.nproc_per_node, config.nproc_per_node)
    if callable(entry):
        return {0: entry(*arguments)}
    words = [str(word).replace("${local_rank}", "0") for word in arguments]
    if entry != sys.executable:
        request.amend(wrapper=[os.getcwd(), entry, *map(str, arguments)])
    sys.stdout.flush()
    os.execvp(entry, [entry, *words])


def _only_first(real: Any) -> Any:
    @functools.wraps(real)
    def start_processes(fn: Any, args: Any = (), nprocs: int = 1, *rest: Any, **named: Any) -> Any:
        own = functools.partial(_as_local_rank, fn) if request.request.rank else fn
        return real(own, args, 1, *rest, **named)

    return start_processes


def _as_local_rank(function: Any, first: int, *arguments: Any) -> Any:
    return function(int(ranks.variables_of(request.request.rank)["LOCAL_RANK"]), *arguments)
