"""Keeps outside text inert in our sentences, and in titles and commit messages, where GitHub acts on it."""

import re

from memsheriff.model.commits import Commit

_LONGEST_SUBJECT = 200
_SKIP_CI = re.compile(r"\[(?:(?:skip|no)[ -](?:ci|actions)|(?:ci|actions)[ -]skip)\]", re.IGNORECASE)
# To GitHub a word is ASCII, and an underscore before it may be only emphasis.
_WORD_START = "(?<![A-Za-z0-9])"
_CLOSES = re.compile(
    rf"(?-i:{_WORD_START})(clos(?:e[sd]?)|fix(?:e[sd])?|resolve[sd]?)"
    r"(?=:?\s*(?:(?:[\w.-]+/[\w.-]+)?#\d|GH-\d|https?://))",
    re.IGNORECASE,
)
_MENTION = re.compile(rf"{_WORD_START}@(?=\w)")


def encodable(text: str) -> str:
    """A path from git can be any bytes. Those that are not UTF-8 become question marks."""
    return text.encode(errors="replace").decode()


def quoted(text: str, longest: int = 200) -> str:
    """Text from a log or a repository, for a sentence. It cannot end its own quotation."""
    words = " ".join(encodable(text).replace("`", "'").split())
    return f"`{words if len(words) <= longest else words[: longest - 1] + '…'}`"


def inert(subject: str) -> str:
    """A quoted subject must not skip CI, close an issue or notify anyone."""
    while _SKIP_CI.search(subject):
        subject = _SKIP_CI.sub("", subject)
    return " ".join(defused(subject).split())[:_LONGEST_SUBJECT]


def defused(text: str) -> str:
    return _MENTION.sub("@ ", _CLOSES.sub(r"\1 (see)", text))


def revert_title(commit: Commit) -> str:
    subject, number = commit.subject, commit.pull_request
    if subject.endswith(suffix := f" (#{number})"):
        return f'Revert "{inert(subject.removesuffix(suffix))}"{suffix}'
    return f'Revert "{inert(subject)}"'


def revert_message(commit: Commit, author: str) -> str:
    return f"{revert_title(commit)}\n\n{reverts(commit.sha)}\n\nSigned-off-by: {author}\n"


def reverts(sha: str) -> str:
    return f"This reverts commit {sha}."


def fix_message(title: str, culprit: str, author: str) -> str:
    return f"{inert(title)}\n\nThis follows up on commit {culprit}.\n\nSigned-off-by: {author}\n"


def branch_of(remedy: str, sha: str) -> str:
    """Fixed by the culprit and the kind alone, so that GitHub itself refuses a second pull request."""
    return f"memsheriff/{remedy}-{sha[:12]}"
