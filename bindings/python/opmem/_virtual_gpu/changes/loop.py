"""Changes a training loop that the script writes itself, through torch's own classes."""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
import textwrap
import weakref
from collections.abc import Iterator
from typing import Any

from opmem._virtual_gpu import allocator_settings, libraries
from opmem._virtual_gpu.changes import (
    batches,
    edits,
    evaluations,
    loaders,
    models,
    optimizers,
    record,
    sharding,
)
from opmem._virtual_gpu.trial import source

TRAINERS_KINDS = ("fused_loss", "eval_offload", "lora", "qlora")
NEEDS_TRAINER = "opmem makes this change only under Hugging Face's Trainer and TRL"


class _Seen:
    def __init__(self) -> None:
        self.moved: weakref.WeakSet[Any] = weakref.WeakSet()
        self.in_bf16: weakref.WeakSet[Any] = weakref.WeakSet()
        self.offloaded: weakref.WeakSet[Any] = weakref.WeakSet()
        self.optimizer_sites: set[edits.Site] = set()
        self.most_optimized = self.most_trained = 0  # The sizes of the largest optimizer and model.
        self.has_own_group = True  # Unless `shard` has made the process group.
        self.library_shards = False  # As Accelerate does, when it prepares the model.


seen = _Seen()


def watch(torch: Any) -> None:
    from opmem._torch import private

    private.call_once_cuda_has_started(_check_allocator)
    _watch_moves(torch)
    _watch_optimizers(torch)
    _watch_ddp(torch)
    _watch_scalers(torch)
    optimizers.watch(torch)
    sharding.watch_backend(torch)
    loaders.watch(torch, expects_trainer)
    evaluations.watch(torch, lambda: record.facts.trainer in ("transformers", "trl"))
    batches.watch_epochs(torch.utils.data.DataLoader, is_trainers)
    batches.watch_backward(torch, is_trainers)


def is_trainers() -> bool:
    return bool(record.facts.trainer)


def expects_trainer() -> bool:
    """A script may move its model, or make its optimizer, before it makes its trainer."""
    if is_trainers():
        return True
    if not any(names & sys.modules.keys() for names in libraries.each("TRAINER_MODULES")):
        return False
    files = {frame.f_code.co_filename for frame in edits.callers() if edits.is_users(frame)}
    calls = (call for file in files for call in source.calls_in(source.statements_of(file)))
    return any(call.endswith("Trainer") for call in calls)


def _check_allocator() -> None:
    kind, lacking = "expandable_segments", allocator_settings.without_expandable()
    if not lacking:
        record.note_had(kind)
        if record.is_asked(kind):
            lines = (f"    {name}={value}" for name, value in allocator_settings.given().items())
            record.add_edit(kind, "\n".join(["Start it with this in its environment:", *lines]))
    elif record.is_asked(kind) and kind not in record.edits:
        name, option = lacking[0], allocator_settings.EXPANDABLE
        record.refuse(kind, f"the script sets {name} itself: add {option} there")


def _watch_moves(torch: Any) -> None:
    """A model that is too large for one card must be sharded or cast before it gets there."""
    module = torch.nn.Module
    real_to, real_cuda = module.to, module.cuda

    @functools.wraps(real_to)
    def to(self: Any, *arguments: Any, **named: Any) -> Any:
        device, dtype, *_ = torch._C._nn._parse_to(*arguments, **named)
        if device is not None and device.type == "cuda" and not _before_move(torch, self):
            return real_to(self, dtype) if dtype else self
        return real_to(self, *arguments, **named)

    @functools.wraps(real_cuda)
    def cuda(self: Any, *arguments: Any, **named: Any) -> Any:
        return real_cuda(self, *arguments, **named) if _before_move(torch, self) else self

    module.to, module.cuda = to, cuda


def _before_move(torch: Any, model: Any) -> bool:
    """Returns whether it is to move."""
    if is_trainers() or type(model).__hash__ is None:
        return True
    if model not in seen.moved and all(
        frame.f_code.co_name in ("to", "cuda") for frame in edits.libraries_between()
    ):
        seen.moved.add(model)
        trainable = models.size(model, only_trainable=True)
        if trainable and record.is_asked("bf16", "shard", "offload") and not expects_trainer():
            _cast(model)
            if models.units_of(model):
                _shard(torch, model)
        if trainable > record.facts.trainable_parameters:
            models.describe(model)
    if model in seen.offloaded:
        record.add_edit("offload", f"{edits.site()}: do not move the model to the card.")
    return model not in seen.offloaded


def _cast(model: Any) -> None:
    if not record.wants("bf16") or any(model in each.modules() for each in seen.in_bf16):
        return
    seen.in_bf16.add(model)
    if models.dtype_of(model) == "bfloat16":
        return record.add_no_edit("bf16", "the weights are in bfloat16 already")
    # As a method, so that a deep copy runs on its own weights.
    forward = "types.MethodType(in_bf16(type(MODEL).forward), MODEL)"
    code = f"""
        import torch, types
        MODEL.to(torch.bfloat16)
        in_bf16 = torch.autocast("cuda", torch.bfloat16)
        MODEL.forward = {"in_bf16(MODEL.forward)" if "forward" in vars(model) else forward}
    """
    edits.insert("bf16", model, code)


