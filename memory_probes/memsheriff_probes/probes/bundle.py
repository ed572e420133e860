"""The probes as one file that Python can run, for machines that have nothing of ours installed."""

import io
import zipfile
from collections.abc import Iterator
from importlib.resources import files
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Python 3.10 has it elsewhere
    from importlib.resources.abc import Traversable

_MAIN = """\
import sys

if sys.version_info < (3, 10):
    sys.stderr.write("memsheriff: probes need Python 3.10 or later; run this with a newer one\\n")
    sys.exit(2)

from memsheriff_probes.probes.command import main

sys.exit(main(sys.argv[1:]))
"""
_PARTS = ("probes", "engines", "redact.py", "shortages.py")


def bundle() -> bytes:
    """A zipapp that takes the arguments of `memsheriff probe`. The same sources give the same bytes."""
    package = files("memsheriff_probes")
    sources = {"__main__.py": _MAIN.encode(), "memsheriff_probes/__init__.py": b""}
    for part in _PARTS:
        sources.update(_sources(package / part, f"memsheriff_probes/{part}"))
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, source in sorted(sources.items()):
            entry = zipfile.ZipInfo(name)  # dated 1980
            entry.create_system, entry.external_attr = 3, 0o644 << 16
            zipped.writestr(entry, source, zipfile.ZIP_DEFLATED, 9)
    return archive.getvalue()


def _sources(entry: "Traversable", name: str) -> Iterator[tuple[str, bytes]]:
    if entry.is_dir():
        for inner in entry.iterdir():
            yield from _sources(inner, f"{name}/{inner.name}")
    elif name.endswith(".py"):
        yield name, entry.read_bytes()
