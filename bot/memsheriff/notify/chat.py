"""Slack, Discord, mail, webhooks and all else that Apprise reaches, as a channel."""

import hashlib
import logging
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from memsheriff.config import Settings
from memsheriff.context import ProjectContext, reveal
from memsheriff.model.errors import BadInputError, OutsideError
from memsheriff.text.chat import text_to_chat, to_chat
from memsheriff.text.document import Document, Heading

if TYPE_CHECKING:
    from apprise import NotifyBase

_LONGEST = 4000  # characters. Nobody reads more in a chat, and the build's page has it all
_SHORTEST = 60  # even beside a long title, in a text message
_PATIENCE_SECONDS = 15  # inside the time for which a stopping worker waits
# As in Apprise's own lists. Taken for a part of the URL before it, one would be sent to that one's host.
_BETWEEN_URLS = re.compile(r"[\s,;]+(?=\w+://|$)|\s+")

# Its lines can quote any part of a URL, and most parts are secrets.
logging.getLogger("apprise").propagate = False


@dataclass(frozen=True)
class Chat:
    number: int  # its URL's place in the setting, from 1. Errors name it by this
    url: str = field(repr=False)

    @property
    def address(self) -> str:
        return f"chat {hashlib.sha256(self.url.encode()).hexdigest()[:16]}"

    @property
    def name(self) -> str:
        return f"URL {self.number} ({self._service().service_name})"

    def put(self, context: ProjectContext, name: str, document: Document, *, may_create: bool) -> None:
        """What was sent cannot be edited."""
        if may_create:
            self.send(document)

    def send(self, document: Document) -> None:
        """The document's first block is its title."""
        from apprise import Apprise, NotifyFormat

        heading, service = document[0], self._service()
        assert isinstance(heading, Heading), "every message has a title"
        title, complaints = text_to_chat(heading.text), list[str]()
        room = min(service.body_maxlen, _LONGEST) - len(title) - len("\r\n")  # many put both in one text
        is_sent = Apprise(service).notify(
            to_chat(document[1:], max(room, _SHORTEST)),
            title,
            body_format=NotifyFormat.TEXT,  # undeclared, Slack's plugin would restore `<!channel>`
            timeout=_PATIENCE_SECONDS,
            log_callback=lambda entry, _: complaints.append(entry.message),
        )
        if not is_sent:
            status = re.search(r"error=(\d{3})\b", " ".join(complaints))
            cause = f"it answered {status[1]}" if status else "it could not be reached, or refused"
            raise OutsideError(f"MEMSHERIFF_NOTIFY_URLS: {self.name} took no message: {cause}")

    def _service(self) -> "NotifyBase":
        from apprise import Apprise, AppriseAsset  # which is slow to load, and most commands send nothing

        # Without the blanks, each message would link to Apprise's own pictures.
        asset = AppriseAsset(app_id="memsheriff", app_desc="memsheriff", image_url_mask="", image_url_logo="")
        if (service := Apprise.instantiate(self.url, asset)) is None:
            raise BadInputError(f"MEMSHERIFF_NOTIFY_URLS: URL {self.number} is not one that Apprise can use")
        return service


def chats_of(settings: Settings) -> list[Chat]:
    urls = dict.fromkeys(filter(None, _BETWEEN_URLS.split(reveal(settings.notify_urls) or "")))
    return [Chat(number, url) for number, url in enumerate(urls, 1)]
