"""Stands in for what a vLLM checkout lacks until it is built, and for the driver of a card."""

import importlib.abc
import importlib.machinery
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from memsheriff_probes.probes.cards import Card
from memsheriff_probes.probes.inside.pretend_cuda import identity

_CARDS = 64  # so that any parallel configuration fits
_COMPILED = re.compile(r"vllm\.(?:_C\w*|_moe_C\w*|(?:vllm_flash_attn\.)?_vllm_fa\d_C)")
_COPIED_IN = "vllm.vllm_flash_attn"  # older versions get its Python files from the build, too
_CAPABILITY_QUERIES = (
    "cutlass_scaled_mm_supports_fp8",
    "cutlass_scaled_mm_supports_block_fp8",
    "cutlass_scaled_mm_supports_fp4",
    "cutlass_group_gemm_supported",
)
_libraries: list[object] = []  # an operation lasts only as long as its library


def stand_in_for_build(card: Card, scratch: Path) -> None:
    # Without a distribution's metadata, vLLM finds no platform at all.
    metadata = scratch / "vllm-0.0.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: vllm\nVersion: 0.0.0\n")
    sys.path.insert(0, str(scratch))
    library = torch.library.Library("_C", "FRAGMENT")
    _libraries.append(library)
    for name in _CAPABILITY_QUERIES:
        library.define(f"{name}(int capability) -> bool")
        library.impl(name, lambda _: False, "CompositeExplicitAutograd")
    for name, answer in identity(card).items():
        setattr(torch.cuda, name, answer)
    driver = _driver(card)
    overrides = {
        "pynvml": driver,
        "vllm.third_party.pynvml": driver,
        # A subprocess would have none of this.
        "vllm.model_executor.models.registry": {"_run_in_subprocess": lambda function: function()},
        "vllm.utils": {"cuda_device_count_stateless": lambda: _CARDS},
        "vllm.utils.torch_utils": {"cuda_device_count_stateless": lambda: _CARDS},
        "vllm.platforms.cuda": {"_cuda_device_count_stateless": lambda *_: _CARDS},
    }
    sys.meta_path.insert(0, _Finder(overrides))


def _driver(card: Card) -> dict[str, Callable[..., object]]:
    return {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: _CARDS,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetName": lambda _: card.product,
        "nvmlDeviceGetCudaComputeCapability": lambda _: (card.major, card.minor),
        "nvmlDeviceGetMemoryInfo": lambda _: SimpleNamespace(total=card.memory, free=card.memory, used=0),
    }


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, overrides: dict[str, Any]) -> None:
        self._overrides = overrides

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if _COMPILED.fullmatch(name):
            return importlib.machinery.ModuleSpec(name, self)
        if name.startswith(_COPIED_IN):
            found = importlib.machinery.PathFinder.find_spec(name, path)
            return (
                found
                if found and found.origin
                else importlib.machinery.ModuleSpec(name, self, is_package=True)
            )
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in self._overrides else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_override(module: ModuleType) -> None:
                execute(module)
                vars(module).update(self._overrides[name])

            spec.loader.exec_module = execute_and_override  # type: ignore[method-assign]
        return spec

    def exec_module(self, module: ModuleType) -> None:
        """A compiled module only registers operations, so an empty one will do."""
        if module.__name__.startswith(_COPIED_IN):
            vars(module)["__getattr__"] = _kernel


def _kernel(name: str) -> Callable[..., bool]:
    if name.startswith("_"):
        raise AttributeError(name)
    return lambda *_, **__: True  # configuration calls only those that ask whether a version is supported
