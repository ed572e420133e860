"""Notes what each storage is for, so that a peak can be split into weights, gradients and the rest."""

import weakref
from functools import wraps
from typing import Any

import torch
from torch.optim import optimizer

from memsheriff_probes.probes.inside.simulation.memory import Memory
from memsheriff_probes.probes.inside.simulation.tensors import storages
from memsheriff_probes.probes.result import Use


class Uses:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        # Modules, since torch swaps no parameter to which there is a weak reference.
        self._modules: weakref.WeakValueDictionary[int, torch.nn.Module] = weakref.WeakValueDictionary()
        for name in ("register_parameter", "register_buffer", "_apply", "__setstate__"):
            setattr(torch.nn.Module, name, self._marking_weights(getattr(torch.nn.Module, name)))
        for name in ("__init__", "_rebuild_buckets"):  # DDP's buckets
            reducer = torch.distributed.Reducer
            setattr(reducer, name, self._allocating_gradients(getattr(reducer, name)))
        optimizer.register_optimizer_step_pre_hook(self._before_step)
        optimizer.register_optimizer_step_post_hook(self._after_step)
        backward = torch.autograd._engine_run_backward

        def run_backward(*args: Any, **kwargs: Any) -> Any:
            outer, memory.use = memory.use, Use.ACTIVATIONS  # a closure runs it inside a step
            try:
                return backward(*args, **kwargs)
            finally:
                memory.use = outer
                for module in list(self._modules.values()):
                    self._mark_parameters(module._parameters.values())

        torch.autograd._engine_run_backward = run_backward

    def _allocating_gradients(self, method: Any) -> Any:
        def allocating(*args: Any, **kwargs: Any) -> Any:
            outer, self._memory.use = self._memory.use, Use.GRADIENTS
            try:
                return method(*args, **kwargs)
            finally:
                self._memory.use = outer

        return allocating

    def _marking_weights(self, method: Any) -> Any:
        @wraps(method)
        def marking(module: Any, *args: Any, **kwargs: Any) -> Any:
            result = method(module, *args, **kwargs)
            self._modules[id(module)] = module
            self._mark([*module._parameters.values(), *module._buffers.values()], Use.WEIGHTS)
            return result

        return marking

    def _before_step(self, stepping: Any, *_: object) -> None:
        self._mark_parameters(parameter for group in stepping.param_groups for parameter in group["params"])
        self._memory.use = Use.OPTIMIZER_TEMPORARIES

    def _after_step(self, stepping: Any, *_: object) -> None:
        self._memory.use = Use.ACTIVATIONS
        states = [state for state in stepping.state.values() if isinstance(state, dict)]
        self._mark([list(state.values()) for state in states], Use.OPTIMIZER_STATE)

    def _mark_parameters(self, parameters: Any) -> None:
        with torch._C.DisableTorchFunction():
            leaves = [each for each in parameters if each is not None and each.is_leaf]
            self._mark(leaves, Use.WEIGHTS)
            self._mark([leaf.grad for leaf in leaves], Use.GRADIENTS)

    def _mark(self, tensors: object, use: Use) -> None:
        with torch._C.DisableTorchFunction():
            for storage in storages(tensors):
                self._memory.mark(storage, use)
