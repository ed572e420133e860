"""A Llama-shaped model. The defaults are those of an 8B one."""

import json
import sys

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        wide = x.float()
        return self.weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5)).to(x.dtype)


class Layer(nn.Module):
    def __init__(self, width, heads, fused):
        super().__init__()
        self.heads, self.fused = heads, fused
        self.first, self.second = Norm(width), Norm(width)
        self.qkv = nn.Linear(width, width * 3 // 2, bias=False)
        self.out = nn.Linear(width, width, bias=False)
        self.up = nn.Linear(width, width * 7, bias=False)
        self.down = nn.Linear(width * 7 // 2, width, bias=False)

    def attend(self, q, k, v):
        if self.fused and q.dtype != torch.float32:  # for which a card has no fused kernel with groups
            return functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        k, v = k.repeat_interleave(4, 1), v.repeat_interleave(4, 1)
        if self.fused:
            return functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return (q @ k.transpose(2, 3) / q.shape[-1] ** 0.5).softmax(-1) @ v

    def forward(self, x):
        packed = self.qkv(self.first(x)).unflatten(-1, (self.heads * 3 // 2, -1)).transpose(1, 2)
        attended = self.attend(*packed.split([self.heads, self.heads // 4, self.heads // 4], 1))
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        gate, up = self.up(self.second(x)).chunk(2, -1)
        return x + self.down(functional.silu(gate) * up)


def llama(
    tokens=8192,
    layers=32,
    width=4096,
    heads=32,
    vocabulary=128256,
    dtype="bfloat16",
    fused=True,
    task="infer",
    device="cuda",
):
    torch.set_default_dtype(getattr(torch, dtype))
    with torch.device(device):
        embed = nn.Embedding(vocabulary, width)
        blocks = nn.ModuleList(Layer(width, heads, fused) for _ in range(layers))
        head = nn.Linear(width, vocabulary, bias=False)
    ids = torch.randint(vocabulary, (1, tokens), device=device)

    def logits():
        x = embed(ids)
        for block in blocks:
            x = checkpoint(block, x, use_reentrant=False) if task == "checkpoint" else block(x)
        return head(x)

    if task == "infer":
        with torch.inference_mode():
            logits()
        return
    optimiser = torch.optim.AdamW(nn.ModuleList([embed, blocks, head]).parameters(), foreach=True)
    for _ in range(2):
        functional.cross_entropy(logits()[0], ids[0]).backward()
        optimiser.step()
        optimiser.zero_grad()


def peak_on_the_cpu(workload, knobs):
    """On real tensors, as torch's profiler saw it."""
    torch.set_num_threads(1)
    with torch.profiler.profile(profile_memory=True) as profile:
        workload(**knobs, device="cpu")
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    live = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        live += event.nbytes()
        peak = max(peak, live)
    return peak


if __name__ == "__main__":
    for knobs in sys.argv[1:]:
        print(peak_on_the_cpu(llama, json.loads(knobs)))
