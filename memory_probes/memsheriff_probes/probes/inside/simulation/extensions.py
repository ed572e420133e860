"""Stands in for compiled code that a machine without a card lacks: extensions, Triton and FlashAttention.

Most kernels write into a tensor that Python has allocated, and so need to do nothing. One that returns a
tensor needs a fake kernel from the project. To use the result of any other is an error.
"""

import ast
import importlib.abc
import importlib.machinery
import re
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

import torch

from memsheriff_probes.probes.inside.function import CannotTestError, running_stack
from memsheriff_probes.probes.inside.imports import Imports
from memsheriff_probes.probes.inside.simulation.attention import Fused
from memsheriff_probes.probes.inside.simulation.card import SimulatedCard
from memsheriff_probes.probes.inside.simulation.launches import triton_driver
from memsheriff_probes.probes.places import is_plumbing, statements_around

# By the last part of its name, since nothing else tells what a module that is not there would have been.
_COMPILED = re.compile(
    r"\w*_C(?:_\w+)?|\w+_(?:cuda\w*|hip|rocm|xla|cpp|ext|kernels?|ops)|_(?:ext|ops|kernels?)"
)
_LIBRARIES = ("triton", "flash_attn")

Body = Callable[..., Any]


class UnknownResult:
    """What a kernel without a body returns. The code drops it, unless the kernel really has a result."""

    def __init__(self, kernel: str) -> None:
        self._kernel = kernel

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise CannotTestError(f"the compiled kernel {self._kernel} has no stand-in to tell its result")

    __getattr__ = __getitem__ = __iter__ = __bool__ = __index__ = __call__ = _refuse
    __add__ = __radd__ = __mul__ = __rmul__ = _refuse


class _Absent(ModuleType):
    """A module, or whatever the code takes from one."""

    def __init__(self, name: str, call: Callable[..., Any]) -> None:
        super().__init__(name)
        self._call = call

    def __getattr__(self, name: str) -> "_Absent":
        if name.startswith("__"):
            raise AttributeError(name)
        own = self.__name__ if name == "default" else f"{self.__name__}.{name}"
        return vars(self).setdefault(name, _Absent(own, self._call))  # type: ignore[no-any-return]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(self.__name__, *args, **kwargs)

    def __or__(self, _: object) -> "_Absent":
        """In an annotation."""
        return self


class Extensions(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, card: SimulatedCard, imports: Imports) -> None:
        self._card = card
        self._packages: set[str] = set()  # in which an extension is missing
        self._fakes: dict[str, Body] = {}
        sys.meta_path.append(self)  # last, so that it is asked only for what is not there
        self._stand_in_for_operations()
        imports.amend("torch.utils.cpp_extension", self._build_nothing_for_cuda)

    def find_spec(self, name: str, *_path_and_target: object) -> importlib.machinery.ModuleSpec | None:
        package, _, last = name.rpartition(".")
        if isinstance(sys.modules.get(package), _Absent):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        if not (name in _LIBRARIES or _COMPILED.fullmatch(last)):
            return None
        importer = next(frame for frame in running_stack()[-2::-1] if not frame.file.startswith("<frozen"))
        around = statements_around(importer.file, importer.line)
        if is_plumbing(importer.file) or not (around and isinstance(around[-1], ast.Import | ast.ImportFrom)):
            return None
        is_optional, is_installed = any(isinstance(n, ast.Try) for n in around), "-packages/" in importer.file
        if is_optional and is_installed:
            return None
        self._packages.add(name.partition(".")[0])
        if is_optional and name not in _LIBRARIES:
            self._card.approximate(f"`{name}` is not installed, so the code ran as it does without it.")
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType:
        return _Absent(spec.name, self._call)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "triton":
            vars(module).update(_triton(self._card))
            importlib.import_module("triton.runtime")
        elif module.__name__ == "triton.runtime":
            vars(module)["driver"] = SimpleNamespace(active=triton_driver(self._card.card, SimpleNamespace))
        elif module.__name__ in ("flash_attn", "flash_attn.flash_attn_interface"):
            vars(module).update(_FLASH_ATTENTION)

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name.startswith("triton."):  # a setting, since its kernels never run
            return UnknownResult(name)
        self._card.launch_unknown(*args, **kwargs)
        return self._fakes[name](*args, **kwargs) if name in self._fakes else UnknownResult(name)

    def _build_nothing_for_cuda(self, builder: Any) -> None:
        """An extension that the program would compile as it starts is absent too."""
        build = builder._jit_compile

        def build_for_the_host(name: str, sources: Any, *args: Any, **kwargs: Any) -> Any:
            if not (kwargs.get("with_cuda") or ".cu" in str(sources)):
                return build(name, sources, *args, **kwargs)
            self._packages.add(name)
            return _Absent(name, self._call)

        builder._jit_compile = build_for_the_host

    def _stand_in_for_operations(self) -> None:
        """An extension would have put its kernels into `torch.ops`."""
        find, register_fake = torch._ops._OpNamespace.__getattr__, torch.library.register_fake

        def operation(namespace: Any, name: str) -> Any:
            try:
                return find(namespace, name)
            except AttributeError:
                qualified = f"{namespace.name}::{name}"
                is_missing = namespace.name in self._packages or _COMPILED.fullmatch(namespace.name)
                is_asked_by_torch = is_plumbing(sys._getframe(1).f_code.co_filename)
                if name.startswith("__") or is_asked_by_torch or not (is_missing or qualified in self._fakes):
                    raise
                return _Absent(qualified, self._call)

        def register(name: Any, body: Body | None = None, **options: Any) -> Any:
            name = name.__name__ if isinstance(name, _Absent) else name
            if not isinstance(name, str) or _exists(name):
                return register_fake(name, body, **options)
            return self._fakes.setdefault(name, body) if body else partial(self._fakes.setdefault, name)

        torch._ops._OpNamespace.__getattr__ = operation
        torch.library.register_fake = register


def _exists(operation: str) -> bool:
    return bool(torch._C._jit_get_schemas_for_operator(operation.partition(".")[0]))


def _triton(card: SimulatedCard) -> dict[str, Any]:
    class Kernel:
        def __init__(self, function: Body) -> None:
            self.fn = function

        def __getitem__(self, _grid: object) -> Body:
            return card.launch_unknown

    def jit(function: Body | None = None, **_: object) -> Any:
        return Kernel(function) if function else jit

    def unchanged(*_: object, **__: object) -> Body:
        return lambda kernel: kernel

    return {
        "__version__": "3.4.0",
        "jit": jit,
        "autotune": unchanged,
        "heuristics": unchanged,
        "cdiv": lambda a, b: -(-a // b),
        "next_power_of_2": lambda n: 1 << max(0, n - 1).bit_length(),
    }


def _flash(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *_: object, **__: object) -> Any:
    """Tokens come before heads here. Sequences of different lengths are laid end to end."""
    if q.dim() == 3:
        return _flash(q[None], k[None], v[None])[0]
    return Fused.apply(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), None).transpose(1, 2)


_FLASH_ATTENTION: dict[str, Any] = {
    "__version__": "2.8.3",
    **dict.fromkeys(("flash_attn_func", "flash_attn_varlen_func"), _flash),
    **dict.fromkeys(
        ("flash_attn_qkvpacked_func", "flash_attn_varlen_qkvpacked_func"),
        lambda qkv, *_, **__: _flash(*qkv.unbind(-3)),
    ),
    **dict.fromkeys(
        ("flash_attn_kvpacked_func", "flash_attn_varlen_kvpacked_func"),
        lambda q, kv, *_, **__: _flash(q, *kv.unbind(-3)),
    ),
}
