"""A simulated card for whole programs, which ask much more of it than a probe's function does.

It adds torch's caching allocator, the memory outside it, fused kernels, CUDA graphs, Triton, peers, and the
values of small tensors.
"""
