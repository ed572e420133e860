"""Stands in for libraries that vLLM imports, but whose work never touches the card's memory at its start."""

from typing import Any

from memsheriff_probes.engines.vllm.inside.kernels import Kernel
from memsheriff_probes.probes.inside.imports import Imports, fill
from memsheriff_probes.probes.inside.pretend_cuda import always


def stand_in_for_libraries(imports: Imports) -> None:
    def blank(package: str, **values: object) -> None:
        imports.stand_in(rf"{package}(?:\..+)?", lambda module: fill(module, __getattr__=_blank, **values))

    imports.stand_in("numba", _without_compiler)
    # A model's file imports its image processor. torchvision loads only beside its own build of torch.
    blank("torchvision", __version__="0.28.0")
    blank("tilelang", jit=_as_kernel)
    # For some weeks, any quantised model imported this one. Where vLLM asks, it must not choose its kernels.
    blank("humming")
    imports.amend("vllm.utils.import_utils", _without_humming)


def _as_kernel(function: Any = None, **_: object) -> Any:
    return Kernel(f"tilelang::{function.__name__}") if function else _as_kernel


def _without_humming(module: Any) -> None:
    for name in ("_has_module", "_has_module_spec"):
        if has := getattr(module, name, None):
            setattr(module, name, lambda library, has=has: library != "humming" and has(library))


class _Blank(type):
    """A class that has every attribute, each of which is such a class."""

    def __getattr__(cls, name: str) -> type:
        setattr(cls, name, blank := _blank(name))
        return blank


def _blank(name: str) -> type:
    if name.startswith("_"):
        raise AttributeError(name)
    return _Blank(name, (), {"__init__": always(None)})


def _without_compiler(numba: Any) -> None:
    """N-gram drafts are found on the CPU, by code that takes longer to compile than to run once."""

    def jit(function: object = None, *_: object, **__: object) -> object:
        return function if callable(function) else jit

    fill(numba, jit=jit, njit=jit, prange=range, get_num_threads=always(1), set_num_threads=always(None))
