"""What a user says was renamed or removed on purpose between two logs."""

import re
from dataclasses import dataclass, replace

from memsheriff_probes.facts import LogFacts
from memsheriff_probes.limit import GateError


@dataclass(frozen=True)
class Renames:
    """A name is that of a metric, a test or a probe."""

    renamed: tuple[str, ...] = ()  # each as OLD=NEW
    removed: tuple[str, ...] = ()  # `*` stands for any text

    def __post_init__(self) -> None:
        for entry in self.renamed:
            if "=" not in entry[1:-1]:
                raise GateError(f"{entry[:80]!r} is not a rename; write OLD=NEW")

    def is_removed(self, *names: str | None) -> bool:
        # A test's id holds brackets, which `fnmatch` would take for a set.
        patterns = (".*".join(map(re.escape, entry.split("*"))) for entry in self.removed)
        return any(re.fullmatch(pattern, name) for pattern in patterns for name in names if name)

    def apply(self, facts: LogFacts) -> LogFacts:
        """The earlier log under the new names, so that a renamed reading is still judged."""
        if not self.renamed:
            return facts
        return replace(
            facts,
            readings=tuple(
                r._replace(metric=self._new(r.metric), test=r.test and self._new(r.test))
                for r in facts.readings
            ),
            engines=tuple(replace(e, test=e.test and self._new(e.test)) for e in facts.engines),
            failures=tuple(replace(f, test=f.test and self._new(f.test)) for f in facts.failures),
            probes=tuple(replace(run, name=self._new(run.name)) for run in facts.probes),
        )

    def _new(self, name: str) -> str:
        # A test's parameters may hold "=" too, so the old name says where to split.
        return next((entry[len(name) + 1 :] for entry in self.renamed if entry.startswith(f"{name}=")), name)
