"""How torch's caching allocator cuts a card's memory into segments and blocks.

The sizes are those of `c10/cuda/CUDACachingAllocator.cpp`. Streams are left out.
"""

import re
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

_MIB = 2**20
_SMALLEST_BLOCK = 512
_LARGEST_SMALL_BLOCK = _MIB
_SMALL_SEGMENT = 2 * _MIB
_SHARED_SEGMENT = 20 * _MIB  # for large blocks below the next size
_OWN_SEGMENT_FROM = 10 * _MIB
_EXPANDABLE_RANGE = 2**50  # of addresses, into which pages are mapped as they are needed


@dataclass(eq=False, slots=True)
class Block:
    address: int
    size: int
    pool: Hashable
    is_small: bool
    is_expandable: bool = False
    is_free: bool = False
    before: "Block | None" = None  # its neighbours in the segment
    after: "Block | None" = None

    @property
    def is_whole_segment(self) -> bool:
        return not (self.before or self.after or self.is_expandable)

    @property
    def page_size(self) -> int:
        return _SMALL_SEGMENT if self.is_small else _SHARED_SEGMENT

    @property
    def pages(self) -> range:
        """Their addresses, in an expandable segment."""
        return range(self.address - self.address % self.page_size, self.address + self.size, self.page_size)


@dataclass(slots=True)
class _Page:
    size: int
    pool: Hashable
    blocks: int = 0  # that lie on it, and are in use


class CachingAllocator:
    def __init__(self) -> None:
        self.allocated = self.reserved = 0
        self.occupied = 0  # of `reserved`, the segments and pages that cannot be given back
        self.on_change: Callable[[int, int], None] | None = None  # gets an address, and the bytes it gains
        self.is_expandable = False
        self.pool: Hashable = None  # which serves requests; None is the default one
        self.users: Counter[Hashable] = Counter()  # a private pool keeps its segments while it has any
        self.max_split: int | None = None  # `max_split_size_mb`, in bytes
        self._free: defaultdict[tuple[Hashable, bool], list[tuple[int, int, Block]]] = defaultdict(list)
        self._pages: dict[int, _Page] = {}
        self._next_address = _SHARED_SEGMENT

    def configure(self, settings: str) -> list[str]:
        """Takes the text of `PYTORCH_CUDA_ALLOC_CONF`, and returns its options that are not followed."""
        options = dict(re.findall(r"(\w+)\s*:\s*(\[[^]]*]|\w+)", settings))
        split = options.pop("max_split_size_mb", "")
        self.max_split = int(split) * _MIB if split.isdecimal() else None
        self.is_expandable = options.pop("expandable_segments", str(self.is_expandable)) == "True"
        return [name for name, value in options.items() if "pinned" not in name and value != "native"]

    def allocate(self, requested: int, limit: int) -> Block | None:
        """None if it would take `reserved` over the limit."""
        size = _round_up(requested, _SMALLEST_BLOCK)
        is_small = size <= _LARGEST_SMALL_BLOCK
        block = self._best_fit(size, is_small) or self._new_segment(size, is_small, limit)
        if block is None:
            return None
        if block.is_whole_segment:
            self.occupied += block.size
        rest = block.size - size
        if (
            rest >= _SMALLEST_BLOCK
            if is_small or block.is_expandable
            else rest > _LARGEST_SMALL_BLOCK and not self._is_oversize(size)
        ):
            tail = Block(block.address + size, rest, block.pool, is_small, block.is_expandable)
            tail.before, tail.after = block, block.after
            if block.after:
                block.after.before = tail
            block.size, block.after = size, tail
            self._keep(tail)
        if block.is_expandable and not self._map(block, limit):
            self._merge(block)
            return None
        self.allocated += block.size
        return block

    def free(self, block: Block) -> None:
        self.allocated -= block.size
        if block.is_expandable:
            for page in map(self._pages.__getitem__, block.pages):
                page.blocks -= 1
                self.occupied -= 0 if page.blocks else page.size
        self._merge(block)
        if block.is_whole_segment:
            self.occupied -= block.size

    def _merge(self, block: Block) -> None:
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
        """Gives back the segments and pages that are wholly free."""
        for (pool, _), blocks in self._free.items():
            if not self.users[pool]:
                for *_, block in [entry for entry in blocks if entry[2].is_whole_segment]:
                    self._take(block)
                    self._reserve(block.address, -block.size)
        for address, page in list(self._pages.items()):
            if not (page.blocks or self.users[page.pool]):
                self._reserve(address, -self._pages.pop(address).size)

    def _map(self, block: Block, limit: int) -> bool:
        def fits() -> bool:
            missing = sum(address not in self._pages for address in block.pages)
            return self.reserved + missing * block.page_size <= limit

        if block.size > limit:
            return False
        if not fits() and self.pool is None:
            self.empty_cache()
        if not fits():
            return False
        for address in block.pages:
            if address not in self._pages:
                self._pages[address] = _Page(block.page_size, block.pool)
                self._reserve(address, block.page_size)
            page = self._pages[address]
            self.occupied += 0 if page.blocks else page.size
            page.blocks += 1
        return True

    def _reserve(self, address: int, size: int) -> None:
        self.reserved += size
        if self.on_change:
            self.on_change(address, size)

    def _best_fit(self, size: int, is_small: bool) -> Block | None:
        blocks = self._free[self.pool, is_small]
        index = bisect_left(blocks, (size,))
        if index == len(blocks):
            return None
        block = blocks[index][2]
        is_near = self._is_oversize(size) and block.size < size + _SHARED_SEGMENT
        if self._is_oversize(block.size) and not (is_near or block.is_expandable):
            return None
        self._take(block)
        return block

    def _new_segment(self, size: int, is_small: bool, limit: int) -> Block | None:
        if self.is_expandable:
            start = _round_up(self._next_address, _SHARED_SEGMENT)
            self._next_address = start + _EXPANDABLE_RANGE
            return Block(start, _EXPANDABLE_RANGE, self.pool, is_small, True) if size <= limit else None
        if is_small:
            size = _SMALL_SEGMENT
        else:
            size = _SHARED_SEGMENT if size < _OWN_SEGMENT_FROM else _round_up(size, _SMALL_SEGMENT)
        if self.reserved + size > limit and self.pool is None:  # nothing can be given back during a capture
            self.empty_cache()
        if self.reserved + size > limit:
            return None
        self._reserve(self._next_address, size)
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
