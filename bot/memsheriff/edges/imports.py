"""Makes a command import a scratch checkout's code, where Python would take a working copy's.

That is so after `pip install -e`. Each Python that the command may start is asked where it finds the
project's names, which holds for every kind of editable install.
"""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

ABSOLUTE_PATH = re.compile(r"(?<![\w./$}~-])/[^\s'\";:&|<>()$`]+")  # inside a shell's script
_COMPILED = (".c", ".cc", ".cpp", ".cu", ".pyx", ".rs")
_PYTHON = re.compile(r"python[\d.]*")
_DEEPEST_ROOT = 3  # folders above an importable name, as in `libs/core/src`
_PATIENCE_SECONDS = 60
# Finding a top-level name imports nothing. setuptools may map a name to a folder that has another.
_WHERE = """
import sys
sys.path[:] = filter(None, sys.path)
import importlib.util, json
names = set(json.load(sys.stdin))
for name, module in list(sys.modules.items()):
    if name.startswith("__editable__"):
        names.update(key for key in getattr(module, "MAPPING", ()) if "." not in key)
specs = filter(None, map(importlib.util.find_spec, names - {"__main__"}))
found = {s.name: [s.origin] if s.has_location else list(s.submodule_search_locations or ()) for s in specs}
print(json.dumps(found))
"""

Places = list[tuple[str, Path]]  # a name, and its file or folder


class ImportedElsewhereError(Exception):
    pass


class Imports:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self.environment = environment
        self._pythons = _pythons(command, environment.get("PATH"))
        self._known: dict[frozenset[str], Places] = {}

    def from_checkout(self, checkout: Path, files: Sequence[str]) -> dict[str, str]:
        """The environment in which the command imports these files of the checkout."""
        environment = dict(self.environment)
        editable = dict(_in_a_working_copy(self._places(files), checkout))
        roots = [own.parent for own in editable.values()]
        if _runs_from_source(files):  # then no Python need be asked, nor even known
            roots += [checkout / package.parent for package in _packages(files)]
        if roots:
            environment["PYTHONPATH"] = search_path(*dict.fromkeys(roots), environment.get("PYTHONPATH"))
        if not editable:
            return environment
        # Some build backends put a finder of their own ahead of the path.
        now = self._ask(frozenset(editable), environment)
        if missed := editable.keys() - {name for name, place in now if place.is_relative_to(checkout)}:
            raise ImportedElsewhereError(
                f"Python imports {min(missed)} from an editable install that PYTHONPATH does not override; "
                "uninstall it, and let the command install the checkout"
            )
        return environment

    def installed_copies(self, files: Sequence[str]) -> list[str]:
        """Those that stay ahead of the checkout, which lacks what they have compiled."""
        names = set() if _runs_from_source(files) else {package.name for package in _packages(files)}
        return sorted(name for name, place in self._places(files) if name in names and _is_installed(place))

    def _places(self, files: Sequence[str]) -> Places:
        paths = (PurePosixPath(file).with_suffix("") for file in files if file.endswith(".py"))
        names = frozenset(
            part for path in paths for part in path.parts[: _DEEPEST_ROOT + 1] if part.isidentifier()
        )
        if names not in self._known:
            self._known[names] = self._ask(names, self.environment) if names else []
        return self._known[names]

    def _ask(self, names: frozenset[str], environment: Mapping[str, str]) -> Places:
        places = []
        for python in self._pythons:
            try:
                answer = subprocess.run(
                    [python, "-c", _WHERE],
                    input=json.dumps(sorted(names)),
                    env=environment,
                    cwd="/",  # so that a relative entry of PYTHONPATH finds no working copy
                    capture_output=True,
                    text=True,
                    timeout=_PATIENCE_SECONDS,
                    check=True,
                )
                found = json.loads(answer.stdout.rstrip().rpartition("\n")[2])
            except (OSError, subprocess.SubprocessError, ValueError):
                continue  # a Python that cannot answer this will not run the command either
            places += [(name, _unit(Path(place))) for name, own in found.items() for place in own]
        return places


def _runs_from_source(files: Sequence[str]) -> bool:
    return not any(file.endswith(_COMPILED) for file in files)


def _packages(files: Sequence[str]) -> list[PurePosixPath]:
    """Those at the root, or under `src`."""
    folders = (PurePosixPath(file).parent for file in files if file.endswith("/__init__.py"))
    return [folder for folder in folders if str(folder.parent) in (".", "src") and folder.name != "tests"]


def search_path(*entries: str | Path | None) -> str:
    return os.pathsep.join(map(str, filter(None, entries)))


def _pythons(command: Sequence[str], path: str | None) -> list[str]:
    """Those that the command names, or else the one beside its program and the one on the path."""
    inside = [Path(found) for word in command for found in ABSOLUTE_PATH.findall(word)]
    words = [*command, *(str(p.with_name("python") if p.name == "activate" else p) for p in inside)]
    named = [word for word in words if _PYTHON.fullmatch(Path(word).name)]
    beside = Path(shutil.which(command[0], path=path) or "").parent / "python3"
    found = (shutil.which(name, path=path) for name in named or (str(beside), "python3"))
    return list(dict.fromkeys(str(Path(python).absolute()) for python in found if python))


def _unit(place: Path) -> Path:
    """A package's folder, or a module's file."""
    return place.parent if place.stem == "__init__" else place


def _in_a_working_copy(places: Places, checkout: Path) -> Iterator[tuple[str, Path]]:
    """The names that come from some clone, each with the checkout's file or folder of the same path."""
    for name, place in places:
        real = _unit(
            (place / "__init__.py" if place.is_dir() else place).resolve()
        )  # some installs are links
        top = next((folder for folder in real.parents if (folder / ".git").exists()), None)
        if top and not _is_installed(real) and (own := checkout / real.relative_to(top)).exists():
            yield name, own


def _is_installed(place: Path) -> bool:
    return place.parent.name in ("site-packages", "dist-packages")
