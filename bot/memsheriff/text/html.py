"""Renders a document for the page. `Markup.format` escapes every argument that is not markup already."""

from collections.abc import Collection, Iterable, Sequence

from markupsafe import Markup, escape

from memsheriff.text import document as doc
from memsheriff.text.document import Block, Text
from memsheriff.text.inert import encodable


def to_html(document: Iterable[Block]) -> Markup:
    return Markup("\n").join(map(_block, document))


def text_to_html(text: Text) -> Markup:
    match text:
        case str():
            return escape(text)
        case doc.Code(quoted):
            return Markup("<code>{}</code>").format(encodable(quoted))
        case doc.Strong(inner):
            return Markup("<strong>{}</strong>").format(text_to_html(inner))
        case doc.Aside(inner):
            return Markup("<small>{}</small>").format(text_to_html(inner))
        case doc.Link(inner):
            label = text_to_html(inner)
            return (
                Markup('<a href="{}" rel="noreferrer">{}</a>').format(text.url, label) if text.url else label
            )
        case tuple():
            return Markup().join(map(text_to_html, text))


def _block(block: Block) -> Markup:
    match block:
        case doc.Heading(text):
            return Markup("<h2>{}</h2>").format(text_to_html(text))
        case doc.Paragraph(text):
            return Markup("<p>{}</p>").format(text_to_html(text))
        case doc.Bullets(items):
            return Markup("<ul>{}</ul>").format(
                Markup().join(Markup("<li>{}</li>").format(text_to_html(i)) for i in items)
            )
        case doc.Excerpt(lines):
            return Markup("<pre>{}</pre>").format("\n".join(lines))
        case doc.Table(header, rows, numeric):
            body = Markup().join(_row("td", row, numeric) for row in rows)
            table = (
                '<div class="scrolls" tabindex="0"><table><thead>{}</thead><tbody>{}</tbody></table></div>'
            )
            return Markup(table).format(_row("th", header, numeric), body)
        case doc.Fold(summary, blocks):
            return Markup("<details><summary>{}</summary>{}</details>").format(summary, to_html(blocks))


def _row(tag: str, cells: Sequence[Text], numeric: Collection[int]) -> Markup:
    cell = Markup('<{0} class="{1}">{2}</{0}>')
    drawn = (
        cell.format(tag, "number" if i in numeric else "text", text_to_html(c)) for i, c in enumerate(cells)
    )
    return Markup("<tr>{}</tr>").format(Markup().join(drawn))
