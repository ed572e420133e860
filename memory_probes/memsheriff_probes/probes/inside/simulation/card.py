"""Puts the card together, and runs each of torch's operations on it."""

import importlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial, wraps
from typing import Any

import torch

from memsheriff_probes.probes.cards import Card
from memsheriff_probes.probes.inside.pretend_cuda import MANY_CARDS, always, answer_as, pretend
from memsheriff_probes.probes.inside.simulation.autocast import (
    let_autocast_see_this_thread,
    register_autocast,
)
from memsheriff_probes.probes.inside.simulation.devices import (
    Devices,
    Slot,
    pretend_storages,
    pretend_wrappers,
)
from memsheriff_probes.probes.inside.simulation.fused import register_fused
from memsheriff_probes.probes.inside.simulation.graphs import Graphs
from memsheriff_probes.probes.inside.simulation.launches import pretend_triton
from memsheriff_probes.probes.inside.simulation.memory import Memory
from memsheriff_probes.probes.inside.simulation.operations import Operations
from memsheriff_probes.probes.inside.simulation.peers import all_reduce_from_cpp, pretend_peers
from memsheriff_probes.probes.inside.simulation.values import Limits, Values
from memsheriff_probes.probes.overhead import blas_workspace
from memsheriff_probes.probes.places import Project

_PRODUCTS = frozenset(("mm", "addmm", "bmm", "baddbmm", "_scaled_mm", "_int_mm"))
_NOT_FUSED = _PRODUCTS | {"convolution", "sort", "topk", "cumsum"}  # inductor calls a library for these
_FOR_AN_ENGINE = Limits(indices=1 << 20, integers=1 << 20, others=256)  # scales, and not activations
_SETTINGS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_APPROXIMATED = {"convolution": "cuDNN's workspaces for convolutions are not counted."}


class SimulatedCard:
    def __init__(self, card: Card, project: Project, limits: Limits = _FOR_AN_ENGINE) -> None:
        """From now on, for the rest of the process, `cuda` is this card."""
        # Their import asserts that no two names in `torch.cuda` are one function, so it has to come first.
        for module in ("torch._dynamo", "torch._inductor"):
            importlib.import_module(module)
        self.card, self.slot = card, Slot(count=MANY_CARDS)
        self.memory = Memory(card.memory, project)
        self.graphs = Graphs(self.memory)
        self.values = Values(self.memory, limits)
        self.approximations: dict[str, None] = {}  # sentences, in order
        self.on_unknown_kernel: Callable[..., None] = always(None)  # gets its arguments
        self.real_compile, torch.compile = torch.compile, self._compile
        self._workspaces: set[bool] = set()
        self._settings: str | None = None
        self._fused = register_fused(card)
        register_autocast()
        pretend(card, self.memory, self.slot)
        pretend_storages(self.memory)
        pretend_wrappers()
        answer_as({**self.graphs.stand_ins(), "_set_allocator_settings": self._configure})
        torch._C._accelerator_setAllocatorSettings = self._configure
        torch._C._accelerator_getAllocatorSettings = lambda: self._settings or ""
        pretend_triton(card, self.launch_unknown)
        pretend_peers(self.launch)
        self._hook_into_torch()

    def approximate(self, how: str) -> None:
        self.approximations[how] = None

    def launch_unknown(self, *args: object, **kwargs: object) -> None:
        """A kernel of the program's own, which does not run."""
        self.launch()
        self.on_unknown_kernel(*args, *kwargs.values())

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

    def _hook_into_torch(self) -> None:
        start, backward = threading.Thread.start, torch.autograd._engine_run_backward

        def enter() -> None:
            let_autocast_see_this_thread()
            Operations(self.memory, self._run, self._body_of).__enter__()
            Devices(self.memory, self.slot).__enter__()

        def start_simulated(thread: threading.Thread) -> None:
            run = thread.run

            def run_simulated() -> None:
                enter()
                run()

            thread.run = run_simulated  # type: ignore[method-assign]
            start(thread)

        def run_backward(*args: Any, **kwargs: Any) -> Any:
            with Devices(self.memory, self.slot):  # a mode is off in its own calls, and this runs user code
                return backward(*args, **kwargs)

        threading.Thread.start = start_simulated  # type: ignore[method-assign, assignment]
        torch.autograd._engine_run_backward = run_backward
        enter()

    def _body_of(self, operation: Any) -> Callable[..., Any] | None:
        """A custom operation's fake kernel tells only its result's shape, and would hide its workspaces."""
        if operation.namespace == "aten":
            return self._fused.get(operation)
        if operation.name() == "c10d::allreduce_":
            return all_reduce_from_cpp
        definition = torch._library.custom_ops.OPDEFS.get(operation.name())
        kernels = definition._backend_fns if definition else {}
        body = kernels.get("cuda") or kernels.get(None)
        return body and partial(self._as_on_the_card, body)

    def _as_on_the_card(self, body: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with torch._C._EnableTorchFunction(), Devices(self.memory, self.slot):
            return body(*args, **kwargs)

    def _run(self, operation: Any, args: Any, kwargs: dict[str, Any], inputs: Sequence[torch.Tensor]) -> Any:
        if self._settings is None:  # torch reads them as late as this, so a program may set them itself
            self._configure(next(filter(None, map(os.environ.get, _SETTINGS)), ""))
        if name := _kernel_name(operation):
            if name in _PRODUCTS:
                self._take_blas_workspace()
            elif name in _APPROXIMATED:
                self.approximate(_APPROXIMATED[name])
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
        self._settings = settings
        for option in self.memory.segments.configure(settings):
            self.approximate(f"The allocator's option `{option}` is not followed.")

    def _take_blas_workspace(self) -> None:
        """Each thread has one, and on a card the backward pass runs in a thread of its own."""
        if (is_backward := torch._C._current_graph_task_id() >= 0) not in self._workspaces:
            self.memory.take_workspace(blas_workspace(self.card))
            self._workspaces.add(is_backward)


@cache
def _kernel_name(operation: Any) -> str | None:
    """None for an operation that launches nothing."""
    name: str = operation.overloadpacket.__name__
    return None if operation.is_view or "empty" in name or name == "_unsafe_view" else name
