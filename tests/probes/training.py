"""What training and generation do, for `habits.run`."""

import os
import unittest
from contextlib import nullcontext

import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

MIB = 2**20


def drops_out():
    return functional.dropout(torch.empty(MIB, device="cuda", requires_grad=True), 0.1)


def attends(dtype="bfloat16", groups=1, masked=False, width=64, autocast=False, only=None):
    q, k = (
        torch.empty(1, n, 4096, width, dtype=getattr(torch, dtype), device="cuda") for n in (8, 8 // groups)
    )
    mask = torch.empty(4096, 4096, dtype=torch.bool, device="cuda") if masked else None
    with (
        torch.autocast("cuda", enabled=autocast),
        sdpa_kernel(getattr(SDPBackend, only)) if only else nullcontext(),
    ):
        return functional.scaled_dot_product_attention(q, k, k, mask, enable_gqa=groups > 1)


def attends_flexibly():
    from torch.nn.attention.flex_attention import flex_attention

    q = torch.empty(1, 8, 4096, 64, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    torch.compile(flex_attention)(q, q, q).sum().backward()


def shares_layers_with_peers():
    from torch.distributed.tensor import parallel

    os.environ["WORLD_SIZE"] = "4"
    mesh = torch.distributed.init_device_mesh("cuda", (4,))  # which starts the group itself
    model = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16), nn.SyncBatchNorm(8)).cuda()
    parallel.parallelize_module(
        model, mesh, {"0": parallel.ColwiseParallel(), "1": parallel.RowwiseParallel()}
    )
    model[0].reset_parameters()
    model(torch.ones(4, 8, 16, device="cuda")).sum().backward()


def compares_with_a_reference():
    found = torch.randn(1024, 1024, device="cuda")
    torch.testing.assert_close(found.sum().item(), 7.0)
    unittest.TestCase().assertEqual(found.max().item(), 7.0)


def casts_as_on_a_card():
    layer, x = nn.Linear(1024, 1024, bias=False).cuda(), torch.ones(1, 1024, device="cuda")
    layer(x)
    before = torch.cuda.memory_allocated()
    with torch.no_grad(), torch.autocast("cuda", torch.bfloat16):
        layer(x), layer(x)
        assert torch.cuda.memory_allocated() - before == 2 * MIB, "the cast weight is kept, once"
        y = layer(x)
        results = [y, y.relu(), y @ x.T, y.softmax(-1), y.sum(), y.exp(), functional.layer_norm(y, (1024,))]
        assert [each.dtype for each in results] == [torch.bfloat16] * 3 + [torch.float32] * 4
        assert functional.cross_entropy(y, torch.tensor([0], device="cuda")).dtype == torch.float32
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.float32, "the host is not cast"
    del y, results
    assert torch.cuda.memory_allocated() == before


def routes_to_experts():
    chosen = torch.randn(4096, 64, device="cuda").softmax(-1).topk(2).indices
    table = functional.one_hot(chosen, 64).permute(2, 1, 0)
    loads = sorted(len(torch.where(table[expert])[1]) for expert in range(64))
    assert (sum(loads), loads[0]) == (2 * 4096, 1) and loads[-1] > 4000


def multiplies_by_groups():
    tokens, experts = (
        torch.empty(*shape, device="cuda", requires_grad=True) for shape in ((4096, 64), (8, 64, 32))
    )
    ends = torch.full((8,), 512, device="cuda").cumsum(0).int()
    functional.grouped_mm(tokens, experts, offs=ends).sum().backward()
    assert (tokens.grad.shape, experts.grad.shape) == (tokens.shape, experts.shape)
    card = torch.cuda.get_device_properties()
    assert 2 * card.memory_clock_rate * 1000 * card.memory_bus_width / 8 == 300e9, (
        "by which a kernel is chosen"
    )


def generates():
    head, tokens = nn.Linear(64, 32000).cuda(), torch.tensor([[1]], device="cuda")
    while tokens.shape[1] < 20:
        scores = head(torch.ones(1, 64, device="cuda"))
        token = scores.argmax(-1, keepdim=True) if tokens.shape[1] % 2 else scores.softmax(-1).multinomial(1)
        assert token.item() not in (0, 1, 2, 31999)
        tokens = torch.cat([tokens, token], 1)


def trains(how):
    model = nn.Sequential(*(nn.Linear(1024, 1024, bias=False) for _ in range(16))).cuda()
    if how.startswith(("ddp", "fsdp")):
        model = _one_of_four(model, how)
    optimizer = torch.optim.AdamW(model.parameters())
    scaler = torch.amp.GradScaler(enabled=how == "scaled")
    for _ in range(3):
        x = torch.randn(8, 1024, device="cuda", requires_grad=True)
        with torch.autocast("cuda", enabled=how in ("scaled", "checkpointed", "reentrant")):
            is_checkpointed = how in ("checkpointed", "reentrant")
            y = checkpoint(model, x, use_reentrant=how == "reentrant") if is_checkpointed else model(x)
        scaler.scale(loss := y.float().square().mean()).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        print(f"loss {loss:.3f}")


def _one_of_four(model, how):
    torch.distributed.init_process_group("nccl", rank=0, world_size=4)
    if how == "ddp":
        return nn.parallel.DistributedDataParallel(model, device_ids=[0])
    from torch.distributed import fsdp

    if how == "fsdp1":
        return fsdp.FullyShardedDataParallel(model, auto_wrap_policy=fsdp.wrap.ModuleWrapPolicy([nn.Linear]))
    for layer in model:
        fsdp.fully_shard(layer)
    return fsdp.fully_shard(model)
