"""Signs from the commits before the range, which stand in for coverage that nobody has measured."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from memsheriff_bisect.suspects.files import Kind, is_same_file
from memsheriff_bisect.suspects.values import Clues, Diff, Sign, quoted

_SWEEPING = 40  # files; such a commit says nothing of which belong together


class History:
    def __init__(self, commits: Iterable[Sequence[str]], clues: Clues) -> None:
        self._edits: Counter[str] = Counter()
        self._with_test: dict[str, float] = defaultdict(float)
        self._commits = 0
        folder = clues.test_file.rpartition("/")[0]
        for paths in commits:
            if len(paths) > _SWEEPING:
                continue
            self._commits += 1
            self._edits.update(paths)
            has_test = any(is_same_file(path, clues.test_file) for path in paths)
            if has_test or any(is_same_file(path.rpartition("/")[0], folder) for path in paths):
                for path in paths:
                    self._with_test[path] += 1 if has_test else 0.5

    def signs(self, diff: Diff) -> Iterator[Sign]:
        paths = [file.path for file in diff.of(Kind.CODE) if self._edits[file.path]]
        if not paths:
            return
        # Code that everybody edits is mostly code that every job runs.
        busiest = max(paths, key=self._edits.__getitem__)
        edits = self._edits[busiest]
        reason = f"Changes {quoted(busiest)}, as did {edits:,} of {self._commits:,} earlier commits"
        yield Sign("central", math.log1p(edits) / math.log(100), reason)
        ties = {path: self._with_test.get(path, 0) / (self._edits[path] + 3) for path in paths}
        closest = max(ties, key=ties.__getitem__)
        if ties[closest]:
            reason = f"Changes {quoted(closest)}, which has changed along with the failing test or its folder"
            yield Sign("coupled", math.sqrt(ties[closest]), reason)
