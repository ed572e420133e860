"""What every fix strategy starts from."""

from dataclasses import dataclass
from functools import cached_property

from memsheriff.edges.git.workbench import Workbench
from memsheriff.model.commits import Commit
from memsheriff.patches.hunks import Hunks, hunks_of
from memsheriff.patches.measurements import Measured
from memsheriff.patches.source.values import number_in
from memsheriff_probes.comparison import Pair, SettingChange, compare, pair_of
from memsheriff_probes.facts import EngineStart, Failure, LogFacts, Reading

_NEXT_LINES = 3  # an error's figures can be wrapped


@dataclass(frozen=True)
class Growth:
    """A default that is larger in the red log than in the baseline."""

    name: str
    before: float
    after: float
    ceiling: float  # the most that any engine had in the baseline


@dataclass(frozen=True)
class PatchContext:
    bench: Workbench
    red: LogFacts
    failure: Failure | None  # none for drift, where nothing is red yet
    test: str | None = None
    baseline: LogFacts | None = None
    culprit: Commit | None = None
    measured: Measured | None = None

    @cached_property
    def engine(self) -> EngineStart | None:
        key = self.failure and (self.failure.test, self.failure.engine)
        return next((start for start in self.red.engines if (start.test, start.engine) == key), None)

    @cached_property
    def readings(self) -> list[Reading]:
        """Of the engine that failed, with the error's own first."""
        if not (failure := self.failure):
            return []
        lines = range(failure.line, failure.line + _NEXT_LINES) if failure.line else range(0)
        own = [r for r in self.red.readings if r.line in lines and r.test in (failure.test, None)]
        key = (failure.test, failure.engine)
        return own + sorted(
            (r for r in self.red.readings if (r.test, r.engine) == key), key=lambda r: r.value
        )

    def reading(self, metric: str) -> Reading | None:
        return next((reading for reading in self.readings if reading.metric == metric), None)

    @property
    def model(self) -> str | None:
        return self.engine.model if self.engine else None

    @property
    def requested(self) -> set[str]:
        return set(self.engine.requested) if self.engine else set()

    def logged(self, name: str) -> float | None:
        """A setting of the engine that failed."""
        if reading := self.reading(name):
            return reading.value
        settings = {**self.engine.requested, **self.engine.settings} if self.engine else {}
        values = (number_in(value) for key, value in settings.items() if key.rpartition(".")[2] == name)
        return next(values, None)

    @cached_property
    def pairs(self) -> list[Pair]:
        """The failing engine beside its baseline, or else every engine that has one."""
        if not self.baseline:
            return []
        own = self.failure and pair_of(self.failure, self.baseline, self.red)
        return [own] if own else list(compare(self.baseline, self.red).pairs)

    @cached_property
    def changed_defaults(self) -> list[SettingChange]:
        return [change for pair in self.pairs for change in pair.settings if change.is_default]

    @cached_property
    def grown(self) -> list[Growth]:
        found: dict[str, Growth] = {}
        everywhere = compare(self.baseline, self.red).pairs if self.baseline else ()
        for change in self.changed_defaults:
            before, after = number_in(change.before), number_in(change.after)
            if before is not None and after is not None and after > before:
                others = (
                    c for pair in everywhere for c in pair.settings if c.name == change.name and c.is_default
                )
                ceiling = max([before, *(number_in(other.before) or 0 for other in others)])
                name = change.name.rpartition(".")[2]
                found.setdefault(name, Growth(name, before, after, ceiling if ceiling < after else before))
        return list(found.values())

    @cached_property
    def hunks(self) -> Hunks:
        frames = self.failure.frames if self.failure else ()
        return hunks_of(self.bench, self.culprit.sha, frames) if self.culprit else Hunks()
