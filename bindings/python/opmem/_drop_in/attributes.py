"""Attributes that are looked up in a table, each with its value or the reason that it has none."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

Attributes = Mapping[str, Callable[[Any], Any] | str]

NO_KERNELS = "it does not trace kernels"


class NotRecordedError(NotImplementedError, AttributeError):
    """An AttributeError too, so that `hasattr` and `getattr` with a default work."""


def look_up(attributes: Attributes, owner: object, name: str) -> Any:
    """The body of a `__getattr__`."""
    entry = attributes.get(name)
    if entry is None:
        raise AttributeError(
            f"{type(owner).__name__!r} object has no attribute {name!r}", name=name, obj=owner
        )
    if isinstance(entry, str):
        raise NotRecordedError(f"opmem does not have torch.profiler's {name}: {entry}")
    return entry(owner)


def always(value: object) -> Callable[[Any], Any]:
    return lambda _: value
