"""Watches vLLM's own functions as they run, and changes nothing that they do."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import wraps
from typing import Any

from memsheriff_probes.engines.vllm.inside import versions
from memsheriff_probes.probes.inside.imports import Imports


class KvCacheNeeded:
    """vLLM works this out at every start, but prints it only when there is too little."""

    def __init__(self, imports: Imports) -> None:
        self._by_length: dict[int, int] = {}  # it also asks about shorter requests
        for module in versions.PLANNERS:
            imports.amend(module, self._watch)

    def reading(self, config: Any) -> dict[str, int]:
        needed = self._by_length.get(config.model_config.max_model_len)
        return {} if needed is None else {"kv_cache_needed": needed}

    def _watch(self, module: Any) -> None:
        if name := next((name for name in versions.KV_CACHE_NEEDED if hasattr(module, name)), None):
            listen(module, name, self._note)

    def _note(self, size: int, *arguments: Any) -> None:
        length = next(each.model_config.max_model_len for each in arguments if hasattr(each, "model_config"))
        self._by_length[length] = max(size, self._by_length.get(length, 0))  # and about single layers


def surround(kind: type, name: str, step: Callable[[Any], AbstractContextManager[None]]) -> None:
    if method := getattr(kind, name, None):

        @wraps(method)
        def surrounded(instance: Any, *args: Any, **kwargs: Any) -> Any:
            with step(instance):
                return method(instance, *args, **kwargs)

        setattr(kind, name, surrounded)


def listen(owner: object, name: str, listener: Callable[..., None]) -> None:
    """`listener` gets each result, and then the arguments."""
    if function := getattr(owner, name, None):

        @wraps(function)
        def heard(*args: Any, **kwargs: Any) -> Any:
            listener(result := function(*args, **kwargs), *args, *kwargs.values())
            return result

        setattr(owner, name, heard)
