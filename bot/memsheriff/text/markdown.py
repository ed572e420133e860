"""Renders a document for GitHub, so that nothing quoted in it can act."""

import html
import re
from collections.abc import Sequence
from urllib.parse import quote

from memsheriff.text import document as doc
from memsheriff.text.document import Block, Document, Text
from memsheriff.text.inert import defused, encodable

MAX_LENGTH = 60_000  # GitHub refuses a body over 65,536 characters
_CUT = "_Parts were left out to fit GitHub's limit. The memsheriff page has them._"


def to_markdown(document: Document) -> str:
    parts = [encodable(_block(block)) for block in document]
    if sum(len(part) + 2 for part in parts) <= MAX_LENGTH:
        return "\n\n".join(parts)
    # Whole blocks go, the longest first, so that no fence or fold is left open.
    while sum(len(part) + 2 for part in parts) + len(_CUT) > MAX_LENGTH:
        parts.remove(max(parts, key=len))
    return "\n\n".join([*parts, _CUT])


def _block(block: Block) -> str:
    match block:
        case doc.Heading(text):
            return f"### {_text(text)}"
        case doc.Paragraph(text):
            return re.sub(r"^\s*/", r"\\/", _text(text))
        case doc.Bullets(items):
            return "\n".join(f"- {_text(item)}" for item in items)
        case doc.Excerpt(lines):
            # Other bots obey a line that starts with a slash, inside a fence too.
            body = re.sub(r"(?m)^(\s*)/", r"\1./", defused("\n".join("\n".join(lines).splitlines())))
            fence = _backticks(body, 3)
            return f"{fence}text\n{body}\n{fence}"
        case doc.Table(header, rows, numeric):
            rule = "|".join("--:" if column in numeric else "---" for column in range(len(header)))
            return "\n".join([_row(header), f"|{rule}|", *map(_row, rows)])
        case doc.Fold(summary, blocks):
            inside = "\n\n".join(map(_block, blocks))
            return f"<details>\n<summary>{html.escape(defused(summary))}</summary>\n\n{inside}\n\n</details>"


def _row(cells: Sequence[Text]) -> str:
    # A bar ends a cell even inside code. A backslash before it would cancel our escape.
    escaped = (_text(cell).replace("\\|", "\\ |").replace("|", "\\|") for cell in cells)
    return f"| {' | '.join(escaped)} |"


def _text(text: Text) -> str:
    match text:
        case str():
            return re.sub(r"([\\`*_\[\]<>&~$])", r"\\\1", defused(re.sub(r"\s", " ", text)))
        case doc.Code(quoted):
            # Other bots read the raw text, and a squash merge copies it into a commit's message.
            quoted = defused(" ".join(quoted.split())) or " "
            fence, pad = _backticks(quoted, 1), " " if "`" in quoted else ""
            return f"{fence}{pad}{quoted}{pad}{fence}"
        case doc.Strong(inner):
            return f"**{_text(inner)}**"
        case doc.Aside(inner):
            return f"<sub>{_text(inner)}</sub>"
        case doc.Link(inner):
            return f"[{_text(inner)}]({quote(text.url, safe='/:#?=&%+,@')})" if text.url else _text(inner)
        case tuple():
            return "".join(map(_text, text))


def _backticks(quoted: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", quoted))])
