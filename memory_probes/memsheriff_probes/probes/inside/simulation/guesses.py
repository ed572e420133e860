"""Makes up the values that are not known, so that the code needs as much memory as it can.

A mask selects everything, ids all differ, a router overloads a few experts and leaves none out, and no token
ends a text. For a branch nobody can tell which way costs more: there each unknown number counts as one, and
so checks for NaN, infinity or a negative number find nothing.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from memsheriff_probes.probes.inside.simulation import host
from memsheriff_probes.probes.inside.simulation.tensors import CPU, META

_aten = torch.ops.aten
_MOST_FILLED = 1 << 24  # bytes. A larger copy to the host is zeros, which cost nothing
_SELECTS = (_aten.nonzero, _aten.masked_select)
_TELLS_APART = (_aten._unique, _aten._unique2, _aten.unique_dim, _aten.unique_consecutive)
_PICKS_ONE = (_aten.argmax, _aten.argmin, _aten.max, _aten.min)
_PICKS_SEVERAL = (_aten.topk, _aten.sort, _aten.multinomial)
_PASSES_ON = (_aten.any, _aten._is_any_true, _aten._to_copy, _aten.clone, _aten.max, _aten.stack, _aten.cat)
_HOLDS = (_aten.all, _aten._is_all_true)
# Special tokens lie at the ends of a vocabulary. No simple fraction, since beams are laid end to end.
_FIRST_PICK = 0.382


def typical(tensor: torch.Tensor) -> Any:
    """What an element counts as. One is a valid count, token and scale."""
    return getattr(tensor.untyped_storage(), "typical", 1)


def stand_in(tensor: torch.Tensor, operation: Any) -> torch.Tensor:
    """On the CPU, for this operation to read."""
    kind = getattr(operation, "overloadpacket", None)
    if kind in _TELLS_APART:
        return torch.arange(tensor.numel(), device=CPU).to(tensor.dtype).view(tensor.shape)
    return torch.full(
        tensor.shape, 1 if kind in _SELECTS else typical(tensor), dtype=tensor.dtype, device=CPU
    )


def is_unbounded(operation: Any, args: Any) -> bool:
    """Its result is as long as its input's values say, so none of them is the largest."""
    has_no_least_length = operation is _aten.bincount.default and len(args) < 3
    return has_no_least_length or operation is _aten.repeat_interleave.Tensor


def without_computing(operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The result of an operation that reads large unknown tensors, or None if it has to run."""
    kind, source = operation.overloadpacket, args[operation is _aten.copy_.default]
    if not isinstance(source, torch.Tensor) or source.nbytes <= _MOST_FILLED:
        return None
    if operation is _aten.nonzero.default:
        return torch.empty(source.numel(), source.dim(), dtype=torch.int64, device=META)
    if operation is _aten.masked_select.default:
        return source.new_empty(torch.broadcast_shapes(source.shape, args[1].shape).numel())
    if kind is _aten._to_copy:
        return host.blank(source.shape, kwargs.get("dtype") or source.dtype)
    return args[0] if kind is _aten.copy_ else None


def choices(
    operation: Any, args: Any, kwargs: dict[str, Any], result: Any, is_small: Callable[[torch.Tensor], bool]
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Results of an operation that picks among unknown scores, each with values for it."""
    kind = operation.overloadpacket
    if kind not in _PICKS_ONE and kind not in _PICKS_SEVERAL:
        return
    *scores, picks = result if isinstance(result, tuple) else (result,)
    source = args[0]
    if kind in (_aten.max, _aten.min) and not scores:
        return
    if not (is_small(picks) and picks.numel() and source.dim()):
        return
    names = [argument.name for argument in operation._schema.arguments]
    axis = (dict(zip(names, args, strict=False)) | kwargs).get("dim")
    if kind in _PICKS_ONE:
        yield picks, _picks(picks.numel(), 1, source.numel() // picks.numel()).view(picks.shape)
    else:
        last = picks.movedim(axis := -1 if axis is None else axis, -1)
        rows = _picks(last.numel() // last.shape[-1], last.shape[-1], source.shape[axis])
        yield picks, rows.view(last.shape).movedim(-1, axis)
    if kind is _aten.topk and is_small(scores[0]):  # beam search decides by them when to stop
        yield scores[0], torch.ones((), dtype=scores[0].dtype, device=CPU)


def _picks(rows: int, each: int, candidates: int) -> torch.Tensor:
    """The first rows leave out no candidate, and all others take the same ones."""
    starts = torch.arange(rows, device=CPU) * each
    starts[starts >= candidates] = 0
    return (starts[:, None] + torch.arange(each, device=CPU) + int(candidates * _FIRST_PICK)) % candidates


def note_typical(
    operation: Any,
    args: Any,
    kwargs: dict[str, Any],
    outputs: Sequence[torch.Tensor],
    known: Callable[..., Any],
) -> None:
    """Follows flags, counts and single numbers, on which code branches. `known` gives a value, or None."""
    if not outputs or not (outputs[0].numel() == 1 or not outputs[0].is_floating_point()):
        return
    kind, output = operation.overloadpacket, outputs[0]
    source = args[0][0] if args and isinstance(args[0], list | tuple) and args[0] else next(iter(args), None)
    if not (isinstance(source, torch.Tensor) and output.numel()):
        return

    def element(each: Any) -> Any:
        if not isinstance(each, torch.Tensor):
            return each
        value = known(each)
        return torch.full((1,), typical(each) if value is None else value, dtype=each.dtype, device=CPU)

    value = None
    if kind in _HOLDS:
        value = True
    elif kind in _PASSES_ON:
        value = typical(source)
    elif kind is _aten.count_nonzero or (kind is _aten.sum and not source.is_floating_point()):
        value = source.numel() // output.numel() * max(1, typical(source))
    elif torch.Tag.pointwise in operation.tags or kind is _aten.isinf:
        with contextlib.suppress(RuntimeError, TypeError):  # such as a division by zero
            value = operation(*map(element, args), **{k: element(v) for k, v in kwargs.items()}).item()
    if value is not None:
        output.untyped_storage().typical = value
