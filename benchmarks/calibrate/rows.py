"""What others have published from real cards. benchmarks/README.md has the sources.

The rule above each group chose its rows before they were first run. No row is ever dropped.
"""

from typing import NamedTuple

UNITS = {"GiB": 2**30, "MB": 10**6, "B": 1}


class Peak(NamedTuple):
    program: str  # The words that programs.py takes.
    machine: dict
    figure: str
    published: float
    unit: str


class Outcome(NamedTuple):
    program: str
    machine: dict
    ran: bool


A100, TWO_A100S = {"card": "a100"}, {"card": "a100", "ranks": 2}
L40S = {"card": "l40s"}
TITAN = {"card": "h100", "capacity": 95 << 30}  # That benchmark's H100s have more memory.

SINGLE_OPS = [
    Peak("conv3d bfloat16", A100, "allocated", 1.6773, "GiB"),
    Peak("conv3d float32", {"card": "h100"}, "allocated", 3.3555, "GiB"),
]

# The rows with which the virtual GPU was developed, so they are no blind test.
FIRST_MODELS = [
    Peak("gpt2 plain", {"card": "t4"}, "requested", 4.62, "GiB"),
    Peak("gpt2 checkpointed", {"card": "t4"}, "requested", 2.55, "GiB"),
    Peak("resnet50_inference", {"card": "a10g"}, "allocated", 114.686, "MB"),
    Peak("resnet50_inference", {"card": "a10g"}, "reserved", 148.898, "MB"),
    Peak("llama eager", {**TITAN, "ranks": 8}, "reserved", 82.4, "GiB"),
    Peak("llama eager", {**TITAN, "ranks": 128}, "reserved", 67.0, "GiB"),
    Peak("llama compiled", {**TITAN, "ranks": 8}, "reserved", 77.0, "GiB"),
    Peak("llama compiled", {**TITAN, "ranks": 128}, "reserved", 62.0, "GiB"),
]

# fms-acceleration: every row with a peak and with none of its plugins.
FINE_TUNES = [
    Peak(f"fine_tune {job} {batch}", machine, "allocated", peak, "B")
    for job, machine, peaks in [
        ("santacoder full", A100, {4: 11267745280, 8: 15193274880}),
        ("santacoder full", TWO_A100S, {2: 5716304896, 4: 7819433984}),
        ("powerlm-3b full", A100, {4: 35134836736, 8: 47059390976}),
        ("powerlm-3b full", TWO_A100S, {2: 17626672128, 4: 23781051904}),
        ("powerlm-3b lora", A100, {4: 20169870848, 8: 33152880128}),
        ("powerlm-3b lora", TWO_A100S, {2: 10321519104, 4: 16819665408}),
        ("mistral-7b full", A100, {4: 72434837504, 8: 72435230720}),
        ("mistral-7b full", TWO_A100S, {2: 36225939968, 4: 36226136576}),
        ("mistral-7b lora", A100, {4: 26704571904, 8: 38742912512}),
        ("mistral-7b lora", TWO_A100S, {2: 15144870400, 4: 21959827968}),
        ("mixtral-8x7b lora", TWO_A100S, {2: 57554708992, 4: 64851605504}),
    ]
    for batch, peak in peaks.items()
]

# transformers' tables: the peaks of 2 GB or more at the largest batch. Under that, the 16 MiB of
# cuBLAS's workspaces that older versions of torch kept are themselves about 1%. OPT's figure for
# SDPA at 2,048 tokens is left out, since the table repeats that of 1,024 there.
ATTENTION_TABLES = [
    Peak(f"backward {job} {tokens}", {"card": card}, "allocated", peak, "MB")
    for job, card, peaks in [
        ("opt-350m eager 8", "l40s", {128: 2049.115, 256: 4222.567, 512: 10985.391}),
        ("opt-350m eager 8", "l40s", {1024: 34175.763}),
        ("opt-350m sdpa 8", "l40s", {256: 2715.75, 512: 4750.55, 1024: 8821.18}),
        ("pythia-410m eager 4", "rtx3090", {256: 3008.39, 512: 6290.58}),
        ("pythia-410m sdpa 4", "rtx3090", {256: 2405.99, 512: 3877.29, 1024: 6821.98}),
        ("pythia-410m sdpa 4", "rtx3090", {2048: 12705.1}),
    ]
    for tokens, peak in peaks.items()
]

