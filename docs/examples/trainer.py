"""Fine-tunes a Llama with Hugging Face's Trainer. It knows nothing of opmem."""

import argparse
import tempfile

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--batch", type=int, default=1)
parser.add_argument("--accumulate", type=int, default=1)
parser.add_argument("--layers", type=int, default=32)
parser.add_argument("--lora", action="store_true")
parser.add_argument("--checkpointing", action="store_true")
given = parser.parse_args()

llama_3_8b = LlamaConfig(
    vocab_size=128256,
    intermediate_size=14336,
    num_key_value_heads=8,
    num_hidden_layers=given.layers,
    use_cache=False,
)
model = AutoModelForCausalLM.from_config(llama_3_8b, dtype=torch.bfloat16)
if given.lora:
    import peft

    model = peft.get_peft_model(model, peft.LoraConfig(r=16, task_type="CAUSAL_LM"))
texts = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(128256, (1000, 2048))]
options = TrainingArguments(
    tempfile.gettempdir(),
    per_device_train_batch_size=given.batch,
    gradient_accumulation_steps=given.accumulate,
    gradient_checkpointing=given.checkpointing,
    bf16=True,
    disable_tqdm=True,
)
trainer = Trainer(model, options, train_dataset=texts)
trainer.train()
trainer.save_model()
