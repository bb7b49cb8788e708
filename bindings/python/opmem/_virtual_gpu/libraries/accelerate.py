"""Hugging Face Accelerate."""

from __future__ import annotations

import collections
import ctypes
import functools
import os
import sys
from typing import Any

from opmem._import_watch import ImportWatch
from opmem._virtual_gpu import results
from opmem._virtual_gpu.changes import batches, edits, loaders, loop, models, record, sharding

WEIGHT_MODULES = {"accelerate.utils.modeling", "accelerate.utils.fsdp_utils"}
_FSDP_VARIABLES = ("ACCELERATE_USE_FSDP", "FSDP_OFFLOAD_PARAMS")
SETTINGS_CLASSES = {("accelerate.accelerator", "Accelerator")}
_HAS_LAUNCHER = "ACCELERATE_DYNAMO_MODE" in os.environ  # As the process starts.


def join_process() -> None:
    ImportWatch(["accelerate.big_modeling"], _count_offloaded_weights)
    ImportWatch(["accelerate.accelerator"], _notice_loading_alone)


def stream_of_all_ranks(stream: Any) -> Any:
    shard = getattr(sys.modules.get("accelerate.data_loader"), "IterableDatasetShard", ())
    return stream.dataset if isinstance(stream, shard) else None


def _notice_loading_alone(name: str) -> None:
    """With cpu_ram_efficient_loading, only the first rank holds a model before it is sharded."""
    accelerator: Any = sys.modules[name].Accelerator
    real, peaks = accelerator.prepare, []
    restart_peak = ctypes.CDLL(None).opmem_virtual_gpu_restart_host_peak
    restart_peak.restype = ctypes.c_size_t

    @functools.wraps(real)
    def prepare(self: Any, *given: Any, **named: Any) -> Any:
        prepared = real(self, *given, **named)
        plugin = getattr(self.state, "fsdp_plugin", None)
        has_model = any(isinstance(each, sys.modules["torch"].nn.Module) for each in given)
        if has_model and getattr(plugin, "cpu_ram_efficient_loading", False):
            peaks.append(restart_peak())
            results.send(host_loading_alone=max(1, *peaks))
        return prepared

    accelerator.prepare = prepare


def _count_offloaded_weights(name: str) -> None:
    module: Any = sys.modules[name]
    real = module.dispatch_model

    @functools.wraps(real)
    def dispatch_model(model: Any, device_map: dict[str, Any], *rest: Any, **named: Any) -> Any:
        bytes_on: collections.Counter[str] = collections.Counter()
        for path, weight in model.named_parameters():
            while path and path not in device_map:
                path = path.rpartition(".")[0]
            bytes_on[str(device_map.get(path))] += weight.numel() * weight.element_size()
        results.send(offloaded_to_cpu=bytes_on["cpu"], offloaded_to_disk=bytes_on["disk"])
        return real(model, device_map, *rest, **named)

    module.dispatch_model = dispatch_model


def join_changes() -> None:
    ImportWatch(["accelerate.accelerator"], _change_accelerators)


@functools.cache
def launcher_settings() -> tuple[bool, bool]:
    """Whether `accelerate launch` asked for FSDP, and for its offload, before any change did."""
    shards, offloads = (os.environ.get(name, "").lower() == "true" for name in _FSDP_VARIABLES)
    return shards, shards and offloads


def launcher_edit(ranks: int, hosts: int) -> str:
    """torchrun would lose the launcher's configuration, which may have FSDP or a precision."""
    if not _HAS_LAUNCHER:
        return ""
    machines = f" --num_machines {hosts}" if hosts > 1 else ""
    return (
        f"Keep `accelerate launch` and its settings, with:\n    --num_processes {ranks}{machines}"
    )


