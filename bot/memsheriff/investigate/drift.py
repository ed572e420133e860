"""What becomes of an investigation of a moved reading, around the search that it shares with failures."""

import logging
from dataclasses import replace

from memsheriff.context import ProjectContext
from memsheriff.drift.opening import CREEPS, RECOVERED
from memsheriff.model.commits import History
from memsheriff.model.errors import RejectedError
from memsheriff.model.investigation import Investigation, Triage
from memsheriff.model.premerge import LEEWAY
from memsheriff.model.reasons import Refusal
from memsheriff.model.series import FindingState, Shift, primary_among
from memsheriff.report.cases import load_case
from memsheriff.report.compose import drift_comment
from memsheriff.report.verdict import is_shipped
from memsheriff.search.by_reading import NOT_WORTH_RUNS, is_probe_only
from memsheriff.store.pull_checks import PullChecks
from memsheriff.store.series import SeriesStore
from memsheriff.store.series_writer import SeriesWriter
from memsheriff.text.markdown import to_markdown
from memsheriff.triage.ranges import with_range
from memsheriff_bisect import Decision, Verdict
from memsheriff_bisect.drift import Shape

log = logging.getLogger(__name__)

_ONLY_TESTS = Refusal(
    "test_settings", "The commit changes only tests, CI files or docs, so users see no change."
)


def primary_shift(context: ProjectContext, investigation: Investigation) -> Shift | None:
    return primary_among(
        SeriesStore(context.database).shifts_of(investigation.id),
        context.investigations.primary(investigation.id),
    )


def before_search(
    context: ProjectContext, history: History, investigation: Investigation
) -> tuple[Investigation, Shift | None]:
    """With the move to search for, unless there is no need."""
    shift = primary_shift(context, investigation)
    if (
        shift
        and shift.finding.state is FindingState.STANDING
        and (by := _accepted_before_merge(context, investigation, shift))
    ):
        standing = SeriesStore(context.database).findings_of(investigation.id)
        SeriesWriter(context.database, context.pipeline).accept(
            by, {f.series: f.first_changed for f in standing}
        )
        shift = primary_shift(context, investigation)
    if shift and shift.finding.state is FindingState.ACCEPTED:
        refusal = Refusal(
            "accepted", f"`{shift.finding.accepted_by}` accepted the new level as the baseline."
        )
        return _closed(investigation, refusal), None
    if not shift or shift.finding.state is not FindingState.STANDING:
        return _closed(investigation, RECOVERED), None
    if investigation.decision.verdict is Verdict.CONFIRMED:
        return after_search(context, investigation), None
    investigation = _widened(context, history, investigation, shift)
    if shift.finding.shape is Shape.GRADUAL and not investigation.extra_runs:
        decision = Decision(Verdict.INCONCLUSIVE, CREEPS, tuple(commit.sha for commit in investigation.range))
        return replace(investigation, decision=decision, is_open=investigation.triage is Triage.DRIFT), None
    return investigation, shift


def after_search(context: ProjectContext, investigation: Investigation) -> Investigation:
    """A confirmed drop stays open until it recovers or is accepted."""
    decision = investigation.decision
    if decision.verdict is Verdict.NO_CULPRIT:
        return replace(investigation, is_open=False)
    if decision.verdict is not Verdict.CONFIRMED:
        is_lost = is_probe_only(investigation) and len(decision.range) > 1
        return _closed(investigation, NOT_WORTH_RUNS) if is_lost else investigation
    if investigation.culprit_files and not any(map(is_shipped, investigation.culprit_files)):
        return _closed(investigation, _ONLY_TESTS)
    investigation = tell(context, investigation)
    is_held_back = _may_comment(context) and context.overrides.pause() is not None
    return replace(investigation, is_open=investigation.triage is Triage.DRIFT or is_held_back)


def tell(context: ProjectContext, investigation: Investigation) -> Investigation:
    """One comment on each culprit's pull request, which is edited when the blame or the finding ends."""
    if not _may_comment(context):
        return investigation
    if context.overrides.pause():  # a closed one is never looked at again, and its comment would stay wrong
        return replace(investigation, is_open=investigation.is_open or bool(investigation.told))
    is_proved = investigation.decision.verdict is Verdict.CONFIRMED
    blamed = [culprit.sha for culprit in investigation.decision.culprits if is_proved]
    told = dict(investigation.told)
    for sha in dict.fromkeys([*told, *(blamed if investigation.is_open else ())]):
        ending = investigation.refusal.rule if investigation.refusal else "confirmed"
        if told.get(sha) != (state := ending if sha in blamed else "withdrawn"):
            _comment(context, investigation, sha, is_new=sha not in told)
            told[sha] = state
    return replace(investigation, told=told)


def _comment(context: ProjectContext, investigation: Investigation, sha: str, *, is_new: bool) -> None:
    # A subject can name any number, so GitHub is asked which pull request brought the commit.
    if not (pull := context.github.merged_by(sha)):
        return
    body = to_markdown(drift_comment(load_case(context.database, replace(investigation, error=None)), sha))
    try:
        context.github.keep_comment(pull.number, f"{investigation.triage}:{sha}", body, create=is_new)
    except RejectedError as error:  # such as in a locked conversation
        log.warning("%s", error)


def _may_comment(context: ProjectContext) -> bool:
    return context.project.mode.may_propose and context.project.drift.comments


def _closed(investigation: Investigation, refusal: Refusal) -> Investigation:
    return replace(investigation, is_open=False, refusal=refusal)


def _widened(
    context: ProjectContext, history: History, investigation: Investigation, shift: Shift
) -> Investigation:
    """More readings can shift a noisy step, and creep goes on. A range that a person gave is kept."""
    assert investigation.good, "a move has a range"
    ends = (history.position[investigation.good.sha], history.position[investigation.range[-1].sha])
    wider = (min(ends[0], shift.finding.last_good), max(ends[1], shift.finding.first_changed))
    is_kept = wider == ends or investigation.extra_runs or shift.finding.changed.sha not in history.position
    return investigation if is_kept else with_range(context, history, investigation, *wider)


def _accepted_before_merge(context: ProjectContext, investigation: Investigation, shift: Shift) -> str | None:
    numbers = [commit.pull_request for commit in investigation.range if commit.pull_request]
    for check in PullChecks(context.database, context.pipeline).accepted_among(numbers):
        for accepted in check.accepted:
            if accepted.series == shift.series.id and 0 < shift.finding.delta / accepted.delta <= LEEWAY:
                return check.accepted_by
    return None
