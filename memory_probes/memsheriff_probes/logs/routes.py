"""Gathers every anchor into one scanner, and says what a line with some of them needs looking at for."""

from dataclasses import dataclass
from functools import lru_cache

from memsheriff_probes.logs import (
    cards,
    commands,
    endings,
    error_lines,
    metric_lines,
    probe_lines,
    pytest_lines,
    tracebacks,
    unittest_lines,
)
from memsheriff_probes.logs.formats import CATALOGUE
from memsheriff_probes.logs.messages import Message, Role
from memsheriff_probes.logs.scan import Scanner


@dataclass(frozen=True, slots=True)
class Route:
    pytest: bool
    unittest: bool
    ending: bool
    metrics: bool
    probe: bool
    command: bool
    card: bool
    error: bool
    traceback: bool
    messages: tuple[Message, ...]
    may_fail: bool  # it may be a known error or an exit status
    only_command: bool
    only_card: bool
    only_error: bool
    only_figures: Message | None  # set if the line can be nothing but this one-line message of readings

    def failure_start(self, text: str) -> int | None:
        """Where in the line a known error or an exit status begins."""
        matches = (message.head.regex.search(text) for message in self.messages if message.cause)
        starts = [match.start() for match in matches if match]
        starts += [text.find(words) for words in endings.ANCHORS if self.ending and words in text]
        return min(starts, default=None)


class Routes:
    def __init__(self, patterns: tuple[Message, ...]) -> None:
        self._unspaced = [(m.anchor.replace(" ", ""), m) for m in (*patterns, *CATALOGUE)]
        kinds = (
            pytest_lines,
            unittest_lines,
            endings,
            metric_lines,
            probe_lines,
            commands,
            cards,
            error_lines,
            tracebacks,
        )
        anchors: list[tuple[str, object]] = [
            *((anchor, kind) for kind in kinds for anchor in kind.ANCHORS),
            *((message.anchor, message) for message in (*patterns, *CATALOGUE)),
        ]
        self._meanings = [meaning for _, meaning in anchors]
        self.scanner = Scanner([anchor for anchor, _ in anchors])
        self.of = lru_cache(maxsize=4096)(self._route)

    def in_wrapped(self, text: str) -> list[Message]:
        """The messages that lines could hold once they are joined, with or without a space."""
        unspaced = text.replace(" ", "")
        return [message for anchor, message in self._unspaced if anchor in unspaced]

    def _route(self, anchors: int) -> Route:
        meanings = [meaning for bit, meaning in enumerate(self._meanings) if anchors >> bit & 1]
        messages = tuple(meaning for meaning in meanings if isinstance(meaning, Message))
        alone = messages[0] if messages and len(meanings) == 1 else None
        is_plain = (
            alone
            and alone.role in (Role.PLAIN, Role.BEFORE_START)
            and not (alone.cause or alone.details or alone.stage or alone.excludes)
        )
        return Route(
            pytest_lines in meanings,
            unittest_lines in meanings,
            endings in meanings,
            metric_lines in meanings,
            probe_lines in meanings,
            commands in meanings,
            cards in meanings,
            error_lines in meanings,
            tracebacks in meanings,
            messages,
            endings in meanings or any(message.cause for message in messages),
            all(meaning is commands for meaning in meanings),
            all(meaning is cards for meaning in meanings),
            all(map(_ranks_no_higher_than_logged, meanings)),
            alone if is_plain else None,
        )


def _ranks_no_higher_than_logged(meaning: object) -> bool:
    if isinstance(meaning, Message):
        return meaning.role is Role.WRAPPER and not meaning.cause
    return meaning in (error_lines, tracebacks)
