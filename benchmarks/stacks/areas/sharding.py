"""Trainer with FSDP2 and with DeepSpeed, from the launchers of accelerate and DeepSpeed."""

from job import Job

PARAMETERS = {"llama-3-8b": 8.03e9, "llama-3-70b": 70.55e9}
ACCELERATE = "accelerate launch --mixed_precision bf16 --num_processes"
FSDP2 = (
    "--use_fsdp --fsdp_version 2 --fsdp_auto_wrap_policy TRANSFORMER_BASED_WRAP "
    "--fsdp_reshard_after_forward true --fsdp_cpu_ram_efficient_loading true "
    "--fsdp_state_dict_type SHARDED_STATE_DICT"
)
FOUR_HOSTS = "--num_machines 4 --machine_rank 0 --main_process_ip 127.0.0.1 --main_process_port 1"
ENTRY_POINTS = {
    "accelerate": "accelerate.commands.accelerate_cli",
    "deepspeed": "deepspeed.launcher.runner",
}
# The launcher and the script each import, in a process of their own.
IMPORTS = """
import subprocess, sys
subprocess.run([sys.executable, "-c", "import {launcher}"], check=True)
import {library}
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer
"""


def sharded(name, launcher, host_bytes, arguments="", model="llama-3-8b"):
    """`host_bytes` bounds a host's need for each of the model's parameters."""

    def shows(answer):
        need = answer["host_total"]
        least, most = (each * PARAMETERS[model] for each in host_bytes)
        return {f"a host needs {need / 2**30:.0f} GiB": least <= need <= most}

    library = "accelerate" if "FSDP2" in name else "deepspeed"
    module = ENTRY_POINTS[launcher.split()[0]]
    return Job(
        name,
        "--gpu h100",
        f"{launcher} fine_tune_trainer.py {{model}} {arguments}",
        model=model,
        shows=shows,
        imports=IMPORTS.format(launcher=module, library=library),
        host_gib=3 if "70b" in model else 2,
        libraries=("transformers", library),
    )


def offloaded(stage):
    """Weights, gradients and two moments in float32 are 16 bytes, before any buffer."""
    config = f"--deepspeed deepspeed_configs/zero{stage}_offload.json"
    return sharded(f"ZeRO-{stage}, offloaded", "deepspeed --num_gpus 8", (16, 40), config)


JOBS = [
    # The first rank alone holds the checkpoint and its float32 copy.
    sharded("FSDP2, 8B", f"{ACCELERATE} 8 {FSDP2}", (4, 16)),
    sharded("FSDP2, offloaded", f"{ACCELERATE} 8 {FSDP2} --fsdp_offload_params true", (16, 40)),
    sharded(
        "FSDP2, 70B",
        f"{ACCELERATE} 32 {FOUR_HOSTS} {FSDP2} --fsdp_activation_checkpointing true",
        (4, 16),
        model="llama-3-70b",
    ),
    sharded("ZeRO-2, on the cards", f"{ACCELERATE} 8 --use_deepspeed --zero_stage 2", (2, 40)),
    offloaded(2),
    sharded("ZeRO-3, on the cards", f"{ACCELERATE} 8 --use_deepspeed --zero_stage 3", (2, 20)),
    offloaded(3),
]
