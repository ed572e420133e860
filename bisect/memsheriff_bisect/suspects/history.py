"""Signs from the commits before the range, which stand in for coverage that nobody has measured."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from memsheriff_bisect.suspects.files import Kind, is_same_file, kind_of
from memsheriff_bisect.suspects.values import Clues, Diff, Sign, quoted, strongest
from memsheriff_bisect.suspects.words import count_terms

_SWEEPING = 40  # files; such a commit says nothing of which belong together


class History:
    def __init__(self, commits: Iterable[Sequence[str]], clues: Clues) -> None:
        self._edits: Counter[str] = Counter()
        self._with_test: dict[str, float] = defaultdict(float)
        self._commits = 0
        self._spelling = clues.terms
        # How many commits changed a test whose path has a term of the failure: in all, and with each file.
        self._about: Counter[str] = Counter()
        self._with_term: dict[str, Counter[str]] = defaultdict(Counter)
        folder = clues.test_file.rpartition("/")[0]
        for paths in commits:
            if len(paths) > _SWEEPING:
                continue
            self._commits += 1
            self._edits.update(paths)
            tests = " ".join(path for path in paths if kind_of(path) is Kind.TEST)
            if terms := count_terms(tests).keys() & self._spelling.keys():
                self._about.update(terms)
                for path in paths:
                    self._with_term[path].update(terms)
            has_test = any(is_same_file(path, clues.test_file) for path in paths)
            if has_test or any(is_same_file(path.rpartition("/")[0], folder) for path in paths):
                for path in paths:
                    self._with_test[path] += 1 if has_test else 0.5

    def signs(self, diff: Diff) -> Iterator[Sign]:
        paths = [file.path for file in diff.of(Kind.CODE) if self._edits[file.path] and not file.is_routine]
        if not paths:
            return
        # Code that everybody edits is mostly code that every job runs.
        busiest = max(paths, key=self._edits.__getitem__)
        edits = self._edits[busiest]
        reason = f"Changes {quoted(busiest)}, as did {edits:,} of {self._commits:,} earlier commits"
        yield Sign("central", math.log1p(edits) / math.log(100), reason)
        yield from strongest([chain.from_iterable(map(self._ties, paths))])

    def _ties(self, path: str) -> Iterator[Sign]:
        edits = self._edits[path]
        if together := self._with_test.get(path):
            reason = f"Changes {quoted(path)}, which has changed along with the failing test or its folder"
            yield Sign("coupled", math.sqrt(together / (edits + 3)), reason)
        # Where the test is unknown, new or lately moved, tests with like names stand in for it.
        worth = {
            # Mutual information. Once is chance.
            term: times / (edits + 3) * math.log(times / edits * self._commits / self._about[term])
            for term, times in sorted(self._with_term.get(path, {}).items())
            if times > 1
        }
        if best := sorted((term for term in worth if worth[term] > 0), key=lambda term: -worth[term]):
            words = quoted(*dict.fromkeys(self._spelling[term] for term in best))
            reason = f"Changes {quoted(path)}, which has changed along with tests named like {words}"
            yield Sign("coupled", math.log1p(sum(worth[term] for term in best)) / 2, reason)
