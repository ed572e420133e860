"""A program's own kernels: Triton's do nothing, and operations written in Python run their body."""

import importlib
import importlib.util
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from memsheriff_probes.probes.cards import Card
from memsheriff_probes.probes.inside.pretend_cuda import shared_memory

Wrap = Callable[[str, Callable[..., Any]], Callable[..., Any]]


def pretend_triton(card: Card, launch: Callable[..., None]) -> None:
    if not importlib.util.find_spec("triton"):
        return
    runtime, backends = (importlib.import_module(f"triton.{name}") for name in ("runtime", "backends"))
    for kernel in (runtime.JITFunction, runtime.Autotuner, runtime.Heuristics):
        kernel.run = lambda _, *args, **kwargs: launch(*args, **kwargs)
    runtime.Autotuner.best_config = property(lambda tuner: tuner.configs[0])  # which a launch would choose
    for name, backend in backends.backends.items():
        backend.driver.is_active = staticmethod(lambda is_ours=name == "nvidia": is_ours)
    runtime.driver.set_active(triton_driver(card, backends.compiler.GPUTarget))


def triton_driver(card: Card, target: Callable[..., Any]) -> SimpleNamespace:
    """What Triton knows of the card."""
    properties = {
        "max_shared_mem": shared_memory(card),
        "max_num_regs": 65536,
        "multiprocessor_count": card.processors,
        "warpSize": 32,
    }
    return SimpleNamespace(
        get_current_target=lambda: target(backend="cuda", arch=card.major * 10 + card.minor, warp_size=32),
        get_current_device=lambda: 0,
        get_active_torch_device=lambda: torch.device("cuda", 0),
        get_benchmarker=lambda: None,
        utils=SimpleNamespace(get_device_properties=lambda _: properties),
    )


class _Direct:
    """Stands in an operation's place in `torch.ops`, and calls its body without the dispatcher."""

    def __init__(self, packet: Any, body: Callable[..., Any]) -> None:
        self._packet, self._body, self.default = packet, body, self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._body(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._packet if hasattr(self._packet, name) else self._packet.default, name)


def run_python_operations(namespaces: Callable[[str], bool], wrap: Wrap) -> None:
    """A fake kernel tells only the result's shape, and would hide the workspaces that the body takes."""
    register = torch.library.Library.impl

    def impl(library: Any, name: Any, body: Any, *args: Any, **kwargs: Any) -> Any:
        register(library, name, body, *args, **kwargs)
        key = kwargs.get("dispatch_key") or next(iter(args), "") or library.dispatch_key
        if namespaces(library.ns) and key in ("CUDA", "CompositeExplicitAutograd") and "." not in name:
            operations = getattr(torch.ops, library.ns)
            setattr(operations, name, _Direct(getattr(operations, name), wrap(f"{library.ns}::{name}", body)))

    def call(definition: Any, *args: Any, **kwargs: Any) -> Any:
        return wrap(definition._qualname, definition._init_fn)(*args, **kwargs)

    torch.library.Library.impl = impl
    torch.library.CustomOpDef.__call__ = call
