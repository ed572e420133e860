"""The sandbox's card: as much of torch as the sample's jobs use. It only counts bytes."""

import math
import os

from miniserve.catalogue import CARDS, GIB

int32, bfloat16, uint8 = 4, 2, 1


class OutOfMemoryError(RuntimeError):
    pass


class Tensor:
    in_use = 0

    def __init__(self, shape: tuple[int, ...], size: int) -> None:
        self.shape, self._size = shape, size
        Tensor.in_use += size

    def __del__(self) -> None:
        Tensor.in_use -= self._size


def empty(*shape: int, dtype: int, device: str) -> Tensor:
    size, card = math.prod(shape) * dtype, CARDS[os.environ["CARD"]]
    if size > card - Tensor.in_use:
        raise OutOfMemoryError(
            f"CUDA out of memory. Tried to allocate {size / GIB:.2f} GiB. GPU 0 has a total capacity of "
            f"{card / GIB:.2f} GiB of which {(card - Tensor.in_use) / GIB:.2f} GiB is free."
        )
    return Tensor(shape, size)
