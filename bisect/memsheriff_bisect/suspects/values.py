"""What goes into a ranking, and what comes out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from memsheriff_bisect.suspects.files import Kind, kind_of
from memsheriff_bisect.suspects.lines import effective, is_routine
from memsheriff_bisect.suspects.source import imports, own_part, strings
from memsheriff_bisect.suspects.words import Phrase, spellings

_LONGEST_QUOTE = 140


@dataclass(frozen=True)
class FileDiff:
    """A file whose content could not be read, or was too large, has only its path."""

    path: str
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    scopes: tuple[str, ...] = ()  # the first line of each function or class that holds a change
    is_new: bool = False

    @cached_property
    def kind(self) -> Kind:
        is_submodule = any(line.startswith("Subproject commit ") for line in self.added[:1])
        return Kind.DEPENDENCY if is_submodule else kind_of(self.path)

    @cached_property
    def new(self) -> tuple[str, ...]:
        return effective(self.path, self.added, self.removed)

    @cached_property
    def old(self) -> tuple[str, ...]:
        return effective(self.path, self.removed, self.added)

    @property
    def is_cosmetic(self) -> bool:
        return bool(self.added or self.removed) and not (self.new or self.old)

    @property
    def is_routine(self) -> bool:
        """Only imports and log messages, which a sweeping commit changes in many files."""
        lines = (*self.new, *self.old)
        return self.path.endswith(".py") and bool(lines) and all(map(is_routine, lines))

    @cached_property
    def text(self) -> str:
        return "\n".join((*self.scopes, *self.new, *self.old))


@dataclass(frozen=True)
class Diff:
    sha: str
    subject: str
    files: tuple[FileDiff, ...]

    def of(self, *kinds: Kind) -> list[FileDiff]:
        return [file for file in self.files if file.kind in kinds and not file.is_cosmetic]


class Frame(NamedTuple):
    file: str
    function: str
    line: int = 0
    nearby: frozenset[str] = frozenset()  # the lines that lead up to it, at the bad commit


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
    case_source: str = ""  # the file of settings that the test's parameter names
    new_phrases: frozenset[Phrase] = frozenset()  # what the red log prints, and the baseline does not

    @property
    def test_file(self) -> str:
        return self.test.partition("[")[0].partition("::")[0]

    @property
    def test_function(self) -> str:
        return self.test.partition("[")[0].partition("::")[2].rpartition("::")[2]

    @property
    def parameters(self) -> str:
        return self.test.partition("[")[2].removesuffix("]")

    @cached_property
    def own_source(self) -> str:
        return own_part(self.test_source, self.test_function)

    @cached_property
    def imports(self) -> list[tuple[str, list[str]]]:
        return imports(self.own_source)

    @cached_property
    def terms(self) -> dict[str, str]:
        """Of the failure itself, each with its spelling."""
        moved = (*(setting.name for setting in self.settings), *self.readings)
        phrases = (self.error, *moved, self.job, self.model, self.test)
        return {term: word for phrase in phrases for term, word in spellings(phrase).items()}

    @cached_property
    def case_terms(self) -> dict[str, str]:
        """The further terms of what the failing test runs."""
        found = spellings(f"{strings(self.own_source)} {self.case_source}")
        return {term: word for term, word in found.items() if term not in self.terms}


class Sign(NamedTuple):
    """One thing that speaks for or against a commit. A strength of 1 is a clear instance of its kind."""

    kind: str
    strength: float
    reason: str


def strongest(groups: Iterable[Iterable[Sign]]) -> Iterator[Sign]:
    """One sign of each group, so that a commit gains nothing by repeating itself."""
    return filter(None, (max(group, key=lambda sign: sign.strength, default=None) for group in groups))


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
    # Only whole words, since half a secret is no longer recognised as one.
    return line if len(line) <= _LONGEST_QUOTE else line[:_LONGEST_QUOTE].rpartition(" ")[0] + "…"
