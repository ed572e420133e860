"""Autocast as on CUDA, with its cache of cast weights.

torch's own kernels cast only tensors that are really on a card, so these take their place. Which operations
are cast comes from torch; how, from `ATen/autocast_mode.h`.
"""

import threading
import warnings
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from memsheriff_probes.probes.inside.simulation.tensors import on_meta

_KEY = torch._C.DispatchKey.AutocastCUDA
_ONLY_KEY = torch._C.DispatchKeySet(_KEY)
# All others that torch registers run in float32.
_LOWER_PRECISION = ("conv", "mm", "mv", "_cell", "scaled_dot_product", "matmul")  # as parts of a name
_ALSO_LOWER_PRECISION = ("prelu", "addr", "einsum", "linear", "linalg_vecdot", "linalg_multi_dot")
_WIDEST = ("addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "vdot", "grid_sampler", "index_put")
_ALSO_WIDEST = ("tensordot", "scatter_add")
_LEFT_TO_TORCH = ("binary_cross_entropy",)  # which refuses it
_library = torch.library.Library("aten", "IMPL")


class _Cache(threading.local):
    def __init__(self) -> None:
        self.casts: dict[int, tuple[weakref.ref[torch.Tensor], torch.Tensor]] = {}


_cache = _Cache()


def register_autocast() -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is replaced
        for qualified in torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA"):
            namespace, _, full_name = qualified.partition("::")
            name, _, overload = full_name.partition(".")
            if namespace == "aten" and name not in _LEFT_TO_TORCH:
                operation = getattr(getattr(torch.ops.aten, name), overload or "default")
                _library.impl(
                    operation, partial(_kernel, _policy(name, operation), operation), "AutocastCUDA"
                )
    clear = torch.clear_autocast_cache

    def clear_both() -> None:
        clear()
        _cache.casts.clear()

    torch.clear_autocast_cache = clear_both


def let_autocast_see_this_thread() -> None:
    """A card's tensors carry this key themselves. It stays switched off outside an autocast region."""
    torch._C._dispatch_tls_set_dispatch_key_included(_KEY, True)


def _policy(name: str, operation: Any) -> Callable[..., Any]:
    if name in _WIDEST or name in _ALSO_WIDEST:
        return _in_widest
    if name in _ALSO_LOWER_PRECISION or any(part in name for part in _LOWER_PRECISION):
        return _in_lower_precision
    has_dtype = any(argument.name == "dtype" for argument in operation._schema.arguments)
    return _with_float32_result if has_dtype else partial(_in_dtype, torch.float32)


def _kernel(policy: Callable[..., Any], operation: Any, *args: Any, **kwargs: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(_ONLY_KEY), torch._C.DisableTorchFunction():
        return policy(operation, args, kwargs)


def _in_lower_precision(operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    return _in_dtype(torch.get_autocast_dtype("cuda"), operation, args, kwargs)


def _in_widest(operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if any(tensor.dtype == torch.float32 for tensor in on_meta(args)):
        return _in_dtype(torch.float32, operation, args, kwargs)
    return operation(*args, **kwargs)


def _in_dtype(dtype: torch.dtype, operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    return operation(*_cast(args, dtype), **kwargs)


def _with_float32_result(operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    names = [argument.name for argument in operation._schema.arguments]
    named = dict(zip(names[1:], args[1:], strict=False)) | kwargs
    if _is_eligible(args[0]) and named.get("dtype") is None:
        named["dtype"] = torch.float32
    return operation(args[0], **named)


def _is_eligible(value: Any) -> bool:
    is_on_card = isinstance(value, torch.Tensor) and value.is_meta
    return bool(is_on_card and value.is_floating_point() and value.dtype != torch.float64)


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, tuple | list):
        return [_cast(item, dtype) for item in value]
    if not _is_eligible(value) or value.dtype == dtype:
        return value
    is_weight = (
        value.dtype == torch.float32 and value.requires_grad and value.is_leaf and not value._is_view()
    )
    if not (is_weight and torch.is_autocast_cache_enabled()) or torch.is_inference_mode_enabled():
        return value.to(dtype)
    source, cast = _cache.casts.get(id(value), (None, None))
    if source is None or source() is not value:
        _cache.casts[id(value)] = weakref.ref(value), (cast := value.to(dtype))
    return cast
