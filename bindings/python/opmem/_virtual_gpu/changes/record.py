"""Which changes are wanted, what became of each, and the facts of the job for fit/changes.h."""

from __future__ import annotations

import dataclasses
import importlib.util
import sys
from collections.abc import Iterable
from typing import NoReturn

from opmem._virtual_gpu import ending, results
from opmem._virtual_gpu.request import request

OPTIMIZER_KINDS = ("optimizer=fused", "optimizer=8bit")
_KINDS = (
    *("expandable_segments", "micro_batch", "checkpoint", "fused_loss", "eval_batch"),
    *("eval_offload", *OPTIMIZER_KINDS, "shard", "offload", "bf16", "lora", "qlora"),
)
_PACKAGES = {
    "fused_loss": ["liger_kernel"],
    "optimizer=8bit": ["bitsandbytes"],
    "lora": ["peft"],
    "qlora": ["peft", "bitsandbytes"],
}


@dataclasses.dataclass
class Facts:
    trainer: str = ""
    batch: int = 0
    accumulation: int = 0
    global_batch: int = 0
    eval_batch: int = 0
    keeps_global_batch: bool = True
    blocks: int = 0
    checkpointed_blocks: int = 0
    optimizer: str = ""
    is_fused: bool = False
    is_8bit: bool = False
    dtype: str = ""
    parameters: int = 0
    trainable_parameters: int = 0
    is_sharded: bool = False
    is_offloaded: bool = False
    is_quantized: bool = False
    has_adapters: bool = False
    has_master_shards: bool = False


facts = Facts()
edits: dict[str, list[str]] = {}  # By kind, of the changes that were applied.
_obstacles: dict[str, str] = {}
_had: set[str] = set()  # The kinds that the job has in full, where the facts do not show it.
_sent: dict[str, object] = {}


def is_asked(*kinds: str) -> bool:
    return any(kind in request.changes for kind in kinds)


def number(kind: str) -> int:
    return request.changes.get(kind, 0)


def wants(kind: str) -> bool:
    """Whether it is asked for. If so and something rules it out, this ends the process."""
    if is_asked(kind) and (reason := _obstacle(kind)):
        refuse(kind, reason)
    return is_asked(kind)


def rule_out(kinds: Iterable[str], reason: str) -> None:
    """With no reason, they are possible again."""
    _obstacles.update(dict.fromkeys(kinds, reason))


def had(kind: str) -> bool:
    return kind in _had


def note_had(kind: str) -> None:
    _had.add(kind)


def _would_shard_bitsandbytes(kind: str) -> bool:
    """The virtual GPU would run that, and a real card would not."""
    if kind == "optimizer=8bit":
        return is_asked("shard", "offload") or (facts.is_sharded and not facts.is_8bit)
    return kind in ("shard", "offload") and (facts.is_8bit or "paged" in facts.optimizer.lower())


def _obstacle(kind: str) -> str:
    if _would_shard_bitsandbytes(kind):
        return "the optimizers of bitsandbytes do not take FSDP2's sharded parameters"
    missing = [
        name
        for name in _PACKAGES.get(kind, ())
        if sys.modules.get(name) is None and not importlib.util.find_spec(name)
    ]
    if _obstacles.get(kind) or not missing:
        return _obstacles.get(kind, "")
    names = [name.replace("_", "-") for name in missing]
    return f"it needs {' and '.join(names)}: pip install {' '.join(names)}"


def _send(kind: str, edit: str = "", refusal: str = "") -> None:
    change = {"kind": kind, "number": number(kind)}
    sent = {"change": change, "is_applied": not refusal, "edit": edit, "refusal": refusal}
    results.send(changes=[sent])


def add_edit(kind: str, text: str) -> None:
    """One that has the heading of the last goes under that heading."""
    known = edits.setdefault(kind, [])
    if text in known:
        return
    heading, _, lines = text.partition("\n")
    goes_on = bool(known) and known[-1].startswith(f"{heading}\n")
    known.append(text)
    _send(kind, edit=lines if goes_on else text)


def add_no_edit(kind: str, why: str) -> None:
    if kind not in edits:
        add_edit(kind, f"Nothing to write: {why}.")


def refuse(kind: str, reason: str) -> NoReturn:
    _send(kind, refusal=reason[:1000])
    ending.end_process(f"{kind} cannot be applied: {reason}", status=2)


def refuse_ruled_out() -> None:
    """Called once the training is set up, so that the rest of the job need not run."""
    for kind in request.changes:
        if kind not in edits or kind in ("shard", "offload"):
            wants(kind)


def describe_batch(batch: int, accumulation: int, cards: int) -> None:
    describe(batch=batch, accumulation=accumulation, global_batch=batch * accumulation * cards)


def describe(**new: object) -> None:
    vars(facts).update(new)
    has = {
        "micro_batch": facts.batch <= 1,
        "checkpoint": facts.checkpointed_blocks == facts.blocks,
        "eval_batch": facts.eval_batch <= 1,
        "eval_offload": facts.eval_batch == 0,
        "optimizer=fused": facts.is_fused or facts.is_8bit,
        "optimizer=8bit": facts.is_8bit,
        "offload": facts.is_offloaded,
        "bf16": facts.dtype != "float32" or facts.is_quantized,
        "lora": facts.has_adapters,
        "qlora": facts.is_quantized,
    }
    # One that only lacks a package stays, so that `opmem tune` tries it and names the package.
    possible = [each for each in _KINDS if not (has.get(each) or had(each) or _obstacles.get(each))]
    obstacles = {kind: why[:200] for kind, why in _obstacles.items() if why and not has.get(kind)}
    job = vars(facts) | {"possible": possible, "obstacles": obstacles}
    if job != _sent:
        _sent.update(job)
        results.send(job=job)
