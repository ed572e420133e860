"""Renders a document as plain text for chat and mail, so that no quotation can ping or hide a link."""

import re
from collections.abc import Iterator

from memsheriff.text import document as doc
from memsheriff.text.document import Block, Document, Text
from memsheriff.text.inert import quoted

# A space after any of these disarms it: `@everyone` and `<@&role>` in Discord, which Apprise leaves alone;
# `<!channel>` and `<https://…|label>` in Slack and its likes; `[label](https://…)` wherever Markdown is read.
_ACTS = re.compile(r"@(?=[\w&!])|<(?=[!@#]|\w+:)|\](?=\()")
_CUT = "… The rest is left out."


def to_chat(document: Document, longest: int) -> str:
    """If it is too long, whole lines go from its end."""
    text = "\n".join(line for block in document for line in _lines(block)).strip()
    if len(text) <= longest:
        return text
    head = text[: longest - len(_CUT) - 1]
    whole_lines = head.rpartition("\n")[0].rstrip()
    return f"{whole_lines or head}\n{_CUT}"


def text_to_chat(text: Text) -> str:
    return _ACTS.sub(r"\g<0> ", _text(text))


def _lines(block: Block) -> Iterator[str]:
    match block:
        case doc.Heading(text):
            yield from ("", f"{text_to_chat(text)}:")
        case doc.Paragraph(text):
            yield text_to_chat(text)
        case doc.Bullets(items):
            yield from (f"• {text_to_chat(item)}" for item in items)
        case _:
            raise TypeError(f"a message has no room for a {type(block).__name__}")


def _text(text: Text) -> str:
    match text:
        case str():
            return re.sub(r"\s", " ", text)
        case doc.Code(inner):
            return quoted(inner)
        case doc.Strong(inner) | doc.Aside(inner) | doc.Link(inner):
            return _text(inner)
        case tuple():
            return "".join(map(_text, text))
