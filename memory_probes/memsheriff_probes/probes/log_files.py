"""Reads a log's lines where the log reader, which needs a library, may not be installed."""

import gzip
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from memsheriff_probes.probes.request import BadProbeError

_LONGEST_LINE = 1 << 16

Unwrap = Callable[[Iterable[bytes]], Iterable[bytes]]  # from a file's chunks to those of its plain text


def log_file_lines(name: str, unwrap: Unwrap = iter) -> Iterator[str]:
    try:
        with Path(name).open("rb") if name != "-" else open(sys.stdin.fileno(), "rb", closefd=False) as file:
            plain = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            rest = b""
            for chunk in unwrap(iter(partial(plain.read, _LONGEST_LINE), b"")):
                *lines, rest = (rest[-_LONGEST_LINE:] + chunk).split(b"\n")
                yield from (line.decode(errors="replace").replace("\xa0", " ") for line in lines)
            yield rest.decode(errors="replace")
    except (OSError, EOFError, zlib.error) as error:
        raise BadProbeError(f"{name}: {getattr(error, 'strerror', None) or 'it is damaged'}") from error
