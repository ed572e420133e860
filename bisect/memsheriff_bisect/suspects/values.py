"""What goes into a ranking, and what comes out."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from memsheriff_bisect.suspects.files import Kind, kind_of

_LONGEST_QUOTE = 120


@dataclass(frozen=True)
class FileDiff:
    """A file whose content could not be read, or was too large, has only its path."""

    path: str
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    scopes: tuple[str, ...] = ()  # the first line of each function or class that holds a change

    @cached_property
    def kind(self) -> Kind:
        return kind_of(self.path)

    @cached_property
    def text(self) -> str:
        return "\n".join((*self.scopes, *self.added, *self.removed))


@dataclass(frozen=True)
class Diff:
    sha: str
    subject: str
    files: tuple[FileDiff, ...]

    def of(self, *kinds: Kind) -> list[FileDiff]:
        return [file for file in self.files if file.kind in kinds]


class Frame(NamedTuple):
    file: str
    function: str


class Moved(NamedTuple):
    """A setting that differs from the baseline's."""

    name: str
    before: str
    after: str


@dataclass(frozen=True)
class Clues:
    job: str = ""
    test: str = ""  # as pytest names it: file::function[parameters]
    error: str = ""
    frames: tuple[Frame, ...] = ()  # innermost last
    model: str = ""
    hardware: str = ""
    is_memory: bool = False
    settings: tuple[Moved, ...] = ()
    readings: tuple[str, ...] = ()  # the metrics that moved
    test_source: str = ""

    @property
    def test_file(self) -> str:
        return self.test.partition("[")[0].partition("::")[0]

    @property
    def test_function(self) -> str:
        return self.test.partition("[")[0].partition("::")[2].rpartition("::")[2]

    @property
    def parameters(self) -> str:
        return self.test.partition("[")[2].removesuffix("]")


class Sign(NamedTuple):
    """One thing that speaks for or against a commit. A strength of 1 is a clear instance of its kind."""

    kind: str
    strength: float
    reason: str


@dataclass(frozen=True)
class Suspect:
    sha: str
    weight: float
    reasons: tuple[str, ...]  # strongest first; what they quote is in backticks


def quoted(*texts: str) -> str:
    """One printable line, in which nothing quoted can close its own backticks."""
    return ", ".join(f"`{_inert(text)}`" for text in texts[:4])


def _inert(text: str) -> str:
    line = " ".join("".join(c if c.isprintable() and c != "`" else " " for c in text).split())
    return line if len(line) <= _LONGEST_QUOTE else line[: _LONGEST_QUOTE - 1] + "…"