def prepare_offload() -> None:
    """Only these variables make Accelerate start sharding.OFFLOAD_BACKEND."""
    if (
        record.is_asked("offload")
        and not launcher_settings()[1]
        and os.environ["WORLD_SIZE"] != "1"
    ):
        os.environ.update(dict.fromkeys(_FSDP_VARIABLES, "true"))
        lines = "".join(f"\n    {name}=true" for name in _FSDP_VARIABLES)
        record.add_edit("offload", f"Start it with these in its environment:{lines}")


def _change_accelerators(name: str) -> None:
    """In a loop of the script's own. A Trainer makes its Accelerator from its arguments."""
    cls: Any = sys.modules[name].Accelerator
    data: Any = sys.modules["accelerate.data_loader"]
    real_init, real_prepare = cls.__init__, cls.prepare
    real_adapt = data.DataLoaderAdapter.__init__
    sites: list[edits.Site] = []  # Of the Accelerator that was given FSDP2.

    def construct(self: Any, *rest: Any, **named: Any) -> None:
        real_init(self, *rest, **named)
        record.facts.has_master_shards = self.mixed_precision != "no"

    @functools.wraps(real_init)
    def init(self: Any, *rest: Any, **named: Any) -> None:
        if loop.expects_trainer():
            return construct(self, *rest, **named)
        if record.wants("bf16") and named.get("mixed_precision") != "bf16":
            named |= edits.keywords("bf16", edits.site(), "Accelerator", mixed_precision='"bf16"')
        has_fsdp = named.get("fsdp_plugin") or launcher_settings()[0]
        if named.get("deepspeed_plugin") or os.environ.get("ACCELERATE_USE_DEEPSPEED") == "true":
            record.rule_out(["shard", "offload"], "DeepSpeed's configuration decides that")
        elif has_fsdp:
            record.rule_out(["offload"], "Accelerate's configuration of FSDP decides that")
        loop.seen.library_shards = True
        loaders.note_own_ranks()
        if kind := sharding.kind():
            sharding.note_launcher(kind)
            if has_fsdp:
                record.add_no_edit(kind, "the job's FSDP does that already")
            else:
                prepare_offload()
                sites[:] = [edits.site()]
                named |= edits.evaluate(kind, {"fsdp_plugin": _fsdp_plugin(None)})
        record.facts.is_sharded = bool(kind or has_fsdp)
        record.facts.is_offloaded = record.is_asked("offload")
        construct(self, *rest, **named)

    @functools.wraps(real_prepare)
    def prepare(self: Any, *objects: Any, **named: Any) -> Any:
        trained = [each for each in objects if isinstance(each, sys.modules["torch"].nn.Module)]
        if sites and trained:  # The plugin's classes are known only now.
            classes = models.unit_classes(trained[0])
            edits.keywords(
                sharding.kind(), sites[0], "Accelerator", fsdp_plugin=_fsdp_plugin(classes)
            )
            self.state.fsdp_plugin.transformer_cls_names_to_wrap = classes
            sharding.note_offload()
        for each in objects if not loop.is_trainers() else ():
            if isinstance(each, sys.modules["torch"].utils.data.DataLoader):
                loaders.keep_global_batch(each)
        return real_prepare(self, *objects, **named)

    @functools.wraps(real_adapt)
    def adapt(self: Any, *rest: Any, **named: Any) -> None:
        real_adapt(self, *rest, **named)
        batches.state.inner_loaders.add(self.base_dataloader)

    cls.__init__, cls.prepare, data.DataLoaderAdapter.__init__ = init, prepare, adapt
    for loader in (data.DataLoaderShard, data.DataLoaderDispatcher):
        batches.watch_epochs(loader, loop.is_trainers)


def _fsdp_plugin(classes: list[str] | None) -> str:
    offload = ", cpu_offload=True" if record.is_asked("offload") else ""
    return (
        "accelerate.FullyShardedDataParallelPlugin(fsdp_version=2, "
        'auto_wrap_policy="transformer_based_wrap", '
        f"transformer_cls_names_to_wrap={classes}{offload})"
    )
