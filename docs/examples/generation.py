"""Generates from a Llama-3-8B's shape."""

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

config = LlamaConfig(vocab_size=128256, intermediate_size=14336, num_key_value_heads=8)
model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).cuda()
prompts = torch.randint(128256, (8, 2000)).cuda()
print(model.generate(prompts, max_new_tokens=8, do_sample=True).shape)
