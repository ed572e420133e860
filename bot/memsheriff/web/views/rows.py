"""An investigation as one row of a list."""

from pydantic import BaseModel

from memsheriff.model.investigation import Investigation, Triage
from memsheriff.model.lifecycle import Phase, Resolution
from memsheriff.report.case import Case
from memsheriff.report.cases import Depth, load_cases
from memsheriff.report.notes import phase_name
from memsheriff.report.summary import Summary, summarise
from memsheriff.report.verdict import TRIAGES, culprit_names, explanation
from memsheriff.store import listings
from memsheriff.store.database import Database
from memsheriff.text.figures import count
from memsheriff.web.views.rich import Rich, Tone
from memsheriff_bisect import Verdict

_GOOD_ENDS = (Resolution.MERGED, Resolution.FIXED, Resolution.RECOVERED, Resolution.ACCEPTED)
_VERDICTS = {
    Verdict.CONFIRMED: ("Confirmed", Tone.BAD),
    Verdict.SUSPECT: ("Suspect", Tone.WARN),
    Verdict.NO_CULPRIT: ("No culprit", Tone.PLAIN),
    Verdict.INCONCLUSIVE: ("Not proved", Tone.PLAIN),
}
_SHORT = {Triage.LEFTOVER_MEMORY: "Leftover memory", Triage.NEW_TEST: "New test"}


class Badge(BaseModel):
    text: str
    tone: Tone


class Row(Summary):
    title: str
    finding: Rich  # the blamed commits, or why there are none
    kind: Badge
    status: Badge


class Listing(BaseModel):
    investigations: list[Row]
    next_before: int | None  # pass it as `before` for the next page


def listing(database: Database, wanted: listings.Wanted, limit: int) -> Listing:
    found = listings.find(database, wanted, limit + 1)
    return Listing(
        investigations=[row_of(case) for case in load_cases(database, found[:limit], Depth.HEADLINE)],
        next_before=found[limit - 1].id if len(found) > limit else None,
    )


def row_of(case: Case) -> Row:
    investigation, summary = case.investigation, summarise(case)
    (kind, kind_tone), (status, status_tone) = _kind(investigation), _status(investigation)
    return Row(
        **dict(summary),
        title=_title(summary),
        finding=culprit_names(investigation) or explanation(case),
        kind=Badge(text=kind, tone=kind_tone),
        status=Badge(text=status, tone=status_tone),
    )


def _title(summary: Summary) -> str:
    first, *others = summary.jobs
    return f"{first} and {count(len(others), 'more job')}" if others else first


def _kind(investigation: Investigation) -> tuple[str, Tone]:
    triage = investigation.triage
    if triage is Triage.REGRESSION:
        return _VERDICTS[investigation.decision.verdict]
    tone = {Triage.DRIFT: Tone.WARN, Triage.IMPROVEMENT: Tone.GOOD}.get(triage, Tone.PLAIN)
    return _SHORT.get(triage, TRIAGES[triage]), tone


def _status(investigation: Investigation) -> tuple[str, Tone]:
    state, proposal = investigation.state, investigation.proposal
    if investigation.error and investigation.is_open:
        return "Keeps failing", Tone.BAD
    if resolution := state.resolution:
        tone = Tone.GOOD if resolution in _GOOD_ENDS else Tone.PLAIN
        return resolution.replace("_", " ").capitalize(), tone
    if state.phase is Phase.IN_REVIEW and proposal and proposal.pull_request:
        return f"Draft #{proposal.pull_request}", Tone.WARN
    if state.blocker and state.blocker.rule:
        word, tone = ("Held", Tone.WARN) if investigation.is_open else ("Stopped", Tone.PLAIN)
        return f"{word}: {state.blocker.rule.replace('_', ' ')}", tone
    if investigation.dry_run:
        return "Only looked at", Tone.PLAIN
    is_at_work = investigation.is_open and state.phase is not Phase.MONITORING
    return phase_name(state.phase).capitalize(), Tone.BUSY if is_at_work else Tone.WARN
