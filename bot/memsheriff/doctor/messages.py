"""The checks of the channels for messages."""

from collections.abc import Iterator

from memsheriff.config import Settings
from memsheriff.doctor.check import Check, Health
from memsheriff.model.errors import MemsheriffError
from memsheriff.notify.chat import chats_of
from memsheriff.report.notices import TEST_MESSAGE

_NAME = "Messages"


def message_checks(settings: Settings, *, send: bool = False) -> Iterator[Check]:
    """Only with `send` does anything leave this machine."""
    if not (chats := chats_of(settings)):
        advice = "Set `MEMSHERIFF_NOTIFY_URLS` to be told in chat or by mail."
        yield Check(_NAME, Health.PROBLEM if send else Health.OK, "No channel is set.", advice)
    for chat in chats:
        try:
            if send:
                chat.send(TEST_MESSAGE)
                yield Check(_NAME, Health.OK, f"{chat.name} took a test message.")
            else:
                advice = "`memsheriff doctor --send-test` tries it."
                yield Check(_NAME, Health.OK, f"{chat.name} is well formed.", advice)
        except MemsheriffError as error:
            yield Check(_NAME, Health.PROBLEM, f"{error}.")
