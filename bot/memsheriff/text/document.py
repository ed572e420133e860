"""The model that every report is written in. It holds text and structure, and never markup."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import LiteralString


@dataclass(frozen=True)
class Code:
    """Anything quoted from a log, a commit or a pipeline."""

    text: str


@dataclass(frozen=True)
class Strong:
    text: "Text"


@dataclass(frozen=True)
class Aside:
    text: "Text"


@dataclass(frozen=True)
class Link:
    text: "Text"
    address: str | None

    @property
    def url(self) -> str | None:
        """Addresses come from payloads, and only web ones may become links."""
        address = self.address or ""
        return address if address.startswith(("http://", "https://")) and address.isprintable() else None


Text = str | Code | Strong | Aside | Link | tuple["Text", ...]


@dataclass(frozen=True)
class Heading:
    text: Text


@dataclass(frozen=True)
class Paragraph:
    text: Text


@dataclass(frozen=True)
class Bullets:
    items: Sequence[Text]


@dataclass(frozen=True)
class Excerpt:
    lines: tuple[str, ...]


@dataclass(frozen=True)
class Table:
    header: Sequence[Text]
    rows: Sequence[Sequence[Text]]
    numeric: Collection[int] = ()  # columns to align right


@dataclass(frozen=True)
class Fold:
    summary: str
    blocks: Sequence["Block"]


Block = Heading | Paragraph | Bullets | Excerpt | Table | Fold
Document = tuple[Block, ...]


def joined(items: Iterable[Text], separator: str = ", ") -> Text:
    return tuple(part for item in items for part in (separator, item))[1:]


def with_code(sentence: str) -> Text:
    """For stored reasons, which set what they quote in backticks."""
    return tuple(Code(part) if index % 2 else part for index, part in enumerate(sentence.split("`")) if part)


def phrase(template: LiteralString, *parts: Text) -> Text:
    """Our own words, with `code`, **bold**, and a {} for each part. No part is ever read for such marks."""
    unused = iter(parts)

    def filled(span: str) -> Text:
        first, *rest = map(with_code, span.split("{}"))
        return (first, *((next(unused), words) for words in rest))

    spans = map(filled, template.split("**"))
    return tuple(Strong(span) if index % 2 else span for index, span in enumerate(spans))


def say(template: LiteralString, *parts: Text) -> Paragraph:
    return Paragraph(phrase(template, *parts))


def sentences(stored: Iterable[str]) -> list[Block]:
    """A list of them, unless there are none."""
    return [Bullets(items)] if (items := list(map(with_code, stored))) else []


def first_of(items: Sequence[Text], most: int) -> Bullets:
    return Bullets([*items[:most], *([f"and {len(items) - most} more"] if len(items) > most else [])])


def plain(text: Text) -> str:
    if isinstance(text, tuple):
        return "".join(map(plain, text))
    return text if isinstance(text, str) else plain(text.text)
