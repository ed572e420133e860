"""One command's runs on a base and a head commit, and what they say together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

from memsheriff.model.errors import BadInputError
from memsheriff.model.local_runs import LocalRun
from memsheriff_probes.comparison import compare
from memsheriff_probes.gate import Gate, Rules, gate
from memsheriff_probes.harm import plainly_worse_when
from memsheriff_probes.limit import GateError
from memsheriff_probes.probes.changes import SiteChange, compare_sites
from memsheriff_probes.probes.result import Outcome, ProbeResult

_HOW_TO_MEASURE = "; to measure a PyTorch program, give --card"


class Unmeasured(StrEnum):
    """Why a check fails whatever its readings say."""

    HEAD_FAILED = "head_failed"
    BASE_FAILED = "base_failed"
    INSTALLED_COPY = "installed_copy"


@dataclass(frozen=True)
class Compared:
    """A probe's results on both commits, or those of one test under it."""

    before: ProbeResult
    after: ProbeResult
    test: str | None = None

    @cached_property
    def sites(self) -> tuple[SiteChange, ...]:
        return compare_sites(self.before, self.after)

    @property
    def growth(self) -> int:
        return max((change.delta for change in self.sites), default=0)


@dataclass(frozen=True)
class Check:
    base: LocalRun
    head: LocalRun
    installed: Sequence[str]  # the project's packages of which a Python has a copy of its own
    gate: Gate | None = None

    @property
    def unmeasured(self) -> list[Unmeasured]:
        # A base that ran out of memory is no obstacle: the head may be its fix.
        base_broke = _has_failed(self.base) and not self.base.facts.cause.ran_out_of_memory
        # Readings that the base never came to would otherwise pass as new ones.
        hides_readings = self.gate is None or bool(self.gate.new)
        found = {
            Unmeasured.HEAD_FAILED: _has_failed(self.head),
            Unmeasured.BASE_FAILED: base_broke and hides_readings,
            Unmeasured.INSTALLED_COPY: bool(self.installed) and not self._has_run_the_checkout,
        }
        return [cause for cause, holds in found.items() if holds]

    @property
    def _has_run_the_checkout(self) -> bool:
        """Two runs of an installed copy would agree, whatever the commits hold."""
        found = [result.measurement for result in self.head.results]
        found += [test.measurement for each in found for test in each.tests]
        own_files = {site.place.file for each in found for site in each.sites if site.place.in_project}
        folders = {folder for file in own_files for folder in file.split("/")[:2]}
        return not folders.isdisjoint(self.installed) or bool(
            compare(self.base.facts, self.head.facts).changes
        )

    @property
    def passed(self) -> bool:
        return not self.unmeasured and (self.gate is None or self.gate.passed)

    @cached_property
    def probes(self) -> list[Compared]:
        """Those with the line that grew most come first."""
        pairs = _same_probes(self.base.results, self.head.results)
        return sorted((each for pair in pairs for each in _by_test(*pair)), key=lambda each: -each.growth)


def judged(base: LocalRun, head: LocalRun, rules: Rules | None, installed: Sequence[str]) -> Check:
    """Raises `BadInputError` if the command ran well, and yet gave nothing to judge."""
    ungated = Check(base, head, installed)
    try:
        check = replace(ungated, gate=gate(base.facts, head.facts, rules)) if rules else ungated
    except GateError as error:
        if ungated.passed:
            raise BadInputError(
                f"--fail-over: {error}{_HOW_TO_MEASURE * (not head.facts.readings)}"
            ) from error
        return ungated
    if check.passed and not head.facts.readings:
        raise BadInputError(f"the command printed no memory reading on the head{_HOW_TO_MEASURE}")
    return check


def shows_a_gain(base: LocalRun, head: LocalRun) -> bool:
    """Against a cached base, that may only mean that something outside the commits has changed."""
    clear = (change for change in compare(base.facts, head.facts).changes if change.is_clear)
    return any(
        change.delta * (plainly_worse_when(change.metric, change.after.is_size) or 0) < 0 for change in clear
    )


def is_whole(run: LocalRun) -> bool:
    """Whether the run measured all that it was asked to, so that it can stand for its commit again."""
    return bool(run.facts.readings) and not _has_failed(run)


def _has_failed(run: LocalRun) -> bool:
    # A script that runs several probes may hide one's exit status.
    untested = (Outcome.CANNOT_TEST, Outcome.FAILED)
    return run.status != 0 or any(result.measurement.outcome in untested for result in run.results)


def _same_probes(
    before: Sequence[ProbeResult], after: Sequence[ProbeResult]
) -> Iterator[tuple[ProbeResult, ProbeResult]]:
    """Equal knobs pair first. What is left pairs by name, since the head may have changed a default."""
    old, new = list(before), list(after)
    for must_share_knobs in (True, False):
        for result in list(new):
            alike = (
                earlier
                for earlier in old
                if _subject(earlier) == _subject(result)
                and (earlier.knobs == result.knobs or not must_share_knobs)
            )
            if partner := next(alike, None):
                old.remove(partner)
                new.remove(result)
                yield partner, result


def _subject(result: ProbeResult) -> tuple[str | None, ...]:
    return result.probe, result.source, result.model, result.card


def _by_test(before: ProbeResult, after: ProbeResult) -> list[Compared]:
    earlier = {test.name: test.measurement for test in before.measurement.tests}
    shared = [
        Compared(
            replace(before, measurement=earlier[test.name]),
            replace(after, measurement=test.measurement),
            test.name,
        )
        for test in after.measurement.tests
        if test.name in earlier
    ]
    return shared or [Compared(before, after)]
