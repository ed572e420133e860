"""Keeps what is costly to make, by the hash of all that it was made from. The folder can be deleted."""

import contextlib
import os
import tempfile
from pathlib import Path


def folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "memsheriff")  # noqa: PTH111


def read(kind: str, key: str) -> bytes | None:
    try:
        return (folder() / kind / key).read_bytes()
    except OSError:
        return None


def write(kind: str, key: str, data: bytes) -> None:
    """Whole or not at all. Where nothing can be written, the work is only done again."""
    with contextlib.suppress(OSError):
        (place := folder() / kind).mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=place, delete=False) as file:
            file.write(data)
        Path(file.name).replace(place / key)
