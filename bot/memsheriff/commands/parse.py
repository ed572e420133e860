"""Finds the commands in a comment: lines of the writer's own that start with `/memsheriff`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher, get_close_matches

from markdown_it import MarkdownIt

_PREFIX = "/memsheriff"
_MOST_COMMANDS = 5
_SHA = r"[0-9a-f]{7,64}"
COMMANDS = {
    "help": "Shows this table",
    "status": "Says where the investigation stands",
    "bisect [GOOD..BAD]": "Searches on with a fresh budget, between these commits if you name them",
    "retry": "Searches on with a fresh budget, and has the rules look again",
    "revert [SHA]": "Drafts the revert, overruling the rules that a person may overrule",
    "fix [SHA]": "Drafts a narrower fix instead, if memsheriff has one",
    "flake": "Ends the investigation as a flake, and closes the draft",
    "wrong [SHA]": "Clears the commit, closes its draft, and searches on without it",
    "fixed-by #N": "Ends the search, and closes the draft once that pull request is merged",
    "check": "Compares this pull request's memory readings with its merge base",
    "accept": "Accepts the readings that moved as the new baseline",
    "pause": "Stops all reruns, pushes and drafts",
    "resume": "Ends the pause",
}
_USAGES = {usage.split()[0]: usage.partition(" ")[2] for usage in COMMANDS}
_ARGUMENTS = {
    "": "",
    "[SHA]": rf"(?: (?P<commit>{_SHA}))?",
    "[GOOD..BAD]": rf"(?: (?P<good>{_SHA})\.\.\.?(?P<bad>{_SHA}))?",
    "#N": r" #?(?P<fix>\d{1,9})",
}
_ON = r"(?: on (?P<investigation>\d{1,9}))?"
_OF_NO_INVESTIGATION = ("help", "check", "pause", "resume")
_QUOTING_TAG = re.compile(r"<(/?)(?:blockquote|pre|code|details)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Command:
    name: str
    investigation: int | None = None
    commit: str | None = None
    ends: tuple[str, str] | None = None
    fix: int | None = None


@dataclass(frozen=True)
class Typo:
    closest: str | None  # a command's name. What was typed is never repeated


def commands_in(body: str) -> list[Command | Typo]:
    if not re.search(r"(?im)^\s*/m", body):
        return []
    addressed = (
        words for line in _own_lines(body) if (words := line.lower().split()) and _is_for_us(words[0])
    )
    return [_command(words) for words in addressed][:_MOST_COMMANDS]


def _is_for_us(word: str) -> bool:
    return word.startswith("/m") and SequenceMatcher(None, word[:30], _PREFIX).ratio() > 0.8


def _command(words: list[str]) -> Command | Typo:
    prefix, name, *arguments = words if len(words) > 1 else [*words, "help"]
    pattern = _ARGUMENTS[_USAGES.get(name, "")] + ("" if name in _OF_NO_INVESTIGATION else _ON)
    found = re.fullmatch(pattern, " ".join(["", *arguments]), re.ASCII)
    if not (found and prefix == _PREFIX and name in _USAGES):
        return Typo(next(iter(get_close_matches(name[:30], _USAGES, 1)), None))
    given = {key: value for key, value in found.groupdict().items() if value}
    return Command(
        name,
        int(given["investigation"]) if "investigation" in given else None,
        given.get("commit"),
        (given["good"], given["bad"]) if "good" in given else None,
        int(given["fix"]) if "fix" in given else None,
    )


def _own_lines(body: str) -> Iterator[str]:
    """The lines of top-level paragraphs, as GitHub shows them: nothing quoted, listed, hidden or in code."""
    depth = 0
    for token in MarkdownIt("commonmark").parse(body):
        line = "" if token.level == 1 else "\0"  # a line that starts with this is no command
        for part in token.children or [token]:
            if part.type.startswith("html_"):
                for closing in _QUOTING_TAG.findall(part.content):
                    depth = max(0, depth + (-1 if closing else 1))
            if part.type in ("softbreak", "hardbreak"):
                yield line
                line = "" if token.level == 1 else "\0"
            elif not depth and (part.type == "text" or (part.type == "code_inline" and line)):
                line += part.content
            else:
                line += "\0"
        yield line
