"""What two other estimators say of one of programs.py. Usage: rivals.py NAME [ARGUMENT...]

Prints one line of JSON: MemTracker's peak on fake tensors, and the bytes of the whole model's
weights, from which accelerate's rule starts. It runs on the virtual GPU, so that fake tensors
are given that card's kernels.
"""

import contextlib
import json
import sys

import programs
import torch
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.distributed._tools.mem_tracker import MemTracker
from torch.distributed.fsdp._fully_shard import _fully_shard


class LoopTracker(MemTracker):
    """Forgets its modules before each further call of a model, as its manual asks the user to."""

    weights = 0

    def _pre_fw_hook(self, module, inputs):
        self.weights = self.weights or sum(p.numel() * p.itemsize for p in module.parameters())
        try:
            super()._pre_fw_hook(module, inputs)
        except NotImplementedError:
            self.reset_mod_stats()
            super()._pre_fw_hook(module, inputs)


def moved(module):
    """Module.cuda() cannot swap fake tensors, so the model is made on the card."""
    return module


if __name__ == "__main__":
    import timm  # noqa: F401 (Nothing may be imported on fake tensors.)
    import transformers

    transformers.GPT2LMHeadModel  # noqa: B018
    torch.cuda.init()
    torch.nn.Module.cuda = moved
    # A mesh reads its ranks back, which a fake tensor cannot give.
    _fully_shard._init_default_mesh = unset_fake_temporarily()(_fully_shard._init_default_mesh)
    tracker = LoopTracker()
    is_sharded = sys.argv[1] == "llama"
    device = contextlib.nullcontext() if is_sharded else torch.device("cuda")
    with FakeTensorMode(allow_non_fake_inputs=True), tracker, device:
        getattr(programs, sys.argv[1])(*sys.argv[2:])
    peak = tracker.get_tracker_snapshot("peak")[torch.device("cuda", 0)]["Total"]
    print(json.dumps({"peak": peak, "weights": tracker.weights}))
