"""Signs from the words that a commit shares with the failure. A word counts by its rarity in the range."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping

from memsheriff_bisect.suspects.files import Kind
from memsheriff_bisect.suspects.values import Clues, Diff, Sign, quoted
from memsheriff_bisect.suspects.words import count_terms, identifiers, spellings

_EXCEPTION = re.compile(r"\w*(?:Error|Exception|Type)")
_STRING = re.compile(r'"([^"\s]{2,80})"')
_REASONS = {
    "topic": "Its subject or paths share words with the failure: {}",
    "words": "Its changes share words with the failure: {}",
    "error_names": "Changes lines with names from the error: {}",
    "case": "Its subject or paths share words with what the failing test runs: {}",
    "test_names": "Changes code that the failing test names: {}",
}


class Overlap:
    """Keeps only the shared words of each commit, so that a long range takes little memory."""

    def __init__(self, clues: Clues) -> None:
        moved = (*(setting.name for setting in clues.settings), *clues.readings)
        self._spelling: dict[str, str] = {}
        for phrase in (clues.error, *moved, clues.job, clues.model, clues.test):
            self._spelling |= spellings(phrase)
        literals = " ".join(_STRING.findall(clues.test_source))
        self._case = {
            t: w for t, w in spellings(f"{literals} {clues.case_source}").items() if t not in self._spelling
        }
        self._error_names = {name for name in identifiers(clues.error) if not _EXCEPTION.fullmatch(name)}
        self._test_names = identifiers(f"{clues.test_source} {clues.case_source.replace('-', '_')}")
        self._shared: dict[str, dict[str, Mapping[str, float]]] = {kind: {} for kind in _REASONS}

    def add(self, diff: Diff) -> None:
        files = diff.of(Kind.CODE, Kind.DEPENDENCY)
        if not diff.of(Kind.CODE, Kind.DEPENDENCY, Kind.TEST, Kind.CI):
            diff = Diff(diff.sha, "", ())  # to write about a failure is not to cause it
        code = "\n".join(file.text for file in files)
        names = identifiers(code)
        # Tests that come with a change say what it is about, as its subject does.
        paths = count_terms(" ".join(file.path for file in diff.of(Kind.CODE, Kind.TEST)))
        topic = self._saturated(paths, usual=30) if files else {}
        for term in sorted(spellings(diff.subject).keys() & self._spelling.keys()):
            topic[term] = topic.get(term, 0) + 1
        shared = {
            "topic": topic,
            "case": dict.fromkeys(sorted(spellings(diff.subject).keys() & self._case.keys()), 0.5),
            "words": self._saturated(count_terms(code), usual=1000),
            "error_names": dict.fromkeys(sorted(names & self._error_names), 1.0),
            "test_names": dict.fromkeys(sorted(names & self._test_names), (1 + len(names) / 50) ** -0.5),
        }
        for kind, terms in shared.items():
            self._shared[kind][diff.sha] = terms

    def signs(self) -> Iterator[tuple[str, Sign]]:
        for kind, by_commit in self._shared.items():
            holders = Counter(term for terms in by_commit.values() for term in terms)
            total = len(by_commit) + 1
            # From 1, for a word of one commit, down to 0 for a word of all.
            rarity = {term: math.log(total / n) / math.log(total) for term, n in holders.items()}
            for sha, terms in by_commit.items():
                worth = {term: share * rarity[term] ** 2 for term, share in terms.items()}
                if worth:
                    best = sorted(worth, key=lambda term: (-worth[term], term))
                    shown = dict.fromkeys(
                        self._spelling.get(term) or self._case.get(term, term) for term in best
                    )
                    # Shared words come in families, so each further one says less.
                    strength = math.log1p(sum(worth.values()))
                    yield sha, Sign(kind, strength, _REASONS[kind].format(quoted(*shown)))

    def _saturated(self, counts: Counter[str], usual: int) -> dict[str, float]:
        """BM25's term frequency, against a usual length rather than the range's mean."""
        damping = 1.2 * (0.4 + 0.6 * counts.total() / usual)
        return {t: counts[t] / (counts[t] + damping) for t in sorted(self._spelling.keys() & counts.keys())}
