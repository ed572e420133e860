"""Dataclasses to JSON and back. What comes back was written by others' code, so every type is checked."""

import json
import math
from dataclasses import asdict, is_dataclass
from enum import Enum
from functools import cache
from types import UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")
_fields = cache(get_type_hints)


def encode(value: Any) -> bytes:
    return json.dumps(asdict(value), separators=(",", ":")).encode()


def decode(kind: type[T], data: bytes) -> T:
    """Raises ValueError for anything but a whole value of that kind."""
    try:
        return cast(T, _build(kind, json.loads(data)))
    except (TypeError, RecursionError) as error:
        raise ValueError(f"not a {kind.__name__}") from error


def _build(kind: Any, raw: Any) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        for part in parts:
            try:
                return _build(part, raw)
            except (TypeError, ValueError):
                continue
    elif origin in (tuple, list) and isinstance(raw, list):
        return origin(_build(parts[0], item) for item in raw)
    elif origin is dict and isinstance(raw, dict):
        return {key: _build(parts[1], item) for key, item in raw.items()}
    elif origin is None:
        return _build_plain(kind, raw)
    raise TypeError(kind)


def _build_plain(kind: Any, raw: Any) -> Any:
    if is_dataclass(kind) and isinstance(raw, dict):
        hints = _fields(cast(type, kind))
        return cast(type, kind)(**{name: _build(hints[name], raw[name]) for name in hints if name in raw})
    if issubclass(kind, Enum):
        return kind(raw)
    if type(raw) is kind or (kind is float and type(raw) is int):
        if isinstance(raw, str):
            return raw.encode(errors="replace").decode()  # JSON can hold half a surrogate pair
        if raw is None or (abs(raw) < 2**63 if isinstance(raw, int) else math.isfinite(raw)):
            return raw
    raise TypeError(kind)
