"""What the failing test's source says that it runs."""

import re

_DEFINITION = re.compile(r"\n\n+(?=\S)")
_TEST = re.compile(r"^(?:async )?def test_", re.MULTILINE)
_STRING = re.compile(r'"([^"\s]{2,80})"')
_IMPORT = re.compile(r"^[ \t]*(?:from ([\w.]+) import (\([^()]*\)|.*)|import ([\w.]+))", re.MULTILINE)
_PATCH = re.compile(r"""\b(?:patch|setattr)\(\s*["'](\w[\w.]{0,200})\.(\w+)["']""")


def own_part(source: str, function: str) -> str:
    """Without the file's other tests. Its imports, constants, fixtures and helpers stay."""
    own = f"def {function}("
    if own not in source:
        return source
    return "\n\n".join(part for part in _DEFINITION.split(source) if own in part or not _TEST.search(part))


def strings(source: str) -> str:
    """Those of one word, which name models, backends and methods."""
    return " ".join(_STRING.findall(source))


def imports(source: str) -> list[tuple[str, list[str]]]:
    """Modules, as paths, with the names taken from each or patched in it. A name may be a module too."""
    found = []
    for package, listed, whole in _IMPORT.findall(source):
        path, names = (package or whole).strip(".").replace(".", "/"), re.findall(r"\w+", listed)
        if not package.startswith("."):
            found += [(path, names), *((f"{path}/{name}", []) for name in names)]
    for owner, name in _PATCH.findall(source):
        parts = owner.split(".")
        module = parts[:-1] if parts[-1][:1].isupper() else parts  # a method's owner is a class
        found.append(("/".join(module), [name]))
    return found
