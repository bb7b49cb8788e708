"""Hugging Face Accelerate."""

WEIGHT_MODULES = {"accelerate.utils.modeling"}
