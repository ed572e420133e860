import torch

MIB = 2**20


def allocates(size=64):
    kept = torch.empty(size * MIB + 1, dtype=torch.uint8, device="cuda")
    scratch = kept.clone()
    del scratch
    torch.cuda.reset_peak_memory_stats()


def captures(size=64):
    static = torch.ones(MIB, dtype=torch.uint8, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        in_the_pool = static.repeat(size)
    graph.replay()
    assert in_the_pool[-1].item() == 1
