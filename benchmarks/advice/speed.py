"""How long advice takes for two steps of a Llama, by its number of layers. Times are the CPU's."""

import math
import sys
import time
from pathlib import Path

import opmem
import torch
from transformers import LlamaConfig, LlamaForCausalLM

sys.path.append(str(Path(__file__).parents[1]))
import ratios


def profiled(layers):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=2000, num_hidden_layers=layers, **sizes))
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    with opmem.profile(explain=True, max_trace_bytes=1 << 30) as results:
        for _ in range(2):
            tokens = torch.randint(2000, (8, 32))
            model(input_ids=tokens, labels=tokens, use_cache=False).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    return results


def seconds(results, budget):
    start = time.process_time()
    assert results.advice(budget=budget)
    return time.process_time() - start


def main():
    ratios.keep_freed_memory()
    runs = {layers: profiled(layers) for layers in (8, 32, 128, 512)}
    blocks = {layers: results.totals().allocations for layers, results in runs.items()}
    print(", ".join(f"{layers} layers: {count:,} blocks" for layers, count in blocks.items()))
    for name, share in (("each fix alone", None), ("a budget of a third", 1 / 3)):
        print(name)
        times = {layers: [] for layers in runs}
        for _ in range(7):
            for layers, results in runs.items():
                times[layers].append(seconds(results, share and share * results.peak().bytes))
        ratios.show("32 layers", [1000 * each for each in times[32]], " ms", at_most=1000)
        # A long trace is read twice, first to pick its steps. So each pair is on one side of that.
        # The larger pair outgrows the processor's caches, so its limit only catches a regression.
        for few, many, caches in ((8, 32, 1), (128, 512, 1.2)):
            small, large = (blocks[each] * math.log(blocks[each]) for each in (few, many))
            growth = [b / a for a, b in zip(times[few], times[many], strict=True)]
            title = f"{many} layers over {few}; n log n is {large / small:.1f}"
            ratios.show(title, growth, at_most=round(caches * large / small, 1))
    ratios.finish()


if __name__ == "__main__":
    main()
