"""How torch's caching allocator cuts a card's memory into segments and blocks.

The sizes are those of `c10/cuda/CUDACachingAllocator.cpp`. Streams and expandable segments are left out.
"""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

_MIB = 2**20
_SMALLEST_BLOCK = 512
_LARGEST_SMALL_BLOCK = _MIB
_SMALL_SEGMENT = 2 * _MIB
_SHARED_SEGMENT = 20 * _MIB  # for large blocks below the next size
_OWN_SEGMENT_FROM = 10 * _MIB


@dataclass(eq=False, slots=True)
class Block:
    address: int
    size: int
    pool: Hashable
    is_small: bool
    is_free: bool = False
    before: "Block | None" = None  # its neighbours in the segment
    after: "Block | None" = None


class CachingAllocator:
    def __init__(self) -> None:
        self.allocated = self.reserved = 0
        self.pool: Hashable = None  # which serves requests; None is the default one
        self.users: Counter[Hashable] = Counter()  # a private pool keeps its segments while it has any
        self.max_split: int | None = None  # `max_split_size_mb`, in bytes
        self._free: defaultdict[tuple[Hashable, bool], list[tuple[int, int, Block]]] = defaultdict(list)
        self._next_address = 0

    def allocate(self, requested: int, limit: int) -> Block | None:
        """None if it would take `reserved` over the limit."""
        size = _round_up(requested, _SMALLEST_BLOCK)
        is_small = size <= _LARGEST_SMALL_BLOCK
        block = self._best_fit(size, is_small) or self._new_segment(size, is_small, limit)
        if block is None:
            return None
        rest = block.size - size
        if (
            rest >= _SMALLEST_BLOCK
            if is_small
            else rest > _LARGEST_SMALL_BLOCK and not self._is_oversize(size)
        ):
            tail = Block(block.address + size, rest, block.pool, is_small, before=block, after=block.after)
            if block.after:
                block.after.before = tail
            block.size, block.after = size, tail
            self._keep(tail)
        self.allocated += block.size
        return block

    def free(self, block: Block) -> None:
        self.allocated -= block.size
        if (before := block.before) and before.is_free:
            self._take(before)
            block.address, block.size, block.before = before.address, before.size + block.size, before.before
        if (after := block.after) and after.is_free:
            self._take(after)
            block.size, block.after = block.size + after.size, after.after
        if block.before:
            block.before.after = block
        if block.after:
            block.after.before = block
        self._keep(block)

    def empty_cache(self) -> None:
        """Gives back the segments that are wholly free."""
        for (pool, _), blocks in self._free.items():
            if not self.users[pool]:
                for *_, block in [entry for entry in blocks if not (entry[2].before or entry[2].after)]:
                    self._take(block)
                    self.reserved -= block.size

    def _best_fit(self, size: int, is_small: bool) -> Block | None:
        blocks = self._free[self.pool, is_small]
        index = bisect_left(blocks, (size,))
        if index == len(blocks):
            return None
        block = blocks[index][2]
        if self._is_oversize(block.size) and not (
            self._is_oversize(size) and block.size < size + _SHARED_SEGMENT
        ):
            return None
        self._take(block)
        return block

    def _new_segment(self, size: int, is_small: bool, limit: int) -> Block | None:
        if is_small:
            size = _SMALL_SEGMENT
        else:
            size = _SHARED_SEGMENT if size < _OWN_SEGMENT_FROM else _round_up(size, _SMALL_SEGMENT)
        if self.reserved + size > limit and self.pool is None:  # nothing can be given back during a capture
            self.empty_cache()
        if self.reserved + size > limit:
            return None
        self.reserved += size
        self._next_address += size
        return Block(self._next_address - size, size, self.pool, is_small)

    def _is_oversize(self, size: int) -> bool:
        return self.max_split is not None and size >= self.max_split

    def _keep(self, block: Block) -> None:
        block.is_free = True
        insort(self._free[block.pool, block.is_small], (block.size, block.address, block))

    def _take(self, block: Block) -> None:
        blocks = self._free[block.pool, block.is_small]
        del blocks[bisect_left(blocks, (block.size, block.address))]
        block.is_free = False


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
