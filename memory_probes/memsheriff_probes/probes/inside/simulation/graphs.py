"""CUDA graphs. A capture allocates from a private pool, and the driver keeps a record of every launch."""

import itertools
import weakref
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from memsheriff_probes.probes.inside.simulation.memory import Memory
from memsheriff_probes.probes.overhead import OVERHEAD


@dataclass
class Launches:
    kernels: int = 0
    pieces: int = 0  # a graph that is split around attention has many


class Graphs:
    def __init__(self, memory: Memory) -> None:
        self.captured = Launches()  # in all graphs so far
        self.is_capturing = False
        self._memory = memory
        self._pools = itertools.count(1)
        self._alive = 0

    def stand_ins(self) -> dict[str, Any]:
        """For these names in `torch.cuda`."""
        graphs = self

        class CUDAGraph:
            def __init__(self, *_: object, **__: object) -> None:
                self._pool: Hashable = None

            def capture_begin(self, pool: Hashable = None, *_: object, **__: object) -> None:
                self._pool = pool or graphs.new_pool()
                self._start = graphs.begin(self._pool)

            def capture_end(self) -> None:
                self.reset = weakref.finalize(self, graphs.drop, self._pool, graphs.end(self._start))

            def pool(self) -> Hashable:
                return self._pool

            def replay(self, *_: object) -> None:
                """It allocates nothing."""

            instantiate = enable_debug_mode = register_generator_state = replay

        @contextmanager
        def graph(cuda_graph: CUDAGraph, pool: Hashable = None, *_: object, **__: object) -> Iterator[None]:
            self._memory.empty_cache()
            cuda_graph.capture_begin(pool)
            yield
            cuda_graph.capture_end()

        return {
            "CUDAGraph": CUDAGraph,
            "graph": graph,
            "graph_pool_handle": lambda: self.new_pool(),
            "is_current_stream_capturing": lambda: self.is_capturing,
        }

    def new_pool(self) -> Hashable:
        return (0, next(self._pools))

    def begin(self, pool: Hashable) -> Launches:
        start = Launches(self.captured.kernels, self.captured.pieces)
        self.captured.pieces += 1
        self.is_capturing, self._memory.segments.pool = True, pool
        self._memory.segments.users[pool] += 1
        return start

    def end(self, start: Launches) -> int:
        """The bytes that the driver takes for this graph."""
        kernels, pieces = self.captured.kernels - start.kernels, self.captured.pieces - start.pieces
        size = OVERHEAD.of_graph(kernels, pieces, is_first=not self._alive)
        self._memory.take_outside(size)
        self.is_capturing, self._memory.segments.pool = False, None
        self._alive += 1
        return size

    def drop(self, pool: Hashable, size: int) -> None:
        self._memory.outside -= size
        self._memory.segments.users[pool] -= 1
        self._alive -= 1

    @contextmanager
    def split(self) -> Iterator[None]:
        """What runs inside lies between two pieces of the graph, and is not captured."""
        pool, self._memory.segments.pool, self.is_capturing = self._memory.segments.pool, None, False
        yield
        self._memory.segments.pool, self.is_capturing = pool, True
        self.captured.pieces += 1
