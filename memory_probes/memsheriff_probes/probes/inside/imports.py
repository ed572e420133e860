"""Changes what a project's imports find: modules are replaced, amended once they have run, or hidden."""

import hashlib
import importlib.abc
import importlib.machinery
import importlib.util
import marshal
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from types import CodeType, ModuleType
from typing import Any

from memsheriff_probes.probes import cache

Amend = Callable[[Any], None]


def fill(module: ModuleType, **values: object) -> None:
    vars(module).update(values)


class Imports(importlib.abc.MetaPathFinder):
    def __init__(self, package: str | None = None) -> None:
        """The bytecode of `package` is cached by its source, so that no checkout is compiled again."""
        self._package = package
        self._amendments: defaultdict[str, list[Amend]] = defaultdict(list)
        self._stand_ins: list[tuple[re.Pattern[str], Amend]] = []
        sys.meta_path.insert(0, self)

    def amend(self, name: str, amend: Amend) -> None:
        self._amendments[name].append(amend)

    def override(self, name: str, **values: object) -> None:
        self.amend(name, lambda module: fill(module, **values))

    def stand_in(self, pattern: str, amend: Amend = lambda _: None) -> None:
        """Modules with such names start empty, whether they exist or not."""
        self._stand_ins.append((re.compile(pattern), amend))

    def hide(self, *names: str) -> None:
        for name in names:
            sys.modules[name] = None  # type: ignore[assignment]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        for pattern, amend in self._stand_ins:
            if pattern.fullmatch(name):
                return importlib.machinery.ModuleSpec(name, _StandIn(amend), is_package=True)
        if name.partition(".")[0] != self._package and name not in self._amendments:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec and spec.origin and type(spec.loader) is importlib.machinery.SourceFileLoader:
            spec.loader = _Amended(name, spec.origin, self._amendments.get(name, ()))
        return spec


class _StandIn(importlib.abc.Loader):
    def __init__(self, amend: Amend) -> None:
        self._amend = amend

    def exec_module(self, module: ModuleType) -> None:
        self._amend(module)


class _Amended(importlib.machinery.SourceFileLoader):
    def __init__(self, name: str, path: str, amendments: Sequence[Amend]) -> None:
        super().__init__(name, path)
        self._amendments = amendments

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        for amend in self._amendments:
            amend(module)

    def get_code(self, name: str) -> CodeType:
        source = self.get_data(self.path)
        key = hashlib.sha256(importlib.util.MAGIC_NUMBER + source).hexdigest()
        if stored := cache.read("bytecode", key):
            return _at(marshal.loads(stored), self.path)
        code: CodeType = compile(source, self.path, "exec", dont_inherit=True, optimize=0)
        cache.write("bytecode", key, marshal.dumps(code))
        return code


def _at(code: CodeType, file: str) -> CodeType:
    if code.co_filename == file:
        return code
    inner = tuple(_at(each, file) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_filename=file, co_consts=inner)
