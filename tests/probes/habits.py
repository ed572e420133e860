"""Things that GPU code does, one to a function, so that one child can run them all."""

import functools
import os
import shutil
import signal
import subprocess
import sys
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import torch
import training
from torch import nn
from transformer import llama  # noqa: F401

MIB = 2**20


def mib(count=1):
    return torch.empty(count * MIB, dtype=torch.uint8, device="cuda")


def run(habit, **knobs):
    return (globals().get(habit) or getattr(training, habit))(**knobs)


def views_and_in_place():
    x = mib(4)
    return [x.view(2, -1).t(), x[5:], x.add_(1), torch.add(x, x, out=x), x.to("cuda"), x.cuda(), x.detach()]


def minds_its_streams():
    x = mib(4)
    x.record_stream(torch.cuda.current_stream())
    return [x, torch.cuda.memory_summary()]


def says(words):
    raise RuntimeError(words)


def frees():
    for _ in range(3):
        mib(4)


def resizes():
    x = mib(1).resize_(3 * MIB)
    x.untyped_storage().resize_(0)
    return x, mib(4)


def every_way_to_the_card():
    host = torch.zeros(MIB // 4, pin_memory=True).pin_memory()
    with torch.device("cuda"):
        by_default = torch.zeros(MIB // 4)
    return [
        by_default,
        host.cuda(non_blocking=True),
        host.to("cuda:0", torch.int32),
        host.to(0),
        host.to(device=torch.device("cuda")),
        host.to(by_default),
        torch.tensor([0.0] * (MIB // 4), device="cuda"),
        torch.as_tensor(host, device=by_default.device),
    ]


def default_device():
    torch.set_default_device("cuda")
    return torch.ones(MIB), torch.ones(MIB, device="cpu")


def built_on_meta():
    with torch.device("meta"):
        model = nn.Linear(1024, 1024, bias=False).half()
    assert model.weight.is_meta
    assert model.to_empty(device="cuda").weight.is_cuda


def tied_weights():
    model = nn.Sequential(nn.Embedding(1024, 256), nn.Linear(256, 1024, bias=False))
    model[1].weight = model[0].weight
    return model.cuda()


def attention():
    q = torch.empty(1, 8, 32768, 128, dtype=torch.float16, device="cuda")
    return nn.functional.scaled_dot_product_attention(q, q, q, is_causal=True)


def attention_inside_torch():
    layer = nn.MultiheadAttention(64, 8, device="cuda")
    x = torch.randn(32768, 1, 64, device="cuda", generator=torch.Generator("cuda").manual_seed(1))
    return layer(x, x, x, need_weights=False)


def trains_a_convolution():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.SiLU()).cuda()
    optimiser = torch.optim.Adam(model.parameters())
    model(torch.ones(8, 3, 66, 66, device=torch.accelerator.current_accelerator())).sum().backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimiser.step()


def replaces_data():
    weight = nn.Parameter(torch.ones(MIB // 4))
    weight.data = weight.data.cuda()
    assert weight.is_cuda and weight.requires_grad


def asks_too_much():
    return torch.cuda.get_device_properties(0).pci_bus_id


def in_a_thread():
    thread = threading.Thread(target=mib, args=(2,))
    thread.start()
    thread.join()


@functools.cache
def cached():
    return mib(2)


def asks_the_card():
    assert torch.cuda.is_available() and torch.cuda.get_device_capability() == (8, 9)
    assert torch.cuda.get_device_name(0) == "NVIDIA L4"
    torch.manual_seed(1)
    with torch.cuda.device(0), torch.cuda.stream(torch.cuda.Stream()):
        x = mib(3)
    torch.cuda.current_stream().synchronize()
    free, total = torch.cuda.mem_get_info()
    assert total - free > torch.cuda.memory_reserved() == 20 * MIB
    assert torch.cuda.memory_allocated() == torch.cuda.max_memory_allocated() == x.numel()
    assert total == torch.cuda.get_device_properties(x.device).total_memory


def backs_off():
    size = 64 * 1024
    while True:
        try:
            return mib(size)
        except torch.cuda.OutOfMemoryError:
            size //= 2


def too_much():
    first, second = mib(20 * 1024), mib(10 * 1024)
    return first, second, mib(1024)


def capture_model():
    too_much()


def short_of_kv_cache():
    raise ValueError(
        "To serve at least one request with the model's max seq len (32768), (5.00 GiB KV cache is needed, "
        "which is larger than the available KV cache memory (1.00 GiB)."
    )


def custom_kernel():
    library = torch.library.Library("habits", "DEF")
    library.define("kernel(Tensor x) -> Tensor")
    return torch.ops.habits.kernel(mib())


def second_card():
    return torch.ones(1, device="cuda:1")


def lacks_a_library():
    import a_kernel_library  # noqa: F401


def segfaults():
    os.kill(os.getpid(), signal.SIGSEGV)


def exits():
    os._exit(3)


def mismatches():
    return torch.ones(2, 3, device="cuda") @ torch.ones(2, 3, device="cuda")


def fills(size):
    return mib(size)


def pins_a_segment(settings=""):
    """The small tensor comes to lie in the large one's segment, which can then not be given back."""
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = settings
    mib(12 * 1024)
    return mib(2), mib(13 * 1024)


def captures_a_graph():
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        kept = mib(3)
    graph.replay()
    return kept


def swallows_a_missing_class():
    with suppress(Exception):
        torch.cuda.MemPool()


def swallows_a_missing_function():
    with suppress(Exception):
        torch.cuda.memory_snapshot()


def offloads():
    layer = nn.Linear(1024, 1024, bias=False).cuda()
    layer(torch.ones(1, 1024, device="cuda")).sum().backward()
    graph = layer.weight.sum().grad_fn
    layer.cpu()
    return graph, mib(16)


def skips_every_batch():
    for _ in range(3):
        with suppress(Exception):
            batch = mib()
            batch.repeat(2**16)
    return mib(3)


def falls_back_in_every_step():
    for _ in range(4):
        for count in (2**16, 2**15, 2):
            with suppress(Exception):
                mib(count)


def exports_to_another_library():
    with suppress(Exception):
        torch.utils.dlpack.to_dlpack(mib())


def counts_classes():
    return nn.functional.one_hot(mib(2).long())


def repeats_by_unknown_counts():
    return torch.repeat_interleave(mib(2).long())


def starts_a_program():
    mib()
    subprocess.run([sys.executable, "-c", ""], check=False)


def exceeds_its_budget():
    mib().sum().item()
    unittest.TestCase().assertLess(torch.cuda.max_memory_allocated(), MIB)


def harms_a_checkpoint(file, how):
    if how == "open":
        Path(file).open("wb").close()
    else:
        os.remove(file) if how == "remove" else shutil.rmtree(Path(file).parent)  # noqa: PTH107


def mixes_devices():
    return torch.ones(4, device="cuda") + torch.ones(4)


def uses_tensor_types():
    small = torch.cuda.ByteTensor(1024, 1024)
    torch.set_default_tensor_type("torch.cuda.HalfTensor")
    assert isinstance(torch.ones(1024, 1024), torch.cuda.HalfTensor)
    return small


def builds_an_extension():
    from torch.utils.cpp_extension import load

    load("fast", ["fast.cpp", "fast.cu"]).scale(torch.empty(2**18, device="cuda"))


def stays_on_the_host():
    torch.ones(MIB)


def swallows_a_gap():
    kept = mib()
    with suppress(Exception):
        second_card()
    return kept


def swallows_a_refusal():
    kept = mib()
    with suppress(RuntimeError):
        too_much()
    return kept


def is_refused_in_a_thread():
    thread = threading.Thread(target=too_much)
    thread.start()
    thread.join()
    return mib()


def is_refused_in_a_pool():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(too_much)
        pool.submit(mib)


def is_refused_under_pytest():
    import pytest

    pytest.main(
        [
            str(Path(__file__).with_name("suite.py")),
            "--noconftest",
            "--disable-plugin-autoload",
            "-c",
            os.devnull,
            "-p",
            "no:cacheprovider",
        ]
    )
    return mib()


def uses_the_card_in_a_fork():
    if not os.fork():
        os._exit(mib().numel() * 0)
    os.wait()
    return mib()


def keeps_small_values():
    ids = torch.tensor([[5, 0, 7]], device="cuda")
    mask = ids != 0
    assert ids[mask].tolist() == [5, 7] and mask.cumsum(1).cpu().numpy().tolist() == [[1, 1, 2]]
    assert f"{ids.float().mean():.1f}" == "4.0" and ids.new_tensor([2]).item() == 2
    assert torch.tensor([ids.max(), ids.min()]).tolist() == [7, 0]


def keeps_small_values_in_inference():
    with torch.inference_mode():
        keeps_small_values()


def unknown(count=MIB // 4):
    return torch.randn(count, device="cuda")


def selects_by_a_mask():
    x = unknown()
    assert (
        x[x > 5].numel() == int((x > 5).sum()) == x.masked_select(x < 0).numel() == len(x.unique()) == len(x)
    )


def checks_its_numbers():
    x = unknown()
    assert (
        x.isfinite().all()
        and x.sum().isfinite()
        and not (x.isnan().any() or x.isinf().any() or (x < 0).any())
    )
    torch.testing.assert_close(x, x + 1)


def trusts_a_made_up_value():
    assert unknown().mean().item() == 17


def calls_absent_kernels():
    import fast_ops_cuda
    import triton
    import triton.language as tl
    from flash_attn import flash_attn_func

    @triton.autotune([triton.Config({"BLOCK": 8})], key=[])
    @triton.jit
    def kernel(pointer, BLOCK: tl.constexpr):
        tl.store(pointer, 1)

    torch.library.register_fake("fast_ops_cuda::twice")(lambda x: x.repeat(2))
    x = mib().to(triton.runtime.driver.active.get_active_torch_device())
    kernel[(triton.cdiv(MIB, 8),)](x)
    fast_ops_cuda.scale(x)
    q = x.view(torch.float16).view(1, -1, 2, 2)
    return torch.ops.fast_ops_cuda.twice(x), flash_attn_func(q, q, q, causal=True)


def uses_an_absent_kernels_result():
    import fast_ops_cuda

    return fast_ops_cuda.scale(mib()).sum()


def custom_operation_with_a_workspace():
    @torch.library.custom_op("habits::twice", mutates_args=(), device_types="cuda")
    def twice(x: torch.Tensor) -> torch.Tensor:
        workspace = torch.empty(3 * MIB, dtype=torch.uint8, device=x.device)
        return workspace[:MIB].clone()

    return twice(mib())


def builds_on_the_host():
    def taken():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    before = taken() if sys.platform == "linux" else 0
    model = nn.Sequential(*(nn.Linear(4096, 4096, bias=False) for _ in range(32))).bfloat16()
    for layer in model:
        layer.weight.new_empty(0)
    assert not before or taken() - before < 200 * MIB
    torch.manual_seed(1)
    first = torch.randn(MIB).mul_(2).half()
    torch.manual_seed(1)
    assert first.equal((torch.randn(MIB) * 2).half()) and 1.9 < first.float().std() < 2.1
    return model.cuda()


def saves(file):
    torch.save(mib(), file)
    torch.save(mib(), f"{file}.part")
    Path(f"{file}.part").replace(file)
    assert Path(file).stat().st_size
