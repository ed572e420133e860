"""What becomes of an investigation of a moved reading, around the search that it shares with failures."""

import logging
from dataclasses import replace

from memsheriff.commits import History
from memsheriff.drift.opening import CREEPS, RECOVERED
from memsheriff.drift.pulls import LEEWAY
from memsheriff.errors import RejectedError
from memsheriff.investigation import Investigation, Refusal, Triage
from memsheriff.report.cases import load_case
from memsheriff.report.compose import drift_comment
from memsheriff.report.markdown import to_markdown
from memsheriff.report.verdict import is_shipped
from memsheriff.search.by_reading import NOT_WORTH_RUNS, is_thrifty
from memsheriff.store.pull_checks import PullChecks
from memsheriff.store.series import FindingState, Move, SeriesStore, lead_among
from memsheriff.store.series_writer import SeriesWriter
from memsheriff.triage.ranges import with_range
from memsheriff.watch import Watch
from memsheriff_bisect import Decision, Verdict
from memsheriff_bisect.drift import Shape

log = logging.getLogger(__name__)

_ONLY_TESTS = Refusal(
    "test_settings", "The commit changes only tests, CI files or docs, so users see no change."
)


def lead_move(watch: Watch, investigation: Investigation) -> Move | None:
    return lead_among(
        SeriesStore(watch.database).moves_of(investigation.id), watch.investigations.lead(investigation.id)
    )


def before_search(
    watch: Watch, history: History, investigation: Investigation
) -> tuple[Investigation, Move | None]:
    """With the move to search for, unless there is no need."""
    move = lead_move(watch, investigation)
    if (
        move
        and move.finding.state is FindingState.STANDING
        and (by := _accepted_before_merge(watch, investigation, move))
    ):
        standing = SeriesStore(watch.database).findings_of(investigation.id)
        SeriesWriter(watch.database, watch.pipeline).accept(by, {f.series: f.first_changed for f in standing})
        move = lead_move(watch, investigation)
    if move and move.finding.state is FindingState.ACCEPTED:
        refusal = Refusal("accepted", f"`{move.finding.accepted_by}` accepted the new level as the baseline.")
        return _closed(investigation, refusal), None
    if not move or move.finding.state is not FindingState.STANDING:
        return _closed(investigation, RECOVERED), None
    if investigation.decision.verdict is Verdict.CONFIRMED:
        return after_search(watch, investigation), None
    investigation = _widened(watch, history, investigation, move)
    if move.finding.shape is Shape.GRADUAL and not investigation.extra_runs:
        decision = Decision(Verdict.INCONCLUSIVE, CREEPS, tuple(commit.sha for commit in investigation.range))
        return replace(investigation, decision=decision, is_open=investigation.triage is Triage.DRIFT), None
    return investigation, move


def after_search(watch: Watch, investigation: Investigation) -> Investigation:
    """A confirmed drop stays open until it recovers or is accepted."""
    decision = investigation.decision
    if decision.verdict is Verdict.NO_CULPRIT:
        return replace(investigation, is_open=False)
    if decision.verdict is not Verdict.CONFIRMED:
        is_lost = is_thrifty(investigation) and len(decision.range) > 1
        return _closed(investigation, NOT_WORTH_RUNS) if is_lost else investigation
    if investigation.culprit_files and not any(map(is_shipped, investigation.culprit_files)):
        return _closed(investigation, _ONLY_TESTS)
    investigation = tell(watch, investigation)
    is_held_back = _may_comment(watch) and watch.oversight.pause() is not None
    return replace(investigation, is_open=investigation.triage is Triage.DRIFT or is_held_back)


def tell(watch: Watch, investigation: Investigation) -> Investigation:
    """One comment on each culprit's pull request, which is edited when the blame or the finding ends."""
    if not _may_comment(watch):
        return investigation
    if watch.oversight.pause():  # a closed one is never looked at again, and its comment would stay wrong
        return replace(investigation, is_open=investigation.is_open or bool(investigation.told))
    is_proved = investigation.decision.verdict is Verdict.CONFIRMED
    blamed = [culprit.sha for culprit in investigation.decision.culprits if is_proved]
    told = dict(investigation.told)
    for sha in dict.fromkeys([*told, *(blamed if investigation.is_open else ())]):
        ending = investigation.refusal.rule if investigation.refusal else "confirmed"
        if told.get(sha) != (state := ending if sha in blamed else "withdrawn"):
            _comment(watch, investigation, sha, is_new=sha not in told)
            told[sha] = state
    return replace(investigation, told=told)


def _comment(watch: Watch, investigation: Investigation, sha: str, *, is_new: bool) -> None:
    # A subject can name any number, so GitHub is asked which pull request brought the commit.
    if not (pull := watch.github.merged_by(sha)):
        return
    body = to_markdown(drift_comment(load_case(watch.database, replace(investigation, error=None)), sha))
    try:
        watch.github.keep_comment(pull.number, f"{investigation.triage}:{sha}", body, create=is_new)
    except RejectedError as error:  # such as in a locked conversation
        log.warning("%s", error)


def _may_comment(watch: Watch) -> bool:
    return watch.project.mode.may_propose and watch.project.drift.comments


def _closed(investigation: Investigation, refusal: Refusal) -> Investigation:
    return replace(investigation, is_open=False, refusal=refusal)


def _widened(watch: Watch, history: History, investigation: Investigation, move: Move) -> Investigation:
    """More readings can shift a noisy step, and creep goes on. A range that a person gave is kept."""
    assert investigation.good, "a move has a range"
    ends = (history.position[investigation.good.sha], history.position[investigation.range[-1].sha])
    wider = (min(ends[0], move.finding.last_good), max(ends[1], move.finding.first_changed))
    is_kept = wider == ends or investigation.extra_runs or move.finding.changed.sha not in history.position
    return investigation if is_kept else with_range(watch, history, investigation, *wider)


def _accepted_before_merge(watch: Watch, investigation: Investigation, move: Move) -> str | None:
    numbers = [commit.pull_request for commit in investigation.range if commit.pull_request]
    for check in PullChecks(watch.database, watch.pipeline).accepted_among(numbers):
        for shift in check.accepted:
            if shift.series == move.series.id and 0 < move.finding.delta / shift.delta <= LEEWAY:
                return check.accepted_by
    return None
