"""Hugging Face Transformers."""

WEIGHT_MODULES = {"transformers.core_model_loading", "transformers.initialization"}
WEIGHT_FUNCTIONS = {"_init_weights", "_load_pretrained_model"}
