"""A reading that has shifted, while its job passes, as the subject of an investigation."""

from dataclasses import replace

from memsheriff.context import ProjectContext
from memsheriff.drafts.resolution import is_disproved
from memsheriff.investigate.searching import search
from memsheriff.investigate.subjects import Action, Evidence, SubjectKind
from memsheriff.model.commits import History
from memsheriff.model.investigation import Investigation, Triage
from memsheriff.model.lifecycle import DriftStands, Phase, Resolution, Resolved
from memsheriff.model.premerge import LEEWAY
from memsheriff.model.reasons import Rule, Why
from memsheriff.model.series import FindingState, Shift, primary_among
from memsheriff.notify.comments import Comment
from memsheriff.notify.messages import keep
from memsheriff.report.cases import load_case
from memsheriff.report.compose import drift_comment
from memsheriff.search.by_reading import ShiftTracker, decide_by_reading, is_probe_only
from memsheriff.store.pull_checks import PullChecks
from memsheriff.store.series import SeriesStore
from memsheriff.store.series_writer import SeriesWriter
from memsheriff.triage.ranges import with_range
from memsheriff_bisect import Decision, Verdict
from memsheriff_bisect.drift import Shape
from memsheriff_bisect.suspects.files import is_shipped


def _load(context: ProjectContext, history: History, investigation: Investigation) -> Evidence:
    primary, store = context.investigations.primary(investigation.id), SeriesStore(context.database)
    shifts = store.shifts_of(investigation.id)
    shift = primary_among(shifts, primary)
    is_standing = shift and shift.finding.state is FindingState.STANDING
    if shift and is_standing and (by := _accepted_before_merge(context, investigation, shift)):
        SeriesWriter(context.database, context.pipeline).accept(by, [one.finding for one in shifts])
        shift = primary_among(shifts := store.shifts_of(investigation.id), primary)
    if not shift or shift.finding.state in (FindingState.RECOVERED, FindingState.WITHDRAWN):
        recovered = Resolved(Rule.RECOVERED__READING(), resolution=Resolution.RECOVERED)
        return Evidence(investigation, resolved=recovered)
    # Accepting the series that is searched leaves it open for the other tests that shifted.
    if all(one.finding.state is not FindingState.STANDING for one in shifts):
        accepted = Rule.ACCEPTED(by=shift.finding.accepted_by or "")
        return Evidence(investigation, resolved=Resolved(accepted, resolution=Resolution.ACCEPTED))
    if investigation.confirmed:
        return Evidence(investigation)
    investigation = _widened(context, history, investigation, shift)
    if shift.finding.shape is not Shape.GRADUAL or investigation.searches_asked:
        tracker = ShiftTracker(context, history, primary, shift)
        return search(context, history, investigation, tracker, decide_by_reading)
    shas = tuple(commit.sha for commit in investigation.range)
    gradual = replace(investigation, decision=Decision(Verdict.INCONCLUSIVE, str(Why.GRADUAL()), shas))
    return Evidence(gradual, is_gradual=True)


def _conclude(evidence: Evidence) -> Action:
    """A drop stays until it recovers or is accepted. An improvement needs nothing from anyone."""
    investigation = evidence.investigation
    decision, is_drop = investigation.decision, investigation.triage is Triage.DRIFT
    if decision.verdict is Verdict.NO_CULPRIT:
        return Action(Resolved(resolution=Resolution.NO_CULPRIT))
    if evidence.is_gradual:
        return Action(
            DriftStands() if is_drop else Resolved(Why.GRADUAL(), resolution=Resolution.NOT_SEARCHED)
        )
    if not investigation.confirmed:
        is_lost = is_probe_only(investigation) and len(decision.range) > 1
        return Action(Resolved(Rule.IMPROVEMENT(), resolution=Resolution.NOT_SEARCHED) if is_lost else None)
    if investigation.culprit_files and not any(map(is_shipped, investigation.culprit_files)):
        return Action(Resolved(Rule.TEST_SETTINGS(), resolution=Resolution.EXPLAINED))
    return Action(DriftStands() if is_drop else Resolved(resolution=Resolution.EXPLAINED))


def _notify(context: ProjectContext, investigation: Investigation) -> None:
    """One comment on each culprit's pull request, which is edited when the blame or the finding ends."""
    project, state = context.project, investigation.state
    if not (project.mode.may_propose and project.drift.comments) or context.overrides.pause():
        return
    is_due = state.phase is Phase.MONITORING or (
        state.resolution is Resolution.EXPLAINED and not state.reason
    )
    named = tuple(dict.fromkeys([*investigation.named, *(investigation.confirmed if is_due else ())]))
    if named and (named != investigation.named or not investigation.is_notified):
        case = load_case(context.database, investigation)
        decided = {*investigation.confirmed, *investigation.cleared}
        for sha in named:
            if sha in decided or is_disproved(context, context.mirror.history(), investigation, sha):
                keep(context, Comment(sha), f"{investigation.triage}:{sha}", drift_comment(case, sha))
        context.investigations.save(replace(investigation, named=named))


def _widened(
    context: ProjectContext, history: History, investigation: Investigation, shift: Shift
) -> Investigation:
    """More readings can widen a noisy shift or a gradual drift. A range that a person gave is kept."""
    assert investigation.good, "a shift has a range"
    ends = (history.position[investigation.good.sha], history.position[investigation.range[-1].sha])
    wider = (min(ends[0], shift.finding.last_good), max(ends[1], shift.finding.first_changed))
    is_kept = (
        wider == ends or investigation.is_range_given or shift.finding.changed.sha not in history.position
    )
    return investigation if is_kept else with_range(context, history, investigation, *wider)


def _accepted_before_merge(context: ProjectContext, investigation: Investigation, shift: Shift) -> str | None:
    numbers = [commit.pull_request for commit in investigation.range if commit.pull_request]
    for check in PullChecks(context.database, context.pipeline).accepted_among(numbers):
        for accepted in check.accepted:
            if accepted.series == shift.series.id and 0 < shift.finding.delta / accepted.delta <= LEEWAY:
                return check.accepted_by
    return None


DRIFT = SubjectKind(_load, _conclude, _notify)
