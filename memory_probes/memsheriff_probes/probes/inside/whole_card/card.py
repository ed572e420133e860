"""Puts the whole card together, and runs each of torch's operations on it."""

import importlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial, wraps
from typing import Any

import torch

from memsheriff_probes.probes.cards import Card
from memsheriff_probes.probes.inside.modes import simulate
from memsheriff_probes.probes.inside.pretend_cuda import MANY_CARDS, Idle, always, answer_as, pretend
from memsheriff_probes.probes.inside.whole_card.graphs import Graphs
from memsheriff_probes.probes.inside.whole_card.launches import pretend_triton, shared_memory
from memsheriff_probes.probes.inside.whole_card.memory import Memory
from memsheriff_probes.probes.inside.whole_card.peers import pretend_peers
from memsheriff_probes.probes.inside.whole_card.values import Values
from memsheriff_probes.probes.overhead import blas_workspace
from memsheriff_probes.probes.places import Project

_PRODUCTS = frozenset(("mm", "addmm", "bmm", "baddbmm", "_scaled_mm", "_int_mm"))
_NOT_FUSED = _PRODUCTS | {"convolution", "sort", "topk", "cumsum"}  # inductor calls a library for these


class WholeCard:
    def __init__(self, card: Card, project: Project) -> None:
        """From now on, for the rest of the process, `cuda` is this card."""
        # Their import asserts that no two names in `torch.cuda` are one function, so it has to come first.
        for module in ("torch._dynamo", "torch._inductor"):
            importlib.import_module(module)
        self.card = card
        self.memory = Memory(card.memory, project)
        self.graphs = Graphs(self.memory)
        self.values = Values(self.memory)
        self._blas_workspace: torch.Tensor | None = None
        self._settings = ""
        pretend(card, self.memory)
        self._answer_more()
        pretend_triton(card, self.launch)
        pretend_peers(self.launch)
        simulate(self.memory, self._run, has_values=True)

    def launch(self) -> None:
        """A kernel that is not fused with others."""
        kernels = 1 + self.memory.run_fused()
        if self.graphs.is_capturing:
            self.graphs.captured.kernels += kernels

    def compiled(self) -> AbstractContextManager[None]:
        """Inside, operations between two library calls are one kernel, as `torch.compile` makes them."""
        return nullcontext() if self.memory.is_fusing else self._fusing(True)

    def not_compiled(self) -> AbstractContextManager[None]:
        return self._fusing(False) if self.memory.is_fusing else nullcontext()

    def uncounted(
        self, shape: Sequence[int], dtype: torch.dtype, stride: Sequence[int] | None = None
    ) -> torch.Tensor:
        """A tensor on the card whose memory is someone else's."""
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            tensor = torch.empty(shape, dtype=dtype, device="meta")
            tensor = (
                tensor if stride is None else torch.empty_strided(shape, stride, dtype=dtype, device="meta")
            )
            self.memory.see(tensor.untyped_storage(), is_counted=False)
        return tensor

    @contextmanager
    def _fusing(self, is_fusing: bool) -> Iterator[None]:
        self.end_fused_kernel()
        outer, self.memory.is_fusing = self.memory.is_fusing, is_fusing
        try:
            yield
        finally:
            self.memory.is_fusing = outer
        self.end_fused_kernel()

    def end_fused_kernel(self) -> None:
        if self.memory.run_fused() and self.graphs.is_capturing:
            self.graphs.captured.kernels += 1

    def _run(self, operation: Any, args: Any, kwargs: dict[str, Any], inputs: Sequence[torch.Tensor]) -> Any:
        if name := _kernel_name(operation):
            if name in _PRODUCTS and self._blas_workspace is None:
                self._blas_workspace = torch.empty(
                    blas_workspace(self.card), dtype=torch.uint8, device="meta"
                )
                self.memory.see(self._blas_workspace.untyped_storage())
            if self.memory.is_fusing and name not in _NOT_FUSED:
                self.memory.fuse(tensor.untyped_storage() for tensor in inputs)
            else:
                self.launch()
        result = self.values.run(operation, args, kwargs, inputs)
        if self.memory.is_fusing and name in _NOT_FUSED:  # its result is written whoever reads it
            for tensor in result if isinstance(result, tuple) else (result,):
                self.memory.see(tensor.untyped_storage())
            self.memory.run_fused()
        return result

    def _compile(self, function: Any = None, **_: object) -> Any:
        if function is None:
            return partial(self._compile)
        if isinstance(function, torch.nn.Module):
            function.forward = self._compile(function.forward)
            return function

        @wraps(function)
        def compiled(*args: Any, **kwargs: Any) -> Any:
            with self.compiled():
                return function(*args, **kwargs)

        return compiled

    def _configure(self, settings: str) -> None:
        self._settings, split = settings, re.findall(r"max_split_size_mb:(\d+)", settings)
        self.memory.segments.max_split = int(split[-1]) * 2**20 if split else None

    def _answer_more(self) -> None:
        properties = vars(torch.cuda.get_device_properties())
        properties.update(shared_memory_per_block_optin=shared_memory(self.card), uuid="simulated")
        answer_as(
            {
                **self.graphs.stand_ins(),
                **dict.fromkeys(("_lazy_init", "empty_host_cache", "set_sync_debug_mode"), always(None)),
                **dict.fromkeys(("device_count", "_device_count_nvml"), always(MANY_CARDS)),
                **dict.fromkeys(("current_blas_handle", "get_sync_debug_mode"), always(0)),
                "_is_compiled": always(True),
                "ExternalStream": Idle,
                "get_allocator_backend": always("native"),
                "_set_allocator_settings": self._configure,
            }
        )
        internals: dict[str, Callable[..., Any]] = {
            "_accelerator_setAllocatorSettings": self._configure,
            "_accelerator_getAllocatorSettings": lambda: self._settings,
            "_cuda_getDeviceCount": always(MANY_CARDS),
            **dict.fromkeys(
                ("_cuda_clearCublasWorkspaces", "_host_emptyCache", "_cuda_setStream"), always(None)
            ),
        }
        vars(torch._C).update(internals)
        torch.Stream = torch.Event = Idle
        torch.Tensor.is_pinned = always(True)
        torch.compile = self._compile
        torch.version.cuda = torch.version.cuda or "13.0"
        # A mask that is not known selects everything, which is the most that it can cost.
        importlib.import_module("torch.fx.experimental._config").meta_nonzero_assume_all_nonzero = True  # type: ignore[attr-defined]


@cache
def _kernel_name(operation: Any) -> str | None:
    """None for an operation that launches nothing."""
    name: str = operation.overloadpacket.__name__
    return None if operation.is_view or "empty" in name or name == "_unsafe_view" else name
