"""`opmem fit` on TRL, bitsandbytes, kernels from the Hub, and long generations."""

import hashlib
import http.server
import json
import re
import threading

import pytest
from fitting import fit

COMMIT = "c" * 40
METADATA = {"name": "rotary", "id": "_rotary", "version": 2, "license": "MIT"}
METADATA |= {"python-depends": [], "backend": {"type": "cuda"}}
KERNEL = """
import types, torch

class Rotary(torch.nn.Module):
    has_backward = can_torch_compile = True

    def forward(self, q, k, cos, sin, unsqueeze_dim=1):
        print("the Hub's kernel got", q.shape[2])
        return q, k

layers = types.SimpleNamespace(apply_rotary_transformers=Rotary)
"""
FILES = {
    "build/torch-cuda/metadata.json": json.dumps(METADATA).encode(),
    "build/torch-cuda/__init__.py": KERNEL.encode(),
}


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves one of transformers' default kernels, and refuses the others."""

    def do_GET(self):
        path = self.path.partition("?")[0]
        name = path.partition("/resolve/")[2].partition("/")[2]
        files = [{"type": "file", "path": n, "size": len(FILES[n]), "oid": "0"} for n in FILES]
        if path.endswith("/overview"):
            self.answer({"name": "kernels-community", "trustedKernelPublisher": True})
        elif "/rotary/" not in path:
            self.answer({}, status=403)
        elif name in FILES:
            self.answer(FILES[name])
        elif path.endswith("/refs"):
            branch = {"name": "v2", "ref": "refs/heads/v2", "targetCommit": COMMIT}
            self.answer({"branches": [branch], "tags": [], "converts": []})
        elif "/tree/" in path:
            folder = {"type": "directory", "path": "build/torch-cuda", "oid": "0"}
            self.answer([folder] if path.endswith("/build") else files)
        elif "/revision/" in path:
            siblings = [{"rfilename": each} for each in FILES]
            self.answer({"id": "kernels-community/rotary", "sha": COMMIT, "siblings": siblings})
        else:
            self.answer({}, status=404)

    do_HEAD = do_GET

    def answer(self, body, status=200):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response_only(status)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        if status == 404:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))


@pytest.fixture
def hub(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        address = f"http://127.0.0.1:{server.server_port}"
        yield {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path / "hf"), "USE_HUB_KERNELS": "YES"}
        server.shutdown()


def test_trls_padded_qlora_runs_with_a_paged_optimizer_and_the_default_kernels(tmp_path, hub):
    source = """
        import datasets, peft, tokenizers, torch, transformers, trl
        config = transformers.LlamaConfig(
            num_hidden_layers=1, hidden_size=1024, intermediate_size=1024, vocab_size=2048
        )
        transformers.LlamaForCausalLM(config).save_pretrained("llama")
        words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"end": 0}, "end"))
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="end")
        four_bits = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
        data = datasets.Dataset.from_dict({"input_ids": [[5] * n for n in [9, 20] * 999 + [700]]})
        options = trl.SFTConfig(
            "out", optim="paged_adamw_8bit", eval_strategy="epoch", num_train_epochs=1,
            model_init_kwargs={"quantization_config": four_bits}, disable_tqdm=True,
        )
        trl.SFTTrainer(
            "llama", options, train_dataset=data, eval_dataset=data.select(range(4)),
            peft_config=peft.LoraConfig(r=128), processing_class=tokenizer,
        ).train()

        import bitsandbytes
        layer = bitsandbytes.nn.Linear8bitLt(1000, 64, has_fp16_weights=False, threshold=6).cuda()
        layer(torch.empty(64, 9).cuda().half() @ torch.empty(9, 1000).cuda().half())
        print("outliers", len(layer.state.idx))

        weight = torch.ones(1 << 26, device="cuda", requires_grad=True)
        weight.sum().backward()
        bitsandbytes.optim.PagedAdamW32bit([weight]).step()
    """
    answer, text = fit(tmp_path, source, status=0, env=hub)
    assert answer["phases"] == ["largest_batch", "evaluation", "save"]
    assert "the Hub's kernel got 700\n" in text
    assert list((tmp_path / "hf/hub").glob("kernels--*/snapshots/*/build/*/__init__.py"))
    assert [guess["kind"] for guess in answer["guesses"]] == ["hub_kernel", "outliers"]
    assert "outliers 20\n" in text
    # Two one-byte states for each of LoRA's four matrices, and two of four bytes for `weight`.
    assert (answer["managed"], answer["outside"]) == (2 * 4 * 128 * 1024 + (2 * 4 << 26), 0)
    assert answer["host"] < 100 << 20  # The card has room for that state.


def test_a_long_generation_skips_passes_and_keeps_its_length_and_its_peak(tmp_path):
    source = """
        import torch, transformers
        from opmem._virtual_gpu.request import request
        config = transformers.Qwen2Config(
            num_hidden_layers=2, hidden_size=256, intermediate_size=64, vocab_size=4096,
            num_attention_heads=2, num_key_value_heads=2, eos_token_id=0, use_sliding_window=True,
            sliding_window=50, layer_types=["full_attention", "sliding_attention"],
        )
        model = transformers.Qwen2ForCausalLM(config).cuda()
        passes = []
        model.lm_head.register_forward_hook(lambda *_: passes.append(1))

        def generate(tokens, **options):
            passes.clear()
            torch.cuda.reset_peak_memory_stats()
            output = model.generate(
                torch.ones(4, 3, dtype=torch.long).cuda(), max_new_tokens=tokens, do_sample=True,
                top_k=0, return_dict_in_generate=True, **options,
            )
            cached = output.past_key_values.get_seq_length()
            return len(passes), output.sequences.shape[1], cached, torch.cuda.max_memory_allocated()

        request.seconds = 1e9
        whole = generate(140)
        request.seconds = 0
        short = generate(140)
        assert (whole[:3], short[0], short[1:]) == ((140, 143, 142), 3, whole[1:]), (whole, short)
        assert (generate(19, output_hidden_states=True)[0], generate(9)[0]) == (19, 9)
    """
    answer, _ = fit(tmp_path, source, status=0, seconds=100)
    assert (answer["skipped_tokens"], answer["complete"], answer["guesses"]) == (137, False, [])


def test_the_largest_batch_meets_a_trainer_that_reads_one_of_each_batchs_repeats(tmp_path):
    source = """
        import torch
        data = [[1] * n for n in [1] * 500 + [77]]
        order = [[index] for index in range(len(data)) for _ in range(5)]
        loader = torch.utils.data.DataLoader(data, batch_sampler=order, collate_fn=torch.tensor)
        weight = torch.ones(1, device="cuda", requires_grad=True)
        optimizer = torch.optim.SGD([weight])
        batches = iter(loader)
        ahead = next(batches)
        for count in range(50):
            batch, ahead = ahead, next(batches)
            if count % 5 == 0:
                print("read", batch.shape[1])
            weight.sum().backward()
            if count % 5 == 4:
                optimizer.step()
    """
    _, text = fit(tmp_path, source, status=0, seconds=100)
    assert re.findall(r"read (\d+)", text).count("77") == 1
