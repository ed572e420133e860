"""Estimates of the memory that a card spends outside torch's allocator.

`benchmarks/engine_accuracy.py` fits these to real starts of vLLM 0.19.0 on H100 cards, and to nothing else.
"""

from dataclasses import dataclass

from memsheriff_probes.probes.cards import Card

FITTED_ON = "H100"
_MIB = 2**20


@dataclass(frozen=True)
class Overhead:
    """All in MiB."""

    context: float = 522
    communicators: float = 1000  # once a process has peers
    first_run_alone: float = 258  # kernels and library handles, loaded as they are first used
    first_run_with_peers: float = 72  # most of it came with the communicators
    all_reduce: float = 1970  # what tensor parallelism adds to that
    all_reduce_per_card: float = 42
    graph_kernel: float = 0.0113  # the driver's record of one launch in a CUDA graph
    graph_piece: float = 0.034
    first_graph: float = 101

    def at_start(self, cards: int) -> int:
        return round((self.context + self.communicators * (cards > 1)) * _MIB)

    def at_first_run(self, cards: int, tensor_parallel: int) -> int:
        size = self.first_run_with_peers if cards > 1 else self.first_run_alone
        if tensor_parallel > 1:
            size += self.all_reduce + self.all_reduce_per_card * tensor_parallel
        return round(size * _MIB)

    def of_graph(self, kernels: int, pieces: int, is_first: bool) -> int:
        return round(
            (self.graph_kernel * kernels + self.graph_piece * pieces + self.first_graph * is_first) * _MIB
        )


OVERHEAD = Overhead()


def linked(card: Card, cards: int) -> int:
    """How many of them count for the overhead.

    What peers cost on an H100 is buffers for NVLink. Over PCIe, real logs show a tenth of that for everything
    (vLLM's #14447), and the H100's figure would fill all the room that an L4 has beside its KV cache.
    """
    return cards if card.is_linked else 1


def blas_workspace(card: Card) -> int:
    """torch's defaults for cuBLAS and cuBLASLt. It allocates them at the first matrix product."""
    return (32 * _MIB if card.major >= 9 else 8 * _MIB + 128 * 1024) + _MIB
