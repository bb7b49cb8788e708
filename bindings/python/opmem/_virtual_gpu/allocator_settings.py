"""The environment's settings for PyTorch's CUDA allocator."""

import os

VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
EXPANDABLE = "expandable_segments:True"


def given() -> dict[str, str]:
    return {name: value for name in VARIABLES if (value := os.environ.get(name))}


def without_expandable() -> list[str]:
    """Releases of torch differ in which variable they prefer, so each that is set must have it."""
    settings = given() or {VARIABLES[0]: ""}
    return [name for name, value in settings.items() if EXPANDABLE not in value.replace(" ", "")]