WHOLE_MODELS = FIRST_MODELS + FINE_TUNES + ATTENTION_TABLES

# From the same sources, both sides of each limit: the largest size that ran, if it took over half
# of the card, and the smallest that failed, unless a rank's weights alone exceed the card.
LIMITS = [
    Outcome("fine_tune powerlm-3b full 8", A100, ran=True),
    Outcome("fine_tune powerlm-3b lora 8", A100, ran=True),
    Outcome("fine_tune mistral-7b full 8", A100, ran=True),
    Outcome("fine_tune mistral-7b lora 8", A100, ran=True),
    Outcome("fine_tune mistral-7b full 4", TWO_A100S, ran=True),
    Outcome("fine_tune mixtral-8x7b lora 4", TWO_A100S, ran=True),
    Outcome("fine_tune mixtral-8x7b full 2", TWO_A100S, ran=False),
    Outcome("fine_tune llama-2-70b full 2", TWO_A100S, ran=False),
    Outcome("fine_tune llama-2-70b lora 2", TWO_A100S, ran=False),
    Outcome("backward opt-350m eager 2 2048", L40S, ran=True),
    Outcome("backward opt-350m eager 4 2048", L40S, ran=False),
    Outcome("backward opt-350m eager 8 1024", L40S, ran=True),
    Outcome("backward opt-350m eager 8 2048", L40S, ran=False),
]

# timm starts at a batch of 1,024, and steps down after each failure. Of the models that stepped
# down, sorted by name: the middle one of each of 11 equal parts for the 4090, and of 4 for the
# 5090. Each gives the batch that ran, and the one above it.
TIMM_LIMITS = [
    Outcome(f"timm_inference {model} {batch}", {"card": card}, ran=batch == ran)
    for card, model, ran, failed in [
        ("rtx4090", "caformer_s18 384", 512, 768),
        ("rtx4090", "convnext_xlarge 224", 768, 1024),
        ("rtx4090", "dm_nfnet_f6 448", 384, 512),
        ("rtx4090", "eva_giant_patch14_336 336", 512, 768),
        ("rtx4090", "maxvit_large_tf_224 224", 384, 512),
        ("rtx4090", "mobilevitv2_200 384", 256, 384),
        ("rtx4090", "regnety_2560 384", 96, 128),
        ("rtx4090", "sam2_hiera_tiny 896", 64, 96),
        ("rtx4090", "tf_efficientnet_b8 672", 128, 192),
        ("rtx4090", "vit_large_patch16_siglip_384 384", 768, 1024),
        ("rtx4090", "vitamin_xlarge_384 384", 64, 96),
        ("rtx5090", "convformer_s18 384", 512, 768),
        ("rtx5090", "focalnet_xlarge_fl3 384", 256, 384),
        ("rtx5090", "resnetv2_101x3_bit 448", 192, 256),
        ("rtx5090", "vit_pe_spatial_base_patch16_512 512", 768, 1024),
    ]
    for batch in (ran, failed)
]

# Two more of timm's, kept because an earlier opmem gave them the wrong verdict.
EARLIER_MISSES = [
    Outcome("timm_inference efficientnetv2_rw_m 416 1024", {"card": "rtx4090"}, ran=False),
    Outcome("timm_inference convnextv2_base 288 512", {"card": "rtx4090"}, ran=True),
]

# timm steps down after any error. These two stopped at the same batch on a card of 96 GB too, so
# memory was not the cause. That was noticed after the first had run, and both stay in the table.
NOT_FOR_MEMORY = {
    "timm_inference sam2_hiera_tiny 896 96",
    "timm_inference vitamin_xlarge_384 384 96",
}

OUTCOMES = LIMITS + TIMM_LIMITS + EARLIER_MISSES
