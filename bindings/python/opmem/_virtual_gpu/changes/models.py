"""Finds a model's repeated blocks, and makes the changes that need only the model."""

from __future__ import annotations

import collections
import itertools
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from opmem._virtual_gpu import libraries
from opmem._virtual_gpu.changes import edits, record

_NO_BLOCKS = "the model has no repeated blocks in a ModuleList or a Sequential"


class Block(NamedTuple):
    module: Any
    container: str  # An expression: "MODEL.transformer.h".
    place: int
    container_size: int


def blocks_of(module: Any, with_layers: bool = False, path: str = "MODEL") -> Iterator[Block]:
    """The outermost ones, in order. `with_layers` also takes such members as a single Linear."""
    nn = sys.modules["torch"].nn
    is_list = isinstance(module, nn.ModuleList)
    is_container = is_list or isinstance(module, nn.Sequential)
    classes = collections.Counter(map(_class_name, module._modules.values()))
    for place, (name, child) in enumerate(module._modules.items()):
        if child is None or next(child.parameters(), None) is None:
            continue
        is_repeated = child._modules and (is_list or classes[_class_name(child)] > 1)
        is_callable = not isinstance(child, (nn.ModuleList, nn.ModuleDict, nn.ParameterList))
        if is_container and is_callable and (is_repeated or with_layers):
            yield Block(child, path, place, len(module))
        elif is_container:
            yield from blocks_of(child, with_layers, f"{path}[{place}]")
        else:
            step = f".{name}" if name.isidentifier() else f'.get_submodule("{name}")'
            yield from blocks_of(child, with_layers, path + step)


def _class_name(module: Any) -> str:
    return type(module).__name__.removeprefix("FSDP")


def units_of(model: Any) -> list[Block]:
    """What FSDP gathers at a time."""
    return list(blocks_of(model)) or list(blocks_of(model, with_layers=True))


def unit_classes(model: Any) -> list[str]:
    return sorted({_class_name(unit.module) for unit in units_of(model)})


def expression_for(blocks: list[Block]) -> str:
    slices = []
    for _, run in itertools.groupby(
        enumerate(blocks), lambda each: (each[1].container, each[1].place - each[0])
    ):
        members = [block for _, block in run]
        first, end = members[0], members[-1].place + 1
        part = f"[{first.place or ''}:{end if end < first.container_size else ''}]"
        slices.append(first.container + part.replace("[:]", ""))
    return slices[0] if len(slices) == 1 else f"[*{', *'.join(slices)}]"


def _are_checkpointed(model: Any) -> list[bool]:
    """A library's switch is in each block, or else in a module around them."""
    switch = "gradient_checkpointing"
    is_on = any(vars(module).get(switch) is True for module in model.modules())
    return [
        hasattr(block, "_checkpoint_wrapped_module")
        or getattr(block, switch, is_on) is True
        or getattr(getattr(block.forward, "func", None), "__name__", "") == "checkpoint"
        for block, *_ in blocks_of(model)
    ]


def _method_of(model: Any, listed: str) -> str:
    names = (name for each in libraries.each(listed) for name in each)
    return next((name for name in names if hasattr(model, name)), "")


def _has_base(value: object, *names: str) -> bool:
    """By name, so that no package is imported for it."""
    return any(base.__name__ in names for base in type(value).__mro__)


def is_sharded(model: Any) -> bool:
    return any(_has_base(m, "FSDPModule", "FullyShardedDataParallel") for m in model.modules())


def has_adapters(model: Any) -> bool:
    return any(_has_base(module, "BaseTunerLayer") for module in model.modules())


def is_quantized(model: Any) -> bool:
    return getattr(model, "hf_quantizer", None) is not None or any(
        _has_base(weight, "Params4bit", "Int8Params") for weight in model.parameters()
    )


def size(model: Any, only_trainable: bool = False) -> int:
    return sum(count(p) for p in model.parameters() if p.requires_grad or not only_trainable)


def count(weight: Any) -> int:
    if _has_base(weight, "UninitializedParameter"):  # A lazy layer's, before its first call.
        return 0
    packed = 2 * weight.element_size() if _has_base(weight, "Params4bit") else 1
    is_packed = getattr(weight, "bnb_quantized", False)
    return int(getattr(weight, "ds_numel", weight.numel() * (packed if is_packed else 1)))


def dtype_of(model: Any) -> str:
    counts: collections.Counter[str] = collections.Counter()
    for weight in model.parameters():
        counts[str(weight.dtype).removeprefix("torch.")] += count(weight)
    return max(counts, key=counts.__getitem__, default="")


def describe(model: Any, **known: object) -> None:
    """`known` has what a trainer will do to the model later."""
    blocks = _are_checkpointed(model)
    record.rule_out(["checkpoint"], "" if blocks else _NO_BLOCKS)
    facts = {
        "blocks": len(blocks),
        "checkpointed_blocks": sum(blocks),
        "dtype": dtype_of(model),
        "parameters": size(model),
        "trainable_parameters": size(model, only_trainable=True),
        "is_sharded": record.facts.is_sharded or is_sharded(model),
        "is_quantized": is_quantized(model),
        "has_adapters": has_adapters(model),
    }
    record.describe(**facts | known)


def checkpoint(model: Any) -> None:
    """Not by transformers' switch, which eval mode ignores and TRL resets for all layers."""
    blocks, wanted = list(blocks_of(model)), record.number("checkpoint")
    if wanted > len(blocks):
        record.refuse("checkpoint", f"the model has only {len(blocks)} repeated blocks")
    wanted = wanted or len(blocks)
    have = _are_checkpointed(model)
    if have == [place < wanted for place in range(len(blocks))]:
        return record.add_no_edit("checkpoint", "those blocks are checkpointed already")
    switch = _method_of(model, "CHECKPOINTS_ALL")
    if (
        switch
        and wanted == len(blocks)
        and getattr(model, "_supports_gradient_checkpointing", True)
    ):
        edits.insert("checkpoint", model, f"MODEL.{switch}()")
        return None
    lines = ["import functools", "from torch.utils.checkpoint import checkpoint"]
    if any(have):
        if not (switch := _method_of(model, "CHECKPOINTS_NONE")):
            record.refuse("checkpoint", f"the script checkpoints {sum(have)} blocks by itself")
        lines.append(f"MODEL.{switch}()")
    # A recomputed block would add its keys and values to the cache again.
    configs = {id(each.config): (path, each.config) for path, each in _with_configs(model)}
    for path, config in configs.values():
        if vars(config).get("use_cache"):
            lines.append(f"{path}.config.use_cache = False")
    lines.append(f"for block in {expression_for(blocks[:wanted])}:")
    lines.append(
        "    block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)"
    )
    edits.insert("checkpoint", model, "\n".join(lines))


def _with_configs(model: Any) -> Iterator[tuple[str, Any]]:
    """Outermost last."""
    for name, module in reversed(list(model.named_modules())):
        if hasattr(vars(module).get("config"), "__dict__"):
            is_plain = all(map(str.isidentifier, name.split(".")))
            step = f".{name}" if is_plain else f'.get_submodule("{name}")'
            yield "MODEL" + (step if name else ""), module
