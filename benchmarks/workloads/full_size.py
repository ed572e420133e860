"""Hugging Face models for `benchmarks/simulate.py`. As a script, it gives the peaks of real CPU tensors."""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM

EIGHT_B = {"hidden_size": 4096, "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
QWEN3_8B = EIGHT_B | {"num_hidden_layers": 36, "intermediate_size": 12288, "vocab_size": 151936}
LLAMA_8B = EIGHT_B | {"num_hidden_layers": 32, "intermediate_size": 14336, "vocab_size": 128256}


def build(family, sizes, device="cuda", **options):
    with torch.device(device):
        return AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **sizes), **options)


def train(model, ids, steps):
    optimizer = torch.optim.AdamW(model.train().parameters(), foreach=True)
    for _ in range(steps):
        model(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def qwen3_generation():
    model = build("qwen3", QWEN3_8B, dtype=torch.bfloat16).eval()
    loaded = torch.cuda.memory_allocated()
    model.generate(torch.arange(9, device="cuda")[None], max_new_tokens=2)
    return {"loaded_bytes": loaded}


def llama_training(tokens=2048):
    train(build("llama", LLAMA_8B, dtype=torch.bfloat16), torch.arange(tokens, device="cuda")[None], 1)


def small(family, task, attention, device="cuda"):
    """Without dropout and grouped queries, for which a card takes other kernels than the CPU."""
    sizes = {"num_hidden_layers": 2, "hidden_size": 256, "intermediate_size": 512, "vocab_size": 4000}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 4, "pad_token_id": 0}
    sizes |= dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    model = build(family, sizes, device, attn_implementation=attention)
    ids = torch.arange(3, 1027, device=device).view(2, 512)
    if task == "generate":
        model.eval().generate(ids, max_new_tokens=4, min_new_tokens=4)
        return
    if task == "checkpoint":
        model.gradient_checkpointing_enable()
    train(model, ids, 2)


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[2] / "tests" / "probes"))
    from transformer import peak_on_the_cpu

    for knobs in sys.argv[1:]:
        print(peak_on_the_cpu(small, json.loads(knobs)))
