"""Turns a log, in whatever form someone has it, into plain UTF-8 bytes."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

from memsheriff_probes.logs.scan import CHUNK

# Twice the most that Buildkite keeps of one job.
MAX_LOG_BYTES = 2 << 30
_SNIFF = 4096
_JSON_SNIFF = 1 << 18  # the other fields may come before the content
_JSON_VALUE = rb'"(?:[^"\\]|\\.)*+"|[\w.+-]+|\[[^\]]*\]|\{[^{}]*\}'
_JSON_CONTENT = re.compile(rb'\s*\{\s*(?:"[\w-]+"\s*:\s*(?:%s)\s*,\s*)*?"content"\s*:\s*"' % _JSON_VALUE)
_OTHER_FILES = (
    b"\x89PNG",
    b"\xff\xd8\xff",
    b"%PDF-",
    b"PK\x03\x04",
    b"\x7fELF",
    b"\xfd7zXZ",
    b"\x28\xb5\x2f\xfd",
)


class UnreadableLogError(ValueError):
    """The input is no log. The message completes a sentence that starts with its name."""


def too_large() -> UnreadableLogError:
    return UnreadableLogError(f"is larger than the limit of {MAX_LOG_BYTES >> 30} GiB")


def plain_bytes(chunks: Iterable[bytes]) -> Iterator[bytes]:
    head, rest = _peek(chunks)
    if head.startswith(b"\x1f\x8b"):
        head, rest = _peek(_gunzip(rest))
    rest = _limited(rest)
    # Text in UTF-16 or UTF-32 is full of zeros. A few are the stray bytes of a process that crashed.
    encoding = json.detect_encoding(head if head.count(0) > len(head) / 8 else head.replace(b"\0", b""))
    if encoding != "utf-8":
        head, rest = _peek(text.encode() for text in codecs.iterdecode(rest, encoding, "replace"))
    if _is_binary(head):
        raise UnreadableLogError("is a binary file, not a log")
    if head.lstrip().startswith(b"{"):
        head, rest = _peek(rest, _JSON_SNIFF)
        if (opening := _JSON_CONTENT.match(head)) and _is_one_object(head):
            rest = _json_string(chain([next(rest)[opening.end() :]], rest))
    return _with_plain_spaces(rest)


def _with_plain_spaces(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """A paste from a web page can have no-break spaces, which would hide every message."""
    carried = b""
    for chunk in chunks:
        chunk, carried = carried + chunk, b""
        if b"\xc2" in chunk:
            cut = len(chunk) - chunk.endswith(b"\xc2")
            chunk, carried = chunk[:cut].replace(b"\xc2\xa0", b" "), chunk[cut:]
        yield chunk


def _peek(chunks: Iterable[bytes], size: int = _SNIFF) -> tuple[bytes, Iterator[bytes]]:
    """The first bytes, and the whole stream again, whose first chunk holds them all."""
    rest, first = iter(chunks), b""
    for chunk in rest:
        first += chunk
        if len(first) >= size:
            break
    return first[:size], chain([first], rest)


def _limited(chunks: Iterable[bytes]) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size > MAX_LOG_BYTES:
            raise too_large()
        yield chunk


class _Stream(io.RawIOBase):
    """Chunks as a file, for a library that reads one."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._chunk = filter(None, chunks), io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (size := self._chunk.readinto(buffer)):
            self._chunk = io.BytesIO(next(self._chunks, b""))
        return size or self._chunk.readinto(buffer)


def _gunzip(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """A cut-off archive gives what it holds, as a cut-off log does. Junk after a whole one is dropped."""
    archive = gzip.GzipFile(fileobj=io.BufferedReader(_Stream(chunks)))
    try:
        yield from iter(partial(archive.read1, CHUNK), b"")
    except EOFError:
        return
    except (gzip.BadGzipFile, zlib.error) as error:
        if not str(error).startswith("Not a gzipped file"):
            raise UnreadableLogError(f"is a damaged gzip file ({error})") from error


def _is_binary(head: bytes) -> bool:
    # A crashed process can leave a few stray bytes in a real log, so one NUL proves nothing.
    controls = len(re.findall(rb"[\x00-\x06\x0e-\x1a\x1c-\x1f]", head))
    return head.startswith(_OTHER_FILES) or controls > max(2, len(head) / 20)


def _is_one_object(head: bytes) -> bool:
    """A log's first line can be JSON too, but then more follows it."""
    text = head.decode(errors="replace").strip()
    try:
        value, end = json.JSONDecoder(strict=False).raw_decode(text)
    except json.JSONDecodeError as error:
        is_cut = error.msg.startswith("Unterminated") or error.pos > len(text) - len("\\ud83d\\ude00")
        return is_cut or "\n" not in text
    except (RecursionError, ValueError):
        return False
    return end == len(text) or "header_times" in value


def _json_string(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The value of a JSON string whose opening quote has been read, a piece at a time."""
    decoder, carried = json.JSONDecoder(strict=False), ""
    for text in codecs.iterdecode(chunks, "utf-8", "replace"):
        text = carried + text
        cut = _before_open_escape(text)
        quoted, carried = f'"{text[:cut]}"', text[cut:]
        try:
            value, end = decoder.raw_decode(quoted)
        except ValueError as error:
            raise UnreadableLogError("looks like Buildkite's JSON form, but is not valid JSON") from error
        yield value.encode(errors="replace")
        if end < len(quoted):
            return


def _before_open_escape(text: str) -> int:
    """Where to cut so as not to split an escape, or the two halves of a surrogate pair."""
    cut = len(text)
    for unfinished in (r"\\(?:u[0-9a-fA-F]{0,3})?\Z", r"\\u[dD][89abAB][0-9a-fA-F]{2}\Z"):
        if found := re.compile(unfinished).search(text, max(0, cut - 6), cut):
            before = text[: found.start()]
            if (len(before) - len(before.rstrip("\\"))) % 2 == 0:
                cut = found.start()
    return cut
