"""An investigation as one row of a list."""

from pydantic import BaseModel

from memsheriff.model.investigation import Investigation, Triage
from memsheriff.model.lifecycle import Phase, Resolution
from memsheriff.model.reasons import NEED_NOBODY
from memsheriff.model.standing import Group, Standing
from memsheriff.report.case import Case
from memsheriff.report.cases import Depth, load_cases
from memsheriff.report.notes import phase_name
from memsheriff.report.summary import Summary, summarise
from memsheriff.report.verdict import TRIAGES, culprit_names, explanation
from memsheriff.store import listings, standings
from memsheriff.store.database import Database
from memsheriff.text.figures import VERDICTS, count
from memsheriff.web.views.rich import Rich, Tone
from memsheriff_bisect import Verdict

_GOOD_ENDS = (Resolution.MERGED, Resolution.FIXED, Resolution.RECOVERED, Resolution.ACCEPTED)
_TONES = {Verdict.CONFIRMED: Tone.BAD, Verdict.SUSPECT: Tone.WARN}
_SHORT = {Triage.LEFTOVER_MEMORY: "Leftover memory", Triage.NEW_TEST: "New test"}


class Badge(BaseModel):
    text: str
    tone: Tone


class Row(Summary):
    title: str
    finding: Rich  # the blamed commits, or why there are none
    kind: Badge
    status: Badge


class StandingRow(Row):
    states: list[Group]  # the values of the filter `state` that find it
    is_red: bool
    cause: str  # the value of the filter `cause` that finds it


class Listing(BaseModel):
    investigations: list[StandingRow]
    total: int  # on all pages
    next_before: int | None  # pass it as `before` for the next page


def listing(database: Database, wanted: listings.Wanted, limit: int, before: int | None) -> Listing:
    numbers = listings.numbers(database, wanted)
    older = [number for number in numbers if not before or number < before]
    shown = older[:limit]
    cases = load_cases(database, listings.numbered(database, shown), Depth.HEADLINE)
    standing = standings.numbered(database, shown)
    return Listing(
        investigations=[standing_row(case, standing[case.investigation.id]) for case in cases],
        total=len(numbers),
        next_before=shown[-1] if len(older) > limit else None,
    )


def standing_row(case: Case, standing: Standing) -> StandingRow:
    states = [group for group in Group if group in standing.groups]
    return StandingRow(**dict(row_of(case)), states=states, is_red=Group.RED in states, cause=standing.kind)


def row_of(case: Case) -> Row:
    investigation, summary = case.investigation, summarise(case)
    (kind, kind_tone), (status, status_tone) = _kind(investigation), _status(case)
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
        verdict = investigation.decision.verdict
        return VERDICTS[verdict], _TONES.get(verdict, Tone.PLAIN)
    tone = {Triage.DRIFT: Tone.WARN, Triage.IMPROVEMENT: Tone.GOOD}.get(triage, Tone.PLAIN)
    return _SHORT.get(triage, TRIAGES[triage]), tone


def _status(case: Case) -> tuple[str, Tone]:
    investigation = case.investigation
    state, proposal = investigation.state, investigation.proposal
    if investigation.error and investigation.is_open:
        return "Keeps failing", Tone.BAD
    if case.blame and case.blame.is_left_open:
        return f"Draft #{case.blame.pull_request} still open", Tone.WARN
    if state.phase is Phase.AWAITING_FIX:
        return f"Waits for #{investigation.named_fix}", Tone.BUSY
    if resolution := state.resolution:
        tone = Tone.GOOD if resolution in _GOOD_ENDS else Tone.PLAIN
        return resolution.replace("_", " ").capitalize(), tone
    if state.phase is Phase.IN_REVIEW and proposal and proposal.pull_request:
        return f"Draft #{proposal.pull_request}", Tone.WARN
    if state.blocker and state.blocker.rule:
        word = "Held" if investigation.is_open else "Stopped"
        tone = Tone.PLAIN if state.blocker.hold in NEED_NOBODY else Tone.WARN
        return f"{word}: {state.blocker.rule.replace('_', ' ')}", tone
    if investigation.dry_run:
        return "Only looked at", Tone.PLAIN
    is_at_work = investigation.is_open and state.phase is not Phase.MONITORING
    return phase_name(state.phase).capitalize(), Tone.BUSY if is_at_work else Tone.WARN
