"""Gives each finding an investigation: one that already explains it, or a new one for its group."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

from memsheriff.context import ProjectContext
from memsheriff.drift.examine import values_of
from memsheriff.edges import clock
from memsheriff.model.commits import History
from memsheriff.model.investigation import Investigation, Triage, TriagedFailure
from memsheriff.model.lifecycle import Event, Resolution, Resolved, SearchBegun, State
from memsheriff.model.reasons import Rule, Why
from memsheriff.model.series import FindingState, Shift, StoredFinding, primary_signature
from memsheriff.report.drift_words import movement_reason
from memsheriff.store.series import SeriesStore
from memsheriff.store.series_writer import SeriesWriter
from memsheriff.triage.ranges import with_range
from memsheriff_bisect import Decision, Verdict, drift
from memsheriff_probes.facts import Cause

log = logging.getLogger(__name__)

_NEWS = timedelta(days=3)  # a noisy nightly step needs two nights to show a change
_MUCH_LARGER = 1.5
_RECENT_INVESTIGATIONS = 200
_FOLLOWED = timedelta(days=30)


def place_findings(context: ProjectContext) -> None:
    store = SeriesStore(context.database)
    if not (shifts := store.shifts_in_play(context.pipeline, clock.now() - _FOLLOWED)):
        return
    history = context.mirror.history()
    shifts = [shift for shift in shifts if shift.finding.changed.sha in history.position]
    homeless = _without_a_home(context, history, shifts)
    settings, ungrouped = context.project.drift, []
    recent = (
        context.investigations.newest(_RECENT_INVESTIGATIONS, project=context.pipeline) if homeless else []
    )
    for shift in homeless:
        is_worse, finding = _is_worse(shift, shifts), shift.finding
        if home := next((one for one in recent if _may_join(context, history, one, shift, is_worse)), None):
            _join(context, home, [shift])
        elif (settings.drops if is_worse else settings.improvements) and (
            settings.creep or finding.shape is drift.Shape.SHIFT
        ):
            change = drift.Finding(
                finding.shape,
                finding.last_good,
                finding.first_changed,
                finding.before,
                finding.after,
                finding.noise,
                finding.confidence,
            )
            ungrouped.append(drift.SeriesFinding(shift, change, is_worse))
    for group in drift.group_findings(ungrouped):
        _open(context, history, [member.series for member in group.members], group.is_worse)


def _without_a_home(context: ProjectContext, history: History, shifts: Sequence[Shift]) -> list[Shift]:
    """Findings join on overlap. Those that the search has since ruled out need another home."""
    by_home: dict[int | None, list[Shift]] = defaultdict(list)
    for shift in shifts:
        by_home[shift.finding.investigation].append(shift)
    homeless = by_home.pop(None, [])
    for number, own in by_home.items():
        home = context.investigations.get(number or 0)
        assert home, "none is ever deleted"
        # The primary series' range is the one that is searched, so only the search's end can send it away.
        primary = context.investigations.primary(home.id).signature if home.is_open else None
        homeless += [
            m
            for m in own
            if primary != primary_signature(m.series) and not _explains(history, home, m.finding)
        ]
    return homeless


def _explains(history: History, investigation: Investigation, finding: StoredFinding) -> bool:
    if not investigation.triage.is_shift:
        is_live = investigation.is_open and not investigation.dry_run
        if not (is_live or investigation.decision.verdict is Verdict.CONFIRMED):
            return False
    elif finding.state is FindingState.STANDING and _ended_for_its_own_tests(investigation.state):
        return False
    left = investigation.decision.range or [commit.sha for commit in investigation.range]
    return any(finding.last_good < history.position.get(sha, -1) <= finding.first_changed for sha in left)


def _ended_for_its_own_tests(state: State) -> bool:
    """Such an end says nothing of a shift that another test shows later."""
    is_accepted_singly = state.reason is not None and state.reason.code is Rule.ACCEPTED__BY_SERIES
    return state.resolution is Resolution.RECOVERED or is_accepted_singly


def _may_join(
    context: ProjectContext, history: History, investigation: Investigation, shift: Shift, is_worse: bool
) -> bool:
    if not _explains(history, investigation, shift.finding):
        return False
    if investigation.triage.is_shift:
        known, own = SeriesStore(context.database).findings_of(investigation.id), shift.finding
        # A much larger shift, over more commits, may well hide a second cause.
        is_wider = own.first_changed - own.last_good > len(
            investigation.decision.range or investigation.range
        )
        is_another = is_wider and all(own.share > _MUCH_LARGER * finding.share for finding in known)
        is_alike = is_worse == (investigation.triage is Triage.DRIFT) and own.shape in {
            f.shape for f in known
        }
        return is_alike and not is_another
    is_of_memory = (
        investigation.series or context.investigations.primary(investigation.id).cause.ran_out_of_memory
    )
    return bool(is_worse and is_of_memory and shift.finding.shape is drift.Shape.SHIFT)


def _is_worse(shift: Shift, shifts: Sequence[Shift]) -> bool:
    """An engine has one budget. A part that shrank while the KV cache shrank too is no improvement."""
    own = shift.finding
    together = (
        other
        for other in shifts
        if other.series.engine_start == shift.series.engine_start and own.overlaps(other.finding)
    )
    return min(
        together, key=lambda other: (other.series.precedence, not other.finding.is_worse)
    ).finding.is_worse


def _join(context: ProjectContext, home: Investigation, shifts: Sequence[Shift]) -> None:
    writer = SeriesWriter(context.database, context.pipeline)
    writer.assign([shift.finding for shift in shifts], home.id)
    if home.state.resolution is Resolution.ACCEPTED:  # a nightly step shows the same change a day later
        by = next(
            (f.accepted_by for f in SeriesStore(context.database).findings_of(home.id) if f.accepted_by), ""
        )
        writer.accept(by, [shift.finding for shift in shifts])


def _open(context: ProjectContext, history: History, shifts: Sequence[Shift], is_worse: bool) -> None:
    def worth(shift: Shift) -> tuple[object, ...]:
        finding = shift.finding
        is_over, width = finding.state is not FindingState.STANDING, finding.first_changed - finding.last_good
        return is_over, finding.is_worse != is_worse, width, shift.series.precedence, -finding.share

    primary = min(shifts, key=worth)
    finding, values = primary.finding, values_of(context, history, primary.series)
    before = next((v for v in reversed(values) if v.position <= finding.last_good), None)
    after = next((v for v in values if v.position >= finding.first_changed), None)
    if not (before and after):
        return  # their points have passed the retention time
    triage, now = Triage.DRIFT if is_worse else Triage.IMPROVEMENT, clock.now()
    is_old = now - (context.builds.job(after.job).finished_at or now) > _NEWS
    reason = movement_reason(primary)
    event: Event = SearchBegun(reason)
    if finding.state is not FindingState.STANDING:
        event = Resolved(Rule.RECOVERED__READING(), resolution=Resolution.RECOVERED)
    elif is_old:
        event = Resolved(Rule.OLD(days=_NEWS.days), resolution=Resolution.NOT_SEARCHED)
    unsearched = "It was not searched." if isinstance(event, Resolved) else "The search has not begun."
    draft = Investigation(
        0,
        context.pipeline,
        triage,
        reason,
        now,
        Decision(
            Verdict.INCONCLUSIVE, str(Why.GRADUAL()) if finding.shape is drift.Shape.GRADUAL else unsearched
        ),
        context.web_url,
        series=primary.series.in_log,
        last_good=before.job,
        first_bad=after.job,
    )
    series = primary.series
    triaged = TriagedFailure(
        after.job,
        series.test,
        Cause.NONE,
        primary_signature(series),
        triage,
        reason,
        (series.step,),
        before.job,
    )
    draft = with_range(context, history, draft, finding.last_good, finding.first_changed)
    number = SeriesWriter(context.database, context.pipeline).open(
        draft, triaged, event, [shift.finding for shift in shifts]
    )
    log.info("Investigation %d, %s: %s", number, series.name, reason)
