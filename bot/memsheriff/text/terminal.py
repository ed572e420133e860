"""Renders a document with Rich."""

from collections.abc import Iterator

from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.style import Style
from rich.table import Table as RichTable
from rich.text import Text as RichText

from memsheriff.text import document as doc
from memsheriff.text.document import Block, Document, Text
from memsheriff.text.inert import encodable
from memsheriff_probes.logs.framing import printable


def print_document(document: Document, *, unfold: bool = False) -> None:
    console = Console(highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = max(console.width, 140)
    for index, part in enumerate(part for block in document for part in _block(block, unfold)):
        if index:
            console.print()
        console.print(part, soft_wrap=isinstance(part, RichText) and not console.is_terminal)


def _block(block: Block, unfold: bool) -> Iterator[RenderableType]:
    match block:
        case doc.Heading(text):
            yield RichText.assemble("━━ ", _text(text), style="bold")
        case doc.Paragraph(text):
            yield _text(text)
        case doc.Bullets(items):
            yield RichText("\n").join(RichText.assemble("• ", _text(item)) for item in items)
        case doc.Excerpt(lines):
            yield Padding(RichText("\n".join(map(printable, lines)), style="red"), (0, 0, 0, 4), expand=False)
        case doc.Table():
            yield _table(block)
        case doc.Fold(summary, blocks):
            yield RichText(f"▾ {summary}" if unfold else f"▸ {summary} (--full shows this)", style="dim")
            for inner in blocks if unfold else ():
                yield from _block(inner, unfold)


def _table(table: doc.Table) -> RichTable:
    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column, title in enumerate(table.header):
        drawn.add_column(
            _text(title), justify="right" if column in table.numeric else "left", overflow="fold"
        )
    for row in table.rows:
        drawn.add_row(*map(_text, row))
    return drawn


def _text(text: Text) -> RichText:
    match text:
        case str():
            return RichText("".join(c if c.isprintable() else " " for c in text))
        case doc.Code(quoted):
            return RichText(encodable(printable(quoted)), style="cyan")
        case doc.Strong(inner):
            return RichText.assemble(_text(inner), style="bold")
        case doc.Aside(inner):
            return RichText.assemble(_text(inner), style="dim")
        case doc.Link(inner):
            return RichText.assemble(_text(inner), style=Style(link=text.url))
        case tuple():
            return RichText.assemble(*map(_text, text))
