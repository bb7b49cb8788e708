"""Hugging Face Diffusers."""

WEIGHT_MODULES = {"diffusers.models.model_loading_utils"}
