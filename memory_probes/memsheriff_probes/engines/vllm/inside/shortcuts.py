"""Skips the forward passes that would teach nothing.

An engine captures a hundred graphs, from the largest down, each through dozens of layers of one shape. A long
prompt takes as many steps. There a model or a layer is skipped if its like has run twice, last with at most
four times the tokens, and left nothing allocated behind. The profile run and the largest steps skip nothing.
"""

import copy
import importlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from memsheriff_probes.engines.vllm.inside import versions
from memsheriff_probes.probes.inside.simulation.card import SimulatedCard
from memsheriff_probes.probes.inside.simulation.graphs import Launches

_ALWAYS_RUN = 2  # since the first may set something up
_MOST_SHRINKING = 4


class _Rows(NamedTuple):
    """A tensor with a row for each token, between these dimensions."""

    before: tuple[int, ...]
    after: tuple[int, ...]
    dtype: torch.dtype


@dataclass(frozen=True)
class _Pass:
    number: int
    tokens: int
    output: Any  # None if it cannot be repeated
    launches: Launches

    def stands_for(self, tokens: int) -> bool:
        is_near = tokens <= self.tokens < tokens * _MOST_SHRINKING
        return is_near and self.output is not None and self.number >= _ALWAYS_RUN


class Shortcuts:
    def __init__(self, card: SimulatedCard) -> None:
        self._card = card
        self._round: object = None  # None while every pass has to run
        self._latest: dict[Hashable, _Pass] = {}
        self._shapes: dict[Hashable, int] = {}

    @contextmanager
    def allowed(self) -> Iterator[None]:
        outer, self._round = self._round, object()
        try:
            yield
        finally:
            self._round = outer

    def add_to(self, model: torch.nn.Module) -> None:
        if not any(map(versions.is_compiled, model.modules())):  # or the compiler adds it, inside its graph
            model.forward = self.around(model.forward, model)
        for layers in model.modules():
            for layer in layers if isinstance(layers, torch.nn.ModuleList) else ():
                shape = (
                    tuple(map(type, layer.modules())),
                    tuple((p.shape, p.dtype) for p in layer.parameters()),
                )
                layer.forward = self.around(layer.forward, self._shapes.setdefault(shape, len(self._shapes)))

    def around(self, forward: Callable[..., Any], like: Hashable) -> Callable[..., Any]:
        """Functions with the same `like` stand in for each other."""
        contexts, graphs = importlib.import_module("vllm.forward_context"), self._card.graphs

        def run(*args: Any, **kwargs: Any) -> Any:
            context = contexts._forward_context
            if not (self._round and context and (inputs := _tensors((*args, *kwargs.values())))):
                return forward(*args, **kwargs)
            tokens = _tokens(inputs[0])
            mode = (graphs.is_capturing, context.cudagraph_runtime_mode, not context.attn_metadata)
            last = self._latest.get(kind := (self._round, like, len(inputs), mode))
            if last and last.stands_for(tokens):
                graphs.captured.kernels += last.launches.kernels
                graphs.captured.pieces += last.launches.pieces
                return _map(last.output, _Rows, lambda rows: _empty(rows, tokens))
            output, self._latest[kind] = self._watch(lambda: forward(*args, **kwargs), tokens, last)
            return output

        return run

    def _watch(self, forward: Callable[[], Any], tokens: int, last: _Pass | None) -> tuple[Any, _Pass]:
        ledger, captured = self._card.memory.ledger, self._card.graphs.captured
        self._card.end_fused_kernel()
        live, before = ledger.live, replace(captured)
        output = forward()
        self._card.end_fused_kernel()
        tensors = _tensors(output)
        returned = sum({id(s): s.nbytes() for s in (t.untyped_storage() for t in tensors)}.values())
        has_rows = tensors and all(_tokens(tensor) == tokens and tensor.ndim > 1 for tensor in tensors)
        repeats = has_rows and ledger.live - live <= returned
        return output, _Pass(
            last.number + 1 if last else 1,
            tokens,
            _map(output, torch.Tensor, _rows) if repeats else None,
            Launches(captured.kernels - before.kernels, captured.pieces - before.pieces),
        )


def _token_axis(tensor: torch.Tensor) -> int:
    """Positions may have several rows, and a model from `transformers` has a batch of one in front."""
    return int(tensor.ndim > 2 and len(tensor) == 1) if tensor.is_floating_point() else tensor.ndim - 1


def _tokens(tensor: torch.Tensor) -> int:
    return int(tensor.shape[_token_axis(tensor)])


def _rows(tensor: torch.Tensor) -> _Rows:
    axis = _token_axis(tensor)
    return _Rows(tuple(tensor.shape[:axis]), tuple(tensor.shape[axis + 1 :]), tensor.dtype)


def _empty(rows: _Rows, tokens: int) -> torch.Tensor:
    return torch.empty(*rows.before, tokens, *rows.after, dtype=rows.dtype, device="cuda")


def _tensors(value: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    _map(value, torch.Tensor, found.append)
    return [tensor for tensor in found if tensor.ndim]


def _map(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, tuple | list):
        return type(value)(_map(item, kind, change) for item in value)
    if hasattr(value, "tensors"):  # what a pipeline stage hands on
        value = copy.copy(value)
        value.tensors = {name: _map(tensor, kind, change) for name, tensor in value.tensors.items()}
    return value
