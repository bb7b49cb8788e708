"""`opmem run --virtual-gpu`, as a user meets it."""

import json
import re
import sys
from pathlib import Path

import opmem
import pytest
from opmem._cache import cache_folder
from support import OPMEM, on_virtual_gpu, run, write_script


def run_on(machine, folder, source, **options):
    script = write_script(folder / "script.py", source)
    command = [*on_virtual_gpu(machine), sys.executable, script]
    return run(*command, cwd=folder, **options)


def test_the_checks_that_share_a_process(tmp_path):
    checks = [*sorted(Path(__file__).parent.glob("on_card*.py")), f"--basetemp={tmp_path}"]
    result = run(*on_virtual_gpu("h100:2"), sys.executable, "-m", "pytest", "-q", *checks)
    assert re.search(r"\d+ passed", result.stdout)


def test_a_torch_without_cuda_is_told_what_to_install(tmp_path):
    package = tmp_path / "torch.py"
    package.write_text("__version__ = '2.9.0+cpu'\nclass version: cuda = None\n")
    result = run_on("t4", tmp_path, "import torch; print('went on')", status=2)
    assert "2.9.0+cpu has no CUDA" in result.stderr
    assert "pip install" in result.stderr
    assert not result.stdout


@pytest.mark.parametrize(("limit", "flag"), [("RLIMIT_AS", "-v"), ("RLIMIT_DATA", "-d")])
def test_a_limit_on_memory_that_stops_the_card_is_named(limit, flag, tmp_path):
    source = f"""
        import resource, torch
        resource.setrlimit(resource.{limit}, (100 << 30, 100 << 30))
        torch.ones(1, device="cuda")
    """
    error = run_on("t4", tmp_path, source, status=2).stderr
    assert re.search(f"cannot run without .* `ulimit {flag}`", error)


def test_a_large_model_is_profiled_in_little_host_memory(tmp_path):
    source = """
        import json, os, resource
        os.environ["CUDA_VISIBLE_DEVICES"] = "1"
        import torch
        from torch import nn

        model = nn.Sequential(*(nn.Linear(8192, 8192) for _ in range(30)))
        nn.init.trunc_normal_(model[0].weight, mean=1.5, a=1, b=2)
        model.bfloat16().cuda()
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(2):
            loss = model(torch.randn(64, 8192).to("cuda", torch.bfloat16)).mean()
            loss.backward()
            optimizer.step()
            loss.item()
        rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
        print(json.dumps([torch.cuda.device_count(), torch.cuda.max_memory_allocated(), rss]))
    """
    script = write_script(tmp_path / "train.py", source)
    command = ["-o", tmp_path / "run", "--virtual-gpu", "a100:2", "--", sys.executable, script]
    result = run(OPMEM, "run", *command)
    count, peak, rss = json.loads(result.stdout)
    assert count == 1
    assert rss < 2 << 30 < 16 << 30 < peak
    [trace] = (tmp_path / "run").glob("*.opmem")
    assert opmem.load(trace).totals("cuda:0").peak == peak
    listed = f"guessed at these lines:\n  {script}:14 reads a value that was not computed\n"
    assert listed in result.stderr
    assert listed in run(OPMEM, "report", trace).stdout


def test_a_checkpoint_is_loaded_with_a_cast_and_generates(tmp_path):
    source = """
        import json, math, resource, torch, transformers

        config = transformers.LlamaConfig(num_hidden_layers=8, dtype="float16")
        config.save_pretrained("llama")
        with torch.device("meta"):
            shapes = transformers.LlamaForCausalLM(config).state_dict()
        header, end = {}, 0
        for name, tensor in shapes.items():
            offsets = [end, end := end + 2 * tensor.numel()]
            header[name] = {"dtype": "F16", "shape": tensor.shape, "data_offsets": offsets}
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        with open("llama/model.safetensors", "wb") as file:  # Sparse, so it takes no disk.
            file.write(len(text).to_bytes(8, "little") + text)
            file.truncate(8 + len(text) + end)

        model = transformers.LlamaForCausalLM.from_pretrained("llama", dtype=torch.float32).cuda()
        tokens = model.generate(torch.ones(1, 5, dtype=torch.long).cuda(), max_new_tokens=3)
        rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
        print(json.dumps([tokens.shape[1], end, torch.cuda.memory_allocated(), rss]))
    """
    length, file_bytes, held, rss = json.loads(run_on("h100", tmp_path, source).stdout)
    assert length == 8
    assert held >= 2 * file_bytes
    assert rss < 2 << 30 < file_bytes


