"""Leaves out what takes minutes and hardly moves the memory: weights' values, compiling, tuning."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

from opmem._virtual_gpu import ending, request

# Their layers get their shapes from the files.
_FORMATS_THAT_NEED_FILES = ("bitsandbytes", "gguf")
_TOKENIZER_FILES = ("*token*", "vocab*", "tekken*", "*.model")
# These exchange buffers with the other ranks. The margin has their memory.
_WITHOUT_PEERS = {
    "VLLM_DISABLE_PYNCCL": "1",
    "VLLM_ALLREDUCE_USE_SYMM_MEM": "0",
    "VLLM_ALLREDUCE_USE_FLASHINFER": "0",
}

graph_sizes = 0  # The batch sizes for which the latest engine would capture CUDA graphs.


def adjust_arguments(module: Any) -> None:
    real = module.EngineArgs.create_engine_config

    @functools.wraps(real)
    def create_engine_config(arguments: Any, *rest: Any, **named: Any) -> Any:
        global graph_sizes
        _require_cards(arguments)
        os.environ.update(_WITHOUT_PEERS)
        arguments.disable_custom_all_reduce = True
        arguments.skip_tokenizer_init |= _lacks_tokenizer(arguments)
        _skip_compiling(arguments)
        config = real(arguments, *rest, **named)
        compilation = config.compilation_config
        if compilation.cudagraph_mode.name != "NONE":
            graph_sizes = len(compilation.cudagraph_capture_sizes)
        compilation.cudagraph_mode = type(compilation.cudagraph_mode).NONE
        _skip_tuning(config.kernel_config)
        if config.load_config.load_format not in _FORMATS_THAT_NEED_FILES:
            config.load_config.load_format = "dummy"
            config.load_config.model_loader_extra_config = {}
        if config.parallel_config.data_parallel_size > 1:
            _keep_one_replica(config)
        return config

    module.EngineArgs.create_engine_config = create_engine_config


def _refuse(what: str) -> NoReturn:
    ending.end_process(f"vLLM {what}", status=2)


def _require_cards(arguments: Any) -> None:
    if arguments.pipeline_parallel_size > 1 or arguments.nnodes > 1:
        _refuse(
            "has several pipeline stages or nodes, and opmem plays only the first rank of one "
            "node. Try tensor_parallel_size on as many cards"
        )
    if (needed := arguments.tensor_parallel_size) > request.card_count():
        card = request.card_name()
        _refuse(f"needs {needed} cards for its tensor_parallel_size: give --gpu {card}:{needed}")


def _lacks_tokenizer(arguments: Any) -> bool:
    folder = Path(arguments.tokenizer or arguments.model)
    return folder.is_dir() and not any(any(folder.glob(name)) for name in _TOKENIZER_FILES)


def _skip_compiling(arguments: Any) -> None:
    """vLLM's own fused kernels then run in place of Inductor's, with much the same buffers."""
    kinds = importlib.import_module("vllm.config.compilation")
    compilation = arguments.compilation_config
    if compilation.cudagraph_mode is None:
        has_graphs = int(arguments.optimization_level) > 0
    else:
        has_graphs = compilation.cudagraph_mode != kinds.CUDAGraphMode.NONE
    arguments.optimization_level = type(arguments.optimization_level)(0)
    compilation.mode = kinds.CompilationMode.NONE
    # The one mode that needs no compiling, so that vLLM still chooses the graphs' sizes.
    compilation.cudagraph_mode = kinds.CUDAGraphMode["FULL_DECODE_ONLY" if has_graphs else "NONE"]


def skip_small_kernels(config: Any) -> None:
    """vLLM sizes its tensors on the host, as CUDA graphs demand, so no kernel's output matters."""
    triton = importlib.import_module("triton.runtime")
    for kind in (triton.JITFunction, triton.Autotuner):
        kind.run = lambda *_, **__: None
    # Uncompiled, that one would hold every score.
    if getattr(config.attention_config.backend, "name", "") != "FLEX_ATTENTION":
        sys.modules["torch"].compiler.set_stance("force_eager")


def _skip_tuning(kernels: Any) -> None:
    for field in dataclasses.fields(kernels):
        if field.name.startswith("enable_") and field.name.endswith(("_warmup", "_autotune")):
            setattr(kernels, field.name, False)
    os.environ["VLLM_DEEP_GEMM_WARMUP"] = "skip"


def _keep_one_replica(config: Any) -> None:
    if config.model_config.is_moe:
        _refuse(
            "spreads the experts over its data_parallel_size, which opmem does not play. Try "
            "tensor_parallel_size on as many cards"
        )
    parallel = config.parallel_config
    parallel.data_parallel_size = parallel.data_parallel_size_local = 1
    parallel.data_parallel_rank = 0


def quantize_by_layer(module: Any) -> None:
    """As a real load does. In vLLM 0.19 the dummy one first makes all layers at full size."""
    loader, real = module.DummyModelLoader, module.DummyModelLoader.load_weights
    if hasattr(loader, "_process_online_quant_layer"):
        return

    @functools.wraps(real)
    def load_weights(self: Any, model: Any, *rest: Any) -> None:
        layerwise = sys.modules["vllm.model_executor.model_loader.reload.layerwise"]
        for layer in model.modules():
            if any(weight.is_meta for weight in layer.parameters(recurse=False)):
                layerwise._layerwise_process(layer, layerwise.get_layerwise_info(layer))
        real(self, model, *rest)

    loader.load_weights = load_weights


def quantize_unlisted(module: Any) -> None:
    """vLLM 0.19 lists GPTQ's layers from the weights' files, so with none it quantizes nothing."""
    real = module.is_layer_gptq_quantized

    @functools.wraps(real)
    def is_quantized(prefix: str, quantized_layers: list[str], *rest: Any, **named: Any) -> Any:
        return not quantized_layers or real(prefix, quantized_layers, *rest, **named)

    module.is_layer_gptq_quantized = is_quantized
