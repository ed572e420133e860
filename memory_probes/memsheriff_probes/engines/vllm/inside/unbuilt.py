"""Makes an unbuilt checkout, or a wheel, import as it would on a machine with the card."""

import importlib
import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

from memsheriff_probes.engines.vllm.inside import attention, blanks, deep_gemm, kernels, versions
from memsheriff_probes.probes.cards import Card
from memsheriff_probes.probes.inside.imports import Imports
from memsheriff_probes.probes.inside.pretend_cuda import MANY_CARDS, always
from memsheriff_probes.probes.request import Probe

# Libraries that compile their kernels on a card. vLLM does without each, also where it is installed.
_NEED_A_CARD = ("flashinfer", "flash_attn", "xformers", "deep_ep", "helion", "cutlass", "quack")
_HOST_MEMORY = 2**41
_EVERY_LAYER_IS_PACKED = {".qweight": {"dtype": "I32"}}  # an empty name is part of any layer's


def find_vllm(probe: Probe) -> Path:
    """The package's folder: the checkout's, or else the installed one."""
    sys.path.insert(0, str(probe.project_root))
    # Libraries are compiled once, as they are first used. `Imports` keeps the checkout's bytecode apart.
    sys.dont_write_bytecode = False
    return versions.require_vllm()


def stand_in_for_build(card: Card) -> Imports:
    scratch = Path(tempfile.mkdtemp())  # inside the folder that the parent removes
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # vLLM maps its pretend cards through this
    os.environ.update(versions.QUIET, VLLM_CACHE_ROOT=str(scratch), VLLM_PLUGINS="")
    if "VLLM_LOGGING_LEVEL" not in os.environ:  # its lines would be read as a real engine's
        logging.disable()
        warnings.simplefilter("ignore")
        _hide_progress_bars()
    # Without a distribution's metadata, vLLM finds no platform at all.
    metadata = scratch / "vllm-0.0.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: vllm\nVersion: 0.0.0\n")
    sys.path.insert(0, str(scratch))

    imports = Imports("vllm")
    imports.hide(*_NEED_A_CARD)
    blanks.stand_in_for_libraries(imports)
    kernels.stand_in_for_kernels(imports, card)
    deep_gemm.stand_in_for_deep_gemm(imports, card)
    attention.stand_in_for_attention(imports, card)
    for module in versions.NVML:
        imports.override(module, **_driver(card))
    for module, function in versions.CARD_COUNTERS:
        imports.override(module, **{function: always(MANY_CARDS)})
    for module in versions.HOST_MEMORY:  # vLLM would refuse eight cards' swap space on a laptop
        imports.override(module, get_cpu_memory=always(_HOST_MEMORY))
    # The checkpoint tells which layers are quantised, and some versions take silence for none of them.
    for module in versions.GPTQ:
        imports.override(module, get_safetensors_params_metadata=always(_EVERY_LAYER_IS_PACKED))
    # A subprocess would have none of this.
    imports.override("vllm.model_executor.models.registry", _run_in_subprocess=_inspect_here)
    return imports


def _hide_progress_bars() -> None:
    """torch has imported tqdm already, so it is too late for its variable."""
    bar = importlib.import_module("tqdm").tqdm
    make = bar.__init__
    bar.__init__ = lambda *args, **kwargs: make(*args, **kwargs | {"disable": True})


class UnusableModel(BaseException):
    """vLLM would catch an `Exception`, and drop its reason."""


def _inspect_here(function: Callable[[], object]) -> object:
    try:
        return function()
    except Exception as error:
        raise UnusableModel(f"{type(error).__name__}: {error}") from error


def _driver(card: Card) -> dict[str, Callable[..., object]]:
    return {
        "nvmlInit": always(None),
        "nvmlShutdown": always(None),
        "nvmlDeviceGetCount": always(MANY_CARDS),
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetName": always(card.product),
        "nvmlDeviceGetUUID": lambda index: f"GPU-{index}",
        "nvmlDeviceGetP2PStatus": always(0),
        "nvmlDeviceGetCudaComputeCapability": always((card.major, card.minor)),
        "nvmlDeviceGetMemoryInfo": always(SimpleNamespace(total=card.memory, free=card.memory, used=0)),
    }
