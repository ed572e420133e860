"""Report text inside a view: links and code on a page, plain words in JSON."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import PlainSerializer

from memsheriff.text.document import Text, plain

if TYPE_CHECKING:
    Rich = Text
else:
    Rich = Annotated[Any, PlainSerializer(plain, return_type=str)]


class Tone(StrEnum):
    BAD = "bad"
    WARN = "warn"
    GOOD = "good"
    BUSY = "busy"
    PLAIN = "plain"
