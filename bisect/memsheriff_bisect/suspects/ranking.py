"""Adds up each commit's signs as log odds, and turns the sums into weights."""

import math
from collections.abc import Iterable, Sequence

from memsheriff_bisect.suspects.contact import contact
from memsheriff_bisect.suspects.history import History
from memsheriff_bisect.suspects.overlap import Overlap
from memsheriff_bisect.suspects.risk import risk
from memsheriff_bisect.suspects.values import Clues, Diff, Sign, Suspect

# What a sign of strength 1 adds to a commit's log odds.
_LOG_ODDS = {
    "setting": 5.0,
    "printed": 4.5,
    "test": 2.4,
    "frame": 3.4,
    "message": 3.0,
    "job": 2.4,
    "import": 1.5,
    "error_names": 2.7,
    "topic": 1.4,
    "test_names": 0.9,
    "case": 1.3,
    "words": 0.2,
    "dependency": 4.4,
    "value": 2.5,
    "default": 3.0,
    "memory": 1.0,
    "device": 0.5,
    "coupled": 1.6,
    "central": 1.4,
    "no_code": -1.0,
    "platform": -1.3,
    "inert": -3.0,
}
# Shared out evenly, so that a ranking which is quite wrong costs the search only about three runs.
_DOUBT = 0.1
_WORTH_SAYING = 0.25
_MOST_REASONS = 4


def rank(diffs: Iterable[Diff], clues: Clues, earlier: Iterable[Sequence[str]] = ()) -> list[Suspect]:
    """Likeliest first. `earlier` holds the paths that each of some commits before the range changed."""
    signs = gather(diffs, clues, earlier)
    scores = {sha: sum(map(_worth, found)) for sha, found in signs.items()}
    best = max(scores.values(), default=0)
    odds = {sha: math.exp(score - best) for sha, score in scores.items()}
    total = sum(odds.values())
    return [
        Suspect(sha, (1 - _DOUBT) * odds[sha] / total + _DOUBT / len(odds), _reasons(signs[sha]))
        for sha in sorted(scores, key=lambda sha: -scores[sha])
    ]


def gather(diffs: Iterable[Diff], clues: Clues, earlier: Iterable[Sequence[str]]) -> dict[str, list[Sign]]:
    """Looks at each diff once and lets it go."""
    history, overlap = History(earlier, clues), Overlap(clues)
    signs: dict[str, list[Sign]] = {}
    for diff in diffs:
        direct = list(contact(diff, clues))
        # To change no code is no excuse for a commit that changed the failing test or job.
        risks = [sign for sign in risk(diff, clues) if not (direct and sign.kind == "no_code")]
        signs[diff.sha] = [*direct, *risks, *history.signs(diff)]
        overlap.add(diff)
    for sha, sign in overlap.signs():
        signs[sha].append(sign)
    return signs


def _worth(sign: Sign) -> float:
    return _LOG_ODDS[sign.kind] * sign.strength


def _reasons(signs: Sequence[Sign]) -> tuple[str, ...]:
    telling = sorted((s for s in signs if abs(_worth(s)) >= _WORTH_SAYING), key=lambda s: -abs(_worth(s)))
    return tuple(sign.reason for sign in telling[:_MOST_REASONS]) or ("Nothing ties it to the failure",)
