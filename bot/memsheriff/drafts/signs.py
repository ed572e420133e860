"""What a change's own words and files say about it. Each is a guess that errs towards holding back."""

import re
from collections.abc import Sequence

from memsheriff.model.commits import Commit

# Possessive, since anyone can open a pull request with a title made to be slow.
_TAGS = r"(?:\[[^\]]*\]|\w+(?:\([^)]*\))?:|[\s:])*+"
_REVERT = re.compile(rf"{_TAGS}(?:partially |temporarily )?(?:revert|reapply)|.*\[\s*revert", re.I)
_REAPPLY = re.compile(rf"{_TAGS}(?:reapply|revert\W*+revert)", re.I)
_NAME = r"(?:(?:https?://)?[\w./-]*(?:#|/pull/)\d+|[0-9a-f]{7,64})\b"
# As git and GitHub's button word it, or a person with a list.
_DECLARED = re.compile(rf"\breverts?(?: commits?| PRs?)?:?((?:(?:[ ,]|and\b)++{_NAME})++)", re.I)
_FIX = re.compile(r"\b(?:bug ?fix(?:es)?|hot ?fix|fix(?:e[sd]|ing)?)\b|\[bug\]", re.I)
_MENDS = re.compile(
    r"\b(?:fix(?:e[sd]|ing)?|regress\w*|broke\w*|breaks?|(?:caused|introduced) (?:by|in)|oom)\b", re.I
)
_BUMP = re.compile(
    r"\b(?:bump(?:s|ed|ing)?|upgrad(?:e[sd]?|ing)|updat(?:e[sd]?|ing)|(?:un)?pin|deps)\b", re.I
)
_LOCKS = (
    r"(?:requirements|constraints)[^/]*\.(?:txt|in)|requirements/.*|[^/]*\.lock|package-lock\.json"
    r"|go\.(?:mod|sum)|\.gitmodules|environment\.ya?ml|versions\.json|external_projects/.*|ci_commit_pins/.*"
)
_ONLY_PINS = re.compile(rf"(?:^|/)(?:{_LOCKS})$")
_MAY_PIN = re.compile(
    rf"(?:^|/)(?:{_LOCKS}|pyproject\.toml|setup\.(?:py|cfg)|[^/]*Dockerfile[^/]*|CMakeLists\.txt|[^/]*\.cmake"
    r"|Cargo\.toml|package\.json|third_party/[^/]+)$"
)
_OPT_OUT = re.compile(r"^[ \t]*no-?auto-?revert[ \t]*[:=][ \t]*(?:true|yes)\b", re.I | re.M)
_CLOSES = r"\b(?:clos(?:e[sd]?)|fix(?:e[sd])?|resolve[sd]?):?\s+"


def is_revert(subject: str, body: str = "") -> bool:
    return bool(_REVERT.match(subject) or re.search(r"^This reverts commit [0-9a-f]{7}", body, re.M))


def is_bug_fix(subject: str) -> bool:
    return bool(_FIX.search(subject))


def is_dependency_bump(subject: str, files: Sequence[str]) -> bool:
    """A bump often adapts the code too, and then only its subject tells it from a feature."""
    if files and all(map(_ONLY_PINS.search, files)):
        return True
    return bool(_BUMP.search(subject)) and any(map(_MAY_PIN.search, files))


def opts_out(description: str) -> bool:
    return bool(_OPT_OUT.search(_visible(description)))


def closed_issues(description: str, repository: str) -> tuple[int, ...]:
    name = re.escape(repository)
    issue = rf"{_CLOSES}(?:https?://[\w.:-]+/{name}/issues/|(?:{name})?#)(\d{{1,9}})\b"
    return tuple(dict.fromkeys(map(int, re.findall(issue, _visible(description), re.I))))


def reverts_it(title: str, body: str, culprit: Commit, number: int | None) -> bool:
    """Subjects repeat and descriptions mention much, so those count only if it names no other target."""
    if not is_revert(title, body):
        return False
    names_it, body = _naming(culprit, number).search, _visible(body)
    subject = culprit.subject.removesuffix(f" (#{number})")
    declared = _DECLARED.findall(body)
    if any(map(names_it, declared)):
        return True
    if _REAPPLY.match(title) and not is_revert(subject):
        return False
    # GitHub cuts a long title, even in the middle of a number.
    if (cut := re.search(r'"(.{20,})…$', title)) and culprit.subject.startswith(cut[1].rstrip()):
        return not declared
    if re.search(r"#\d", title.replace(subject, "")) or names_it(title):
        return bool(names_it(title))
    is_quoted = f'"{subject}"' in title and not re.search(r"\b[0-9a-f]{10,64}\b", body)
    return not declared and (is_quoted or bool(names_it(body)))


def fixes_it(title: str, body: str, culprit: Commit, number: int | None) -> bool:
    """A mere mention is not enough: a line must name it and speak of mending, or the title must."""
    lines = [line for line in (title, *_visible(body).splitlines()) if _naming(culprit, number).search(line)]
    return (
        bool(lines) and not is_revert(title, body) and (is_bug_fix(title) or any(map(_MENDS.search, lines)))
    )


def _naming(culprit: Commit, number: int | None) -> re.Pattern[str]:
    return re.compile(rf"\b{culprit.sha[:7]}" + (rf"|(?:#|/pull/){number}\b" if number else ""))


def _visible(description: str) -> str:
    """A template's hints stand in HTML comments."""
    return re.sub(r"<!--.*?(?:-->|\Z)", "", description, flags=re.S)
