"""What every fix strategy starts from."""

import re
from dataclasses import dataclass
from functools import cached_property

from memsheriff.edges.git.workbench import Workbench
from memsheriff.model.commits import Commit
from memsheriff.patches.experiment import Experiment, Rig
from memsheriff.patches.hunks import Hunks, Progress, hunks_of, reversal, unwatched
from memsheriff.patches.source.feeds import Feeds, Frame, feeds_of_frames, feeds_of_the_cache, frames_in
from memsheriff.patches.source.values import number_in
from memsheriff_probes.comparison import Pair, SettingChange, compare, pair_of
from memsheriff_probes.facts import Cause, EngineStart, Failure, LogFacts, Reading

_CACHE_BUDGET = re.compile(
    r"memory_utilization|mem_fraction|memory_fraction|kv_cache_memory|num_gpu_blocks", re.IGNORECASE
)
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
    rig: Rig | None = None
    progress: Progress = unwatched

    @cached_property
    def experiment(self) -> Experiment | None:
        if not self.rig:
            return None
        return Experiment(self.rig, self.bench, self.failure, reversal(self.bench, self.hunks.reversible))

    @property
    def lacks_cache(self) -> bool:
        """The KV cache is what is short, or what has shrunk. Otherwise it is the room beside the cache."""
        return not self.failure or self.failure.cause is Cause.KV_CACHE_SHORT

    @cached_property
    def frames(self) -> list[Frame]:
        """Of the error, in this repository's files, innermost last."""
        return frames_in(self.bench, self.failure.frames if self.failure else ())

    @cached_property
    def feeds(self) -> Feeds:
        """What the failing lines are computed from."""
        return feeds_of_frames(self.bench, self.frames)

    @cached_property
    def cache_feeds(self) -> Feeds:
        """What the KV cache's budget is computed from."""
        return feeds_of_the_cache(self.bench)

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

    def probed(self, name: str) -> float | None:
        """A knob or a reading of the probe, when it failed as the job did."""
        as_is = self.experiment and self.experiment.baseline.as_is
        if not (as_is and as_is.fails and as_is.probe):
            return None
        given = as_is.probe.knobs.get(name)
        return given if isinstance(given, int | float) else as_is.probe.measurement.value_of(name)

    @cached_property
    def pairs(self) -> list[Pair]:
        """The failing engine beside its baseline, or else every engine that has one."""
        if not self.baseline:
            return []
        own = self.failure and pair_of(self.failure, self.baseline, self.red)
        return [own] if own else list(compare(self.baseline, self.red).pairs)

    @cached_property
    def changed_defaults(self) -> list[SettingChange]:
        """By the two logs, or else by the command's runs with and without the culprit."""
        ends = self.experiment.baseline if self.experiment and not self.pairs else None
        pairs = compare(ends.undone.facts, ends.as_is.facts).pairs if ends else self.pairs
        return [change for pair in pairs for change in pair.settings if change.is_default]

    def costs_memory(self, name: str, *, is_raised: bool) -> bool:
        """Whether a setting moved towards this shortage. More does, but for a short cache's budget."""
        return is_raised != (self.lacks_cache and bool(_CACHE_BUDGET.search(name)))

    @cached_property
    def grown(self) -> list[Growth]:
        found: dict[str, Growth] = {}
        everywhere = compare(self.baseline, self.red).pairs if self.baseline else ()
        for change in self.changed_defaults:
            before, after = number_in(change.before), number_in(change.after)
            is_a_loss = self.costs_memory(change.name, is_raised=True)
            if before is not None and after is not None and after > before and is_a_loss:
                others = (
                    c for pair in everywhere for c in pair.settings if c.name == change.name and c.is_default
                )
                ceiling = max([before, *(number_in(other.before) or 0 for other in others)])
                name = change.name.rpartition(".")[2]
                found.setdefault(name, Growth(name, before, after, ceiling if ceiling < after else before))
        return list(found.values())

    @cached_property
    def hunks(self) -> Hunks:
        traced = {frame.path for frame in self.frames}
        return hunks_of(self.bench, self.culprit.sha, traced, self.progress) if self.culprit else Hunks()
