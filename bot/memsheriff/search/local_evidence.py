"""What the runs of a local command say: what to follow, and each run as an observation."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from memsheriff.model.errors import BadInputError
from memsheriff.model.local_runs import CANNOT_TEST, LocalRun
from memsheriff_bisect import Observation, Outcome
from memsheriff_probes.comparison import compare
from memsheriff_probes.facts import LogFacts
from memsheriff_probes.series import Series, harm_along, is_incidental, series_to_follow
from memsheriff_probes.symptoms import Symptom, shows


@dataclass(frozen=True)
class LocalEvidence:
    green: LocalRun  # the good end's pass, or its first run if it has not passed
    red: LocalRun  # the bad end's run that shows the symptom, or else its first
    symptom: Symptom | None
    series: Series | None
    has_readings: bool  # both ends print one, whether it moved or not

    @classmethod
    def of(cls, runs: Sequence[LocalRun], commits: Sequence[str], metric: str | None) -> Self:
        """`commits` begin with the good end. Each end has a run that could be tested."""
        tested = [[r for r in runs if r.commit == commit and r.status != CANNOT_TEST] for commit in commits]
        logs = [[run.facts for run in own] for own in tested if own]
        green = min(tested[0], key=lambda run: run.has_failed)
        symptom, red = _symptom_to_follow(tested[0], tested[-1])
        shared = _shared_series(green.facts, red.facts)
        if metric:
            if asked := [series for series in shared if series.metric == metric]:
                return cls(green, red, None, series_to_follow(asked, logs) or asked[0], has_readings=True)
            if not (symptom and any(reading.metric == metric for reading in green.facts.readings)):
                known = ", ".join(sorted({series.metric for series in shared})) or "none"
                raise BadInputError(
                    f"the metric {metric} is not in the output of both ends; those that are: {known}"
                )
            return cls(green, red, symptom, None, bool(shared))
        candidates = [series for series in shared if not is_incidental(series.metric)]
        has_worsened = any(harm_along(series, logs) > 0 for series in candidates)
        if symptom and has_worsened and _is_old(symptom, tested[0]) and not symptom.is_of_memory:
            symptom = None
        if symptom:  # it is not explained by a gain, nor by the reading of another test
            candidates = [
                one for one in candidates if _may_explain(one, symptom) and harm_along(one, logs) >= 0
            ]
        return cls(green, red, symptom, series_to_follow(candidates, logs), bool(shared))

    def unpaired(self, metric: str | None) -> list[str]:
        """The metrics that one end prints more often than the other. A failure explains that."""
        if self.symptom:
            return []
        old, new = (Counter(r.metric for r in run.facts.readings) for run in (self.green, self.red))
        return sorted(name for name in old | new if old[name] != new[name] and metric in (None, name))

    def observe(self, run: LocalRun) -> Observation:
        reading = self.series.reading_in(run.facts) if self.series else None
        value = reading.value if reading else None
        outcome = self._outcome(run, has_reading=reading is not None)
        if outcome is Outcome.CANNOT_TEST:
            return Observation(run.commit, outcome)
        return Observation(run.commit, outcome, value, hardware=run.facts.hardware)

    def _outcome(self, run: LocalRun, *, has_reading: bool) -> Outcome | None:
        if run.status == CANNOT_TEST:
            return Outcome.CANNOT_TEST
        if self.symptom:
            is_shown = shows(self.symptom, run.output, self.red.output)
            return Outcome.CANNOT_TEST if is_shown is None else Outcome.BAD if is_shown else Outcome.GOOD
        if self.series:
            return None if has_reading and self._got_far_enough(run) else Outcome.CANNOT_TEST
        return Outcome.CANNOT_TEST if run.has_failed else Outcome.GOOD

    def _got_far_enough(self, run: LocalRun) -> bool:
        """A run that fails in a way of its own may have printed its reading half way."""
        is_like_an_end = any(run.output.fails_only_like(end.output) for end in (self.green, self.red))
        # The bad end may only have scraped through.
        return is_like_an_end or any(symptom.is_of_memory for symptom in run.output.symptoms)


def _symptom_to_follow(good: Sequence[LocalRun], bad: Sequence[LocalRun]) -> tuple[Symptom | None, LocalRun]:
    """What is new at the bad end, and a memory failure before any other. With a run that shows it."""
    seen = ((symptom, run) for run in reversed(bad) for symptom in run.output.symptoms)
    ranked = sorted(seen, key=lambda pair: (_is_old(pair[0], good), not pair[0].is_of_memory))
    return ranked[0] if ranked else (None, bad[0])


def _is_old(symptom: Symptom, good: Sequence[LocalRun]) -> bool:
    return all(symptom in run.output.symptoms for run in good)


def _may_explain(series: Series, symptom: Symptom) -> bool:
    return None in (series.test, symptom.test) or series.test == symptom.test


def _shared_series(green: LogFacts, red: LogFacts) -> list[Series]:
    return [Series.of_change(change) for pair in compare(green, red).pairs for change in pair.matched]
