"""Applies splices, and refuses a result that no longer parses."""

import json
import warnings
from collections.abc import Sequence

import yaml

from memsheriff.edges.git.repository import Entry
from memsheriff.edges.git.workbench import Workbench
from memsheriff.patches.source.edits import Splice, spliced
from memsheriff.patches.source.formatter import formatted, ruff
from memsheriff.patches.source.python import PythonFile
from memsheriff.patches.source.yaml_settings import SUFFIXES
from memsheriff.text.inert import quoted


class BrokenEditError(Exception):
    pass


def edited(bench: Workbench, path: str, splices: Sequence[Splice]) -> Entry:
    before = bench.read(path) or ""
    after = spliced(before, splices)
    if after == before or not is_sound(bench, path, after):
        raise BrokenEditError(f"{quoted(path)} is laid out in a way that cannot be edited safely")
    return bench.rewritten(path, formatted(bench, path, after, splices))


def is_sound(bench: Workbench, path: str, after: str) -> bool:
    """Whether a file's new text parses, if its present one does."""
    before = bench.read(path) or ""
    if path.endswith(".py"):
        return _compiles(after) or (not _compiles(before) and (_parses(after) or not _parses(before)))
    return not path.endswith(SUFFIXES) or _loads(after) or not _loads(before)


def loses_a_name(bench: Workbench, path: str, after: str) -> bool:
    """Whether Python's new text uses a name that nothing defines any more. A run may never get there."""
    return path.endswith(".py") and bool(_undefined_in(after) - _undefined_in(bench.read(path) or ""))


def _undefined_in(text: str) -> set[str]:
    said = ruff("check", "--select=F821", "--output-format=json", text=text).stdout
    return {finding["message"] for finding in json.loads(said or b"[]")}


def _compiles(text: str) -> bool:
    """It catches a repeated keyword, which a parser lets by. Nothing is run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(text, "<edit>", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError):
        return False
    return True


def _parses(text: str) -> bool:
    """For syntax that is newer than our own interpreter."""
    return PythonFile.parse("", text) is not None


def _loads(text: str) -> bool:
    try:
        list(yaml.compose_all(text, yaml.SafeLoader))
    except (yaml.YAMLError, RecursionError):
        return False
    return True
