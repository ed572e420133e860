"""Keeps one message for each name on a channel. A new channel is a file here, with a `Channel` in it."""

import hashlib
from collections.abc import Collection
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

    def put(
        self, context: ProjectContext, name: str, document: Document, *, may_create: bool
    ) -> Reason | None:
        """Makes the message of that name say this. Safe to repeat. Gives the reason for a refusal."""


def keep(
    context: ProjectContext,
    channel: Channel,
    name: str,
    document: Document,
    *,
    insist: bool = False,
    also_says: Collection[str] = (),
) -> Reason | None:
    """Sends only what has changed. A message that a person has deleted stays deleted, unless `insist`.

    The messages named in `also_says` count as sent with it.
    """
    store, key = Messages(context.database, context.pipeline), f"{channel.address} {name}"
    digest, last = hashlib.sha256(to_markdown(document).encode()).hexdigest(), store.digest(key)
    if digest == last and not insist:
        return None
    refusal = channel.put(context, name, document, may_create=insist or last is None)
    store.save([key, *(f"{channel.address} {other}" for other in also_says)], digest)
    return refusal


def count_as_sent(context: ProjectContext, channel: Channel, name: str) -> None:
    Messages(context.database, context.pipeline).save([f"{channel.address} {name}"], "")


def sent_names(context: ProjectContext, channel: Channel) -> set[str]:
    prefix = f"{channel.address} "
    return {key.removeprefix(prefix) for key in Messages(context.database, context.pipeline).keys(prefix)}


def was_sent(context: ProjectContext, channel: Channel, name: str) -> bool:
    return Messages(context.database, context.pipeline).digest(f"{channel.address} {name}") is not None