def _shard(torch: Any, model: Any) -> None:
    kind = sharding.kind()
    if not kind or seen.library_shards or (kind in record.edits and models.is_sharded(model)):
        return
    if models.is_sharded(model):
        if record.is_asked("offload"):
            record.refuse("offload", "the script sets up FSDP itself: give that the CPU offload")
        loaders.note_own_ranks()
        sharding.note_launcher(kind)
        return record.add_no_edit(kind, "the model is sharded over that many cards already")
    code = sharding.fully_shard_code(model)
    if not torch.distributed.is_initialized():
        seen.has_own_group = False
        backend = sharding.OFFLOAD_BACKEND if record.is_asked("offload") else "nccl"
        choice = 'import os, torch\ntorch.cuda.set_device(int(os.environ["LOCAL_RANK"]))\n'
        if kind == "shard" and torch.cuda.is_initialized():
            text = 'Before anything uses the card, add this, and write "cuda" for any "cuda:0":\n'
            record.add_edit(kind, text + textwrap.indent(choice.strip(), "    "))
            choice = "import torch\n"
        code = f'{choice}torch.distributed.init_process_group("{backend}")\n{code}'
    elif seen.has_own_group:
        loaders.note_own_ranks()
    sharding.note_launcher(kind)
    with sharding.new_parameters_in_lists(model):
        edits.insert(kind, model, code)
    record.add_edit(
        kind,
        "That makes new parameters, so no optimizer or list may take them earlier. "
        "Every rank must then take part in each call of the model, also to evaluate, or it hangs. "
        "state_dict() holds shards. To save whole weights, take them on every rank from "
        "get_model_state_dict in torch.distributed.checkpoint.state_dict, with full_state_dict.",
    )
    if record.is_asked("offload"):
        seen.offloaded.add(model)
        record.facts.is_offloaded = True
        sharding.note_offload()


def _owners(torch: Any, optimizer: Any) -> Iterator[Any]:
    """The outermost modules that hold its parameters, without DDP's or the compiler's wrapper."""
    wanted = {id(weight) for group in optimizer.param_groups for weight in group["params"]}
    modules = [each for each in gc.get_objects() if issubclass(type(each), torch.nn.Module)]
    modules = [each for each in modules if "_modules" in vars(each)]
    inner = {id(child) for each in modules for child in each._modules.values()}
    held = [(each, set(map(id, each.parameters()))) for each in modules if id(each) not in inner]
    for model, weights in sorted(held, key=lambda each: (-len(each[1] & wanted), len(each[1]))):
        if weights & wanted:
            wanted -= weights
            while list(model._modules) in (["module"], ["_orig_mod"]):
                [model] = model._modules.values()
            yield model


def _watch_optimizers(torch: Any) -> None:
    real = torch.optim.Optimizer.__init__

    @functools.wraps(real)
    def init(self: Any, *arguments: Any, **named: Any) -> None:
        real(self, *arguments, **named)
        site = edits.site()
        # A loop may make an optimizer for each step, and the search for its model is slow.
        if site in seen.optimizer_sites and not record.edits:
            return
        seen.optimizer_sites.add(site)
        _check_allocator()  # Again, for a trial that was forked after CUDA had started.
        is_scripts_own = all(f.f_code.co_name == "__init__" for f in edits.libraries_between())
        size = sum(models.count(each) for group in self.param_groups for each in group["params"])
        is_minor = 2 * size < seen.most_optimized  # As a discriminator's, or the biases'.
        if not is_minor and (is_scripts_own or record.facts.trainer not in ("transformers", "trl")):
            seen.most_optimized = max(seen.most_optimized, size)
            optimizers.describe(self, is_scripts_own)
        if not expects_trainer():
            _set_up_training(torch, self)

    torch.optim.Optimizer.__init__ = init


def _set_up_training(torch: Any, optimizer: Any) -> None:
    record.rule_out(TRAINERS_KINDS, NEEDS_TRAINER)
    owners = list(_owners(torch, optimizer))
    for model in owners:
        _cast(model)
        _shard(torch, model)
        if record.is_asked("checkpoint") and any(models.blocks_of(model)):
            models.checkpoint(model)
    largest = max(owners, key=models.size, default=None)
    if largest is not None and models.size(largest) >= seen.most_trained:
        seen.most_trained = models.size(largest)
        models.describe(largest)
    batches.note_optimizer(torch, optimizer)
    for kind in TRAINERS_KINDS:
        record.wants(kind)


def _watch_ddp(torch: Any) -> None:
    ddp = torch.nn.parallel.DistributedDataParallel
    real = ddp.__init__

    class Unwrapped(torch.nn.Module):  # type: ignore[misc]
        def forward(self, *arguments: Any, **named: Any) -> Any:
            return self.module(*arguments, **named)

        def no_sync(self) -> contextlib.nullcontext[None]:
            return contextlib.nullcontext()

        def register_comm_hook(self, *arguments: Any, **named: Any) -> None:
            pass

    @functools.wraps(real)
    def init(self: Any, module: Any, *arguments: Any, **named: Any) -> None:
        if not record.is_asked("shard", "offload") or expects_trainer():
            return real(self, module, *arguments, **named)  # type: ignore[no-any-return]
        _shard(torch, module)
        self.__class__ = Unwrapped
        torch.nn.Module.__init__(self)
        self.module = module
        text = "remove DistributedDataParallel, and with it any `.module` and no_sync()."
        record.add_edit(sharding.kind(), f"{edits.site()}: {text}")

    ddp.__init__ = init


def _watch_scalers(torch: Any) -> None:
    """bfloat16 has float32's range, and a GradScaler does not take its gradients."""
    real = torch.amp.GradScaler.__init__

    @functools.wraps(real)
    def init(self: Any, *arguments: Any, **named: Any) -> None:
        real(self, *arguments, **named)
        if record.is_asked("bf16") and self._enabled and not is_trainers():
            real(self, **edits.keywords("bf16", edits.site(), "GradScaler", enabled="False"))

    torch.amp.GradScaler.__init__ = init
