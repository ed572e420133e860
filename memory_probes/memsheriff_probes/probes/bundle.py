"""The probes as one file that Python can run, for machines that have nothing of ours installed."""

import io
import zipfile
from importlib.resources import files

_MAIN = """\
import sys

if sys.version_info < (3, 10):
    sys.stderr.write("memsheriff: probes need Python 3.10 or later; run this with a newer one\\n")
    sys.exit(2)

from memsheriff_probes.probes.command import main

sys.exit(main(sys.argv[1:]))
"""


def bundle() -> bytes:
    """A zipapp that takes the arguments of `memsheriff probe`. The same sources give the same bytes."""
    package = files("memsheriff_probes")
    sources = {"__main__.py": _MAIN.encode(), "memsheriff_probes/__init__.py": b""}
    sources["memsheriff_probes/redact.py"] = (package / "redact.py").read_bytes()
    for name, folder in (("probes", package / "probes"), ("probes/inside", package / "probes" / "inside")):
        for file in folder.iterdir():
            if file.name.endswith(".py"):
                sources[f"memsheriff_probes/{name}/{file.name}"] = file.read_bytes()
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, source in sorted(sources.items()):
            entry = zipfile.ZipInfo(name)  # dated 1980
            entry.create_system, entry.external_attr = 3, 0o644 << 16
            zipped.writestr(entry, source, zipfile.ZIP_DEFLATED, 9)
    return archive.getvalue()
