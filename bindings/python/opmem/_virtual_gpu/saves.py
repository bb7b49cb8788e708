"""Ends the run before weights that are not real reach a file, or real ones are removed.

Savers are stopped at their entry, since many clear the way first. A program may do that itself,
so an audit hook also watches what Python opens, renames and removes.
"""

from __future__ import annotations

import functools
import io
import os
import pickle
import sys
import time
from collections.abc import Callable
from typing import Any, NoReturn

from opmem import _core
from opmem._import_watch import ImportWatch
from opmem._virtual_gpu import checkpoints, ending, guesses

_LIGHTNING = {
    "trainer.trainer": ["Trainer.save_checkpoint"],
    "callbacks.model_checkpoint": ["ModelCheckpoint._save_checkpoint"],
}
_SAVERS = {
    "accelerate.accelerator": ["Accelerator.save_model", "Accelerator.save_state"],
    "deepspeed.runtime.engine": ["DeepSpeedEngine.save_checkpoint"],
    "diffusers.models.modeling_utils": ["ModelMixin.save_pretrained"],
    "diffusers.pipelines.pipeline_utils": ["DiffusionPipeline.save_pretrained"],
    "peft.peft_model": ["PeftModel.save_pretrained"],
    "safetensors.torch": ["save", "save_file", "save_model"],
    "torch.distributed.checkpoint.state_dict_saver": ["async_save", "save", "save_state_dict"],
    "torch.export": ["save"],
    "torch.jit._script": ["RecursiveScriptModule.save"],
    "torch.jit._serialization": ["save"],
    "torch.onnx": ["export"],
    "transformers.modeling_utils": ["PreTrainedModel.save_pretrained"],
    "transformers.trainer": ["Trainer._save_checkpoint", "Trainer.save_model"],
    **{
        f"{package}.{module}": names
        for package in ("lightning.pytorch", "pytorch_lightning")
        for module, names in _LIGHTNING.items()
    },
}
# These pickle tensors to send or to hash them.
_MESSENGERS = ("torch.distributed.distributed_c10d", "torch._dynamo", "torch._inductor")


def watch() -> None:
    # File times come from a coarser clock, which may be a tick behind.
    started = int(os.environ.setdefault("OPMEM_VIRTUAL_GPU_STARTED", str(time.time_ns() - 10**7)))
    ImportWatch([*_SAVERS, "torch.serialization"], _guard_module)
    sys.addaudithook(functools.partial(_audit, started))


def _end(attempt: str) -> NoReturn:
    message = (
        f"the run ended at {guesses.place()}, which was about to {attempt}. "
        "The virtual GPU's weights are not real"
    )
    _core.warn("ended_at_save", message)
    # Before it has made a model, the run has measured nothing.
    if not _has_false_weights():
        ending.end_process(message + ".", status=2)
    if ending.is_trial():
        ending.end_process(f"{guesses.place()}, which was about to {attempt}", 0, reason="save")
    ending.end_process(message + ".", status=0)


def _has_false_weights() -> bool:
    weights = sys.modules.get("opmem._virtual_gpu.weights")
    return weights is not None and (weights.any_skipped or weights.torch.cuda.is_initialized())


def _guard_module(name: str) -> None:
    module: Any = sys.modules[name]
    if name == "torch.serialization":
        module.save = _guard_torch_save(module.save)
    for path in _SAVERS.get(name, ()):
        class_name, _, function = path.rpartition(".")
        owner = getattr(module, class_name, None) if class_name else module
        if hasattr(owner, function):
            title = path if class_name else f"{name}.{path}"
            setattr(owner, function, _guard(getattr(owner, function), title))


def _guard(real: Callable[..., object], title: str) -> Callable[..., object]:
    @functools.wraps(real)
    def guarded(*arguments: Any, **named: Any) -> object:
        if _has_false_weights():
            _end(f"call {title}")
        return real(*arguments, **named)

    return guarded


def _holds_tensor(value: object, test: Callable[[Any], bool]) -> bool:
    torch = sys.modules["torch"]
    found = False

    class Walker(pickle.Pickler):
        def persistent_id(self, item: Any) -> int | None:
            nonlocal found
            if isinstance(item, torch.Tensor) or torch.is_storage(item):
                found |= test(getattr(item, "_untyped_storage", item))
                return 0
            return None

    try:
        with open(os.devnull, "wb") as nowhere:
            Walker(nowhere).dump(value)
    except Exception:
        return True  # The program's own pickler may get further.
    return found


def _may_be_false(tensor: Any) -> bool:
    """A tensor on the CPU may have come from the card, but whole numbers there are data."""
    dtype = getattr(tensor, "dtype", None)
    return tensor.device.type != "cpu" or dtype is None or bool(dtype.is_floating_point)


def _is_weight(tensor: Any) -> bool:
    return tensor.device.type == "cuda" or isinstance(tensor, sys.modules["torch"].nn.Parameter)


def _guard_torch_save(real: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(real)
    def save(obj: object, f: Any, *arguments: Any, **named: Any) -> object:
        if _has_false_weights():
            callers = map(guesses.module_of, guesses.frames_from(sys._getframe()))
            if not isinstance(f, io.BytesIO):
                is_save = _holds_tensor(obj, _may_be_false)
            else:
                is_message = any(caller.startswith(_MESSENGERS) for caller in callers)
                is_save = not is_message and _holds_tensor(obj, _is_weight)
            if is_save:
                _end("call torch.save")
        if isinstance(f, (str, os.PathLike)):
            sys.audit("opmem.overwrite", f)  # torch opens it from C++.
        return real(obj, f, *arguments, **named)

    return save


def _audit(started: int, event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        path, _, flags = arguments
        if not flags & (os.O_WRONLY | os.O_RDWR) or isinstance(path, int):
            return
        if os.fsdecode(path).endswith(checkpoints.SUFFIXES) and _has_false_weights():
            _end(f"write {os.fsdecode(path)}")
        if not os.path.isdir(path):  # A nameless temporary file is opened by its folder.
            _protect(started, "overwrite", path)
    elif event in ("opmem.overwrite", "os.truncate"):
        _protect(started, "overwrite", arguments[0])
    elif event in ("os.remove", "shutil.rmtree"):
        _protect(started, "remove", *arguments)
    elif event == "os.rename":
        _protect(started, "move", arguments[0], arguments[2])
        _protect(started, "replace", arguments[1], arguments[3])


def _protect(started: int, verb: str, path: Any, folder: int | None = None) -> None:
    if isinstance(path, int):
        return
    name = os.fsdecode(path)
    if folder is not None and folder >= 0:
        name = os.path.join(f"/proc/self/fd/{folder}", name)
    if (file := checkpoints.older_checkpoint(name, started)) is not None:
        _end(f"{verb} the checkpoint {file}")
