"""Hugging Face Accelerate."""

from __future__ import annotations

import collections
import functools
import sys
from typing import Any

from opmem._import_watch import ImportWatch
from opmem._virtual_gpu import results

WEIGHT_MODULES = {"accelerate.utils.modeling"}


def join_process() -> None:
    ImportWatch(["accelerate.big_modeling"], _count_offloaded_weights)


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
