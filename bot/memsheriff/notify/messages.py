"""Keeps one message for each name on a channel. A new channel is a file here, with a `Channel` in it."""

import hashlib
from typing import Protocol

from memsheriff.context import ProjectContext
from memsheriff.model.reasons import Reason
from memsheriff.store.messages import Messages
from memsheriff.text.document import Document
from memsheriff.text.markdown import to_markdown


class Channel(Protocol):
    @property
    def address(self) -> str:
        """It is stored, so it must stay the same from release to release."""

    def put(self, context: ProjectContext, name: str, markdown: str, *, may_create: bool) -> Reason | None:
        """Makes the message of that name say this. Safe to repeat. Gives the reason for a refusal."""


def keep(
    context: ProjectContext, channel: Channel, name: str, document: Document, *, insist: bool = False
) -> Reason | None:
    """Sends only what has changed. A message that a person has deleted stays deleted, unless `insist`."""
    store, key = Messages(context.database, context.pipeline), f"{channel.address} {name}"
    markdown, last = to_markdown(document), store.digest(key)
    if (digest := hashlib.sha256(markdown.encode()).hexdigest()) == last and not insist:
        return None
    refusal = channel.put(context, name, markdown, may_create=insist or last is None)
    store.save(key, digest)
    return refusal


def was_sent(context: ProjectContext, channel: Channel, name: str) -> bool:
    return Messages(context.database, context.pipeline).digest(f"{channel.address} {name}") is not None