def test_one_process_plays_the_first_of_many_ranks(tmp_path):
    source = """
        import torch
        from torch import distributed, nn
        from torch.distributed.fsdp import fully_shard

        distributed.init_process_group("nccl")
        x = torch.ones(4, 1024, device="cuda")
        copied = nn.parallel.DistributedDataParallel(nn.Linear(1024, 1024).cuda())
        sharded = fully_shard(nn.Linear(1024, 1024))
        for _ in range(2):
            (copied(x).sum() + sharded(x).sum()).backward()
        names = [None] * 8
        distributed.all_gather_object(names, "rank")
        print(len(sharded.weight.grad.to_local()), names.count("rank"))
    """
    result = run_on("h100", tmp_path, source, env={"OPMEM_VIRTUAL_GPU_REQUEST": '{"ranks": 8}'})
    assert result.stdout.split() == ["128", "8"]


def test_a_later_rank_runs_ddp_and_is_refused_an_object(tmp_path):
    source = """
        import os, torch
        from torch import distributed, nn
        rank, store = int(os.fork() != 0), distributed.FileStore(__file__ + ".store", 2)
        distributed.init_process_group("nccl", store=store, rank=rank, world_size=2)
        model = nn.parallel.DistributedDataParallel(nn.Linear(8, 8).cuda())
        for _ in range(3):
            model(torch.ones(4, 8, device="cuda")).sum().backward()
        print("trained", flush=True) if rank else os._exit(0)
        distributed.broadcast_object_list([None])
    """
    result = run_on("t4", tmp_path, source, status=2)
    assert result.stdout == "trained\n"
    assert "script.py:9 takes an object from another rank" in result.stderr


def test_compiled_code_fuses_and_its_values_are_guesses(tmp_path):
    source = """
        import torch, opmem

        x = torch.ones(1 << 24, device="cuda")
        count = torch.zeros((), device="cuda")

        @torch.compile
        def fused(x):
            count.add_(1)
            return (x.sin() + 1).cos()

        fused(x)
        with opmem.profile() as profile:
            fused(x)
            count.item()
        print(profile.totals("cuda:0").peak // x.nbytes, *(w.kind for w in profile.warnings))
    """
    caches = {"TORCHINDUCTOR_CACHE_DIR": tmp_path / "cache", "TORCHINDUCTOR_COMPILE_THREADS": 1}
    caches["TRITON_CACHE_DIR"] = tmp_path / "cache"
    peak, *kinds = run_on("l4", tmp_path, source, env=caches).stdout.split()
    assert peak == "1"
    assert "guess" in kinds
    assert not (tmp_path / "cache").exists()
    assert any(cache_folder().glob("virtual-gpu-kernels/triton/*/*.cubin"))


# As a busy machine may, this holds up a backward's thread once it has woken the caller.
LATE_THREAD = r"""
    #define _GNU_SOURCE
    #include <dlfcn.h>
    #include <string.h>
    #include <sys/prctl.h>
    #include <time.h>

    int pthread_cond_signal(void* condition) {
      int (*real)(void*) = dlsym(RTLD_NEXT, "pthread_cond_signal");
      const int result = real(condition);
      char name[17] = {0};
      prctl(PR_GET_NAME, name);
      if (strncmp(name, "pt_autograd", 11) == 0)
        for (const clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 20;) {}
      return result;
    }
"""


def test_a_backwards_thread_is_done_with_python_before_the_exit(tmp_path):
    """Otherwise it may wait for the GIL as Python finalizes, which aborts the process."""
    late = tmp_path / "late.so"
    run("cc", "-shared", "-fPIC", "-xc", "-", "-o", late, input=LATE_THREAD)
    source = """
        import contextvars, os, torch

        class Kept:
            def __del__(self, write=os.write):
                write(1, b"dropped")

        held = contextvars.ContextVar("held")
        token = held.set(Kept())
        torch.ones(3, device="cuda", requires_grad=True).sum().backward()
        held.reset(token)
        del token
    """
    assert run_on("t4", tmp_path, source, env={"LD_PRELOAD": late}).stdout == "dropped"
