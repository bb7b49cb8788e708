"""Runs jobs with changes, each in a fork of this process, so that the imports are paid for once.

Its argument is a JSON list of [job, changes], and it prints a JSON list of their results. Those are
peaks on the virtual GPU, and on the CPU how far the losses and gradients moved.
"""

import functools
import gc
import importlib
import json
import os
import pickle
import re
import runpy
import sys
import tempfile
import traceback
from pathlib import Path

from follow_edits import follow_edits
from opmem._virtual_gpu import changes, ending, ranks
from opmem._virtual_gpu.changes import record
from opmem._virtual_gpu.request import amend

JOBS = Path(__file__).parent / "jobs"
UNUSED = ("deepspeed", "wandb", "mlflow", "comet_ml", "jax", "sklearn")
IMPORTED_LATER = (
    *("torch._dynamo", "torch.distributed.fsdp", "torch.distributed.checkpoint.state_dict"),
    *("transformers.models.llama.modeling_llama", "peft", "bitsandbytes"),
    "liger_kernel.transformers.monkey_patch",
)


def start_fork(action, *arguments):
    """Returns a function that waits for the action's result."""
    reading, writing = os.pipe()

    def answer(result):
        with open(writing, "wb") as pipe:
            pickle.dump(result, pipe)
        os._exit(0)

    if (child := os.fork()) == 0:
        os.dup2(2, 1)
        ending.end_process = lambda message, **_: answer({"error": message})
        try:
            answer(action(*arguments))
        except BaseException:
            answer({"error": traceback.format_exc()})
    os.close(writing)

    def wait():
        with open(reading, "rb") as pipe:
            sent = pipe.read()
        status = os.waitpid(child, 0)[1]
        return pickle.loads(sent) if sent else {"error": f"it died with status {status}"}

    return wait


def parse(text):
    wanted = {}
    for change in filter(None, text.split(",")):
        name, _, number = change.partition("=")
        wanted |= {name: int(number)} if number.isdigit() else {change: 0}
    return wanted


def ranks_for(wanted):
    return wanted.get("shard", int("offload" in wanted))


def source_of(job):
    return (JOBS / job.split()[0]).read_text()


def run_script(job, source, wanted):
    os.chdir(tempfile.mkdtemp(dir="."))
    sys.argv = job.split()
    path = Path(sys.argv[0]).absolute()
    path.write_text(source)
    amend(changes=wanted)
    runpy.run_path(str(path), run_name="__main__")
    assert record.edits.keys() == wanted.keys()
    edit = "\n".join(edit for edits in record.edits.values() for edit in edits)
    return {"edit": edit, "facts": record._sent}


def measure_peak(job, source, wanted, environment, count):
    import torch

    own_ranks = 2 if job == "ddp.py" else 0
    amend(ranks=count or own_ranks, unchanged_ranks=own_ranks)
    if ranks.count():
        ranks.set_environment()
    ranks.meet_nobody(torch, values=None)
    os.environ.update(environment)
    if value := environment.get("PYTORCH_CUDA_ALLOC_CONF"):
        torch._C._accelerator_setAllocatorSettings(value)
    result = run_script(job, source, wanted)
    is_reserved = "reserved" in job
    peak = torch.cuda.max_memory_reserved() if is_reserved else torch.cuda.max_memory_allocated()
    return result | {"peak": peak}


@functools.cache
def peak_with(job, text):
    wanted, environment = parse(text), {}
    if "expandable_segments" in wanted:
        environment = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    count = ranks_for(wanted)
    return start_fork(measure_peak, job, source_of(job), wanted, environment, count)()


def compare_peaks(job, text):
    """With the changes, with their edits, and with all but the last change."""
    changed = peak_with(job, text)
    if "error" in changed:
        return changed
    source, environment, count = follow_edits(source_of(job), changed["edit"])
    edited = start_fork(measure_peak, job, source, {}, environment, count)()
    return changed | {"edited": edited, "before": peak_with(job, text.rpartition(",")[0])}


def use_cpu_ranks(torch, rank, count, store):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    os.environ.update(WORLD_SIZE=str(count), LOCAL_WORLD_SIZE=str(count))
    torch._C._get_accelerator = lambda *_: torch.device("cpu")
    torch.cuda.set_device = lambda _: None
    torch.Tensor.pin_memory = lambda tensor, *_, **__: tensor
    join = functools.partial(torch.distributed.init_process_group, rank=rank, world_size=count)
    torch.distributed.init_process_group = lambda *_, **__: join("gloo", f"file://{store}")


def record_steps(job, source, wanted, rank, count, store):
    """Each step's loss, summed over its backward passes, and its gradients."""
    import torch

    if count:
        use_cpu_ranks(torch, rank, count, store)
    losses, gradients = [0.0], []
    real = torch.autograd._engine_run_backward

    def backward(tensors, *arguments, **named):
        losses[-1] += tensors[0].item()
        return real(tensors, *arguments, **named)

    def after_step(optimizer, *_):
        own = (p.grad for group in optimizer.param_groups for p in group["params"])
        whole = (getattr(each, "full_tensor", each.clone)() for each in own)
        gradients.append(torch.cat([each.flatten().float() for each in whole]))
        losses.append(0.0)

    torch.autograd._engine_run_backward = backward
    sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(after_step)
    result = run_script(job, source, wanted)
    return result | {"losses": torch.tensor(losses[:-1]), "gradients": torch.stack(gradients)}


def steps_of(job, source, wanted, count):
    store = Path(tempfile.mkdtemp(dir="."), "store").absolute()
    run = functools.partial(start_fork, record_steps, job, source, wanted)
    results = [wait() for wait in [run(rank, count, store) for rank in range(count or 1)]]
    if failed := [each for each in results if "error" in each]:
        return failed[0]
    return results[0] | {"losses": sum(each["losses"] for each in results) / len(results)}


@functools.cache
def unchanged_steps(job):
    return steps_of(job, source_of(job), {}, 0)


def compare_results(job, text):
    """The relative distances from the unchanged job's, with the changes and with their edits."""
    wanted = parse(text)
    count = ranks_for(wanted)
    runs = [unchanged_steps(job), steps_of(job, source_of(job), wanted, count)]
    if "edit" in runs[1]:
        runs.append(steps_of(job, follow_edits(source_of(job), runs[1]["edit"])[0], {}, count))
    if failed := [each for each in runs if "error" in each]:
        return failed[0]
    return {
        name: [float((run[name] - runs[0][name]).norm() / runs[0][name].norm()) for run in runs[1:]]
        for name in ("losses", "gradients")
    }


def import_everything(jobs):
    sys.modules.update(dict.fromkeys(UNUSED))
    for source in map(source_of, jobs):
        exec("\n".join(re.findall(r"^(?:import|from) .*", source, re.MULTILINE)))
    for name in IMPORTED_LATER:
        importlib.import_module(name)
    torch = sys.modules["torch"]
    torch.set_num_threads(1)
    # An import may start CUDA. The virtual GPU, unlike a real one, survives a fork.
    torch.cuda._is_in_bad_fork = lambda: False
    gc.freeze()


if __name__ == "__main__":
    cases = json.loads(sys.argv[1])
    changes.start()
    import_everything({job for job, _ in cases})
    compare = compare_peaks if "OPMEM_VIRTUAL_GPU" in os.environ else compare_results
    print(json.dumps([compare(job, text) for job, text in cases]))
