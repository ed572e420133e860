"""Signs from the words that a commit shares with the failure. A word counts by its rarity in the range."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping

from memsheriff_bisect.suspects.files import Kind
from memsheriff_bisect.suspects.values import Clues, Diff, Sign, quoted
from memsheriff_bisect.suspects.words import count_terms, identifiers, spellings

_EXCEPTION = re.compile(r"\w*(?:Error|Exception|Type)")
_REASONS = {
    "topic": "Its subject or paths share words with the failure: {}",
    "words": "Its changes share words with the failure: {}",
    "error_names": "Changes lines with names from the error: {}",
    "case": "Its subject or file names share words with what the failing test runs: {}",
    "test_names": "Changes code that the failing test names: {}",
}


class Overlap:
    """Keeps only the shared words of each commit, so that a long range takes little memory."""

    def __init__(self, clues: Clues) -> None:
        self._spelling, self._case = clues.terms, clues.case_terms
        self._error_names = {name for name in identifiers(clues.error) if not _EXCEPTION.fullmatch(name)}
        self._test_names = identifiers(f"{clues.own_source} {clues.case_source.replace('-', '_')}")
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
        stems = [file.path.rpartition("/")[2].rsplit(".", 1)[0] for file in diff.of(Kind.CODE)]
        # Among many files, some name will fit by chance.
        case = dict.fromkeys(count_terms(" ".join(stems)), (1 + len(stems) / 5) ** -0.5)
        case = dict.fromkeys(spellings(diff.subject), 0.3) | case
        shared = {
            "topic": topic,
            "case": {term: case[term] for term in sorted(case.keys() & self._case.keys())},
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
