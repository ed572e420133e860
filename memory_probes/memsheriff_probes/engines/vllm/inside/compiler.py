"""Stands in for `torch.compile` in vLLM: fused kernels, and CUDA graphs that are cut around attention."""

import importlib
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from memsheriff_probes.engines.vllm.inside import versions
from memsheriff_probes.engines.vllm.inside.shortcuts import Shortcuts
from memsheriff_probes.probes.inside.imports import Imports, fill
from memsheriff_probes.probes.inside.pretend_cuda import always
from memsheriff_probes.probes.inside.simulation.card import SimulatedCard


class Compiler:
    def __init__(self, card: SimulatedCard, imports: Imports) -> None:
        self.shortcuts = Shortcuts(card)
        self._card = card
        self._cut_at: frozenset[str] = frozenset()
        imports.amend("vllm.compilation.wrapper", _without_backend)
        imports.amend("vllm.compilation.decorators", self._take_over)
        # Its passes are slow to import, and name kernels that only a build has.
        imports.stand_in(versions.COMPILER_PASSES, lambda module: fill(module, PostGradPassManager=object))
        imports.stand_in(versions.WARM_UP_OF_KERNELS, lambda module: fill(module, kernel_warmup=always(None)))
        imports.override("vllm.compilation.compiler_interface", trigger_inductor_lazy_init=always(None))

    def as_kernel(self, name: str, body: Callable[..., Any]) -> Callable[..., Any]:
        """An operation into which the compiler cannot look."""
        is_compiled_code = not name.startswith("vllm::")

        def kernel(*args: Any, **kwargs: Any) -> Any:
            cuts = self._card.graphs.is_capturing and name in self._cut_at
            with self._card.not_compiled(), self._card.graphs.split() if cuts else nullcontext():
                if is_compiled_code:
                    self._card.launch()
                return body(*args, **kwargs)

        return kernel

    def _take_over(self, decorators: Any) -> None:
        decorate = decorators._support_torch_compile

        def support(*args: Any, **kwargs: Any) -> Any:
            kind = decorate(*args, **kwargs)
            call = kind.__call__

            def dispatch(module: Any, *args: Any, **kwargs: Any) -> Any:
                if not versions.is_compiled(module):
                    return call(module, *args, **kwargs)
                if self._card.memory.is_fusing:  # it is part of a larger compiled model
                    return module.forward(*args, **kwargs)
                if "_simulated" not in vars(module):
                    vars(module)["_simulated"] = self._compile(module)
                return module._simulated(*args, **kwargs)

            kind.__call__ = dispatch
            return kind

        decorators._support_torch_compile = support

    def _compile(self, module: Any) -> Callable[..., Any]:
        config, modes = module.vllm_config, importlib.import_module("vllm.config").CUDAGraphMode
        fused = self.shortcuts.around(partial(self._fused, module), module)
        mode = config.compilation_config.cudagraph_mode
        if modes.PIECEWISE not in (mode.mixed_mode(), mode.decode_mode()):
            return fused
        context = importlib.import_module("vllm.forward_context")

        def pieces(*args: Any, **kwargs: Any) -> Any:
            current = context._forward_context
            if current and current.cudagraph_runtime_mode is modes.PIECEWISE:
                self._cut_at = versions.splitting_operations(config)
            try:
                return fused(*args, **kwargs)
            finally:
                self._cut_at = frozenset()

        # vLLM's wrapper decides when to capture, and into which pool. Here one graph holds all pieces.
        wrapper = importlib.import_module("vllm.compilation.cuda_graph").CUDAGraphWrapper
        return wrapper(pieces, config, runtime_mode=modes.PIECEWISE)  # type: ignore[no-any-return]

    def _fused(self, module: Any, *args: Any, **kwargs: Any) -> Any:
        with self._card.compiled():
            return module.forward(*args, **kwargs)


def _without_backend(module: Any) -> None:
    for name in versions.COMPILE_WRAPPERS:
        if hasattr(module, name):
            getattr(module, name).__init__ = always(None)
