"""The overview's investigations: what needs a person, then memory, then the rest by cause.

Every count here is the length of a list that `state` and `cause` filter, since both go by `Standing`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from textwrap import shorten

from pydantic import BaseModel

from memsheriff.model.standing import MEMORY, Group, Standing
from memsheriff.report.case import Case
from memsheriff.report.cases import Depth, load_cases
from memsheriff.report.next_step import awaited_fix, next_step
from memsheriff.report.root_cause import Column, arithmetic, side_of
from memsheriff.report.verdict import culprit_names, explanation
from memsheriff.store import listings, standings
from memsheriff.store.database import Database
from memsheriff.text.document import Code, Text
from memsheriff.text.figures import CAUSES, name_of_test
from memsheriff.web.views.rich import Rich
from memsheriff.web.views.rows import Row, StandingRow, row_of, standing_row
from memsheriff_bisect import Verdict

_SHOWN = 6  # rows of a section, or of a cause
_MOST_URGENT = 20  # drafts and memory failures do not give way to that limit
_MOST_CAUSES = 10
_LONGEST_ERROR = 160


class Entry(StandingRow):
    why: Rich
    gist: Rich  # for a row of one line: the confirmed culprit, or else the error
    next_step: Rich | None  # what a person should do, or what it waits for


class Section(BaseModel):
    total: int
    entries: list[Entry]  # the most urgent, without those that `waiting` has
    elsewhere: int  # how many of them `waiting` has


class CauseGroup(BaseModel):
    cause: str
    total: int
    shown: list[int]  # investigations, each an entry of `waiting` or of `red`


class Board(BaseModel):
    waiting: Section
    red: Section
    causes: list[CauseGroup]  # of all that is red: memory, and then the commonest first
    drifting: Section
    fixing: Section
    set_aside: int
    searching: int
    recent: list[Row]  # over, with nothing left to do


def board_of(database: Database, projects: Collection[str] | None) -> Board:
    current = sorted(standings.current(database, projects), key=_urgency)
    members = {group: [one for one in current if group in one.groups] for group in Group}
    waiting = members[Group.WAITING]
    urgent = sum(one.has_draft or one.kind == MEMORY for one in waiting)
    first = _numbers(waiting[: max(_SHOWN, min(urgent, _MOST_URGENT))])
    causes = _by_cause(members[Group.RED])

    def others(numbers: Iterable[int]) -> list[int]:
        return [number for number in numbers if number not in first]

    shown = {
        Group.WAITING: first,
        Group.RED: others(number for cause in causes for number in cause.shown),
        **{group: others(_numbers(members[group]))[:_SHOWN] for group in (Group.DRIFTING, Group.FIXING)},
    }
    entries = _entries(database, {number for numbers in shown.values() for number in numbers}, current)

    def section(group: Group) -> Section:
        above = 0 if group is Group.WAITING else sum(one.id in first for one in members[group])
        return Section(total=len(members[group]), entries=[entries[n] for n in shown[group]], elsewhere=above)

    unsettled = {one.id for one in current if one.groups != {Group.CLOSED}}
    ended = [n for n in listings.numbers(database, listings.Wanted(projects)) if n not in unsettled][:_SHOWN]
    return Board(
        waiting=section(Group.WAITING),
        red=section(Group.RED),
        causes=causes,
        drifting=section(Group.DRIFTING),
        fixing=section(Group.FIXING),
        set_aside=len(members[Group.SET_ASIDE]),
        searching=len(members[Group.OPEN]),
        recent=[
            row_of(case) for case in load_cases(database, listings.numbered(database, ended), Depth.HEADLINE)
        ],
    )


def _urgency(standing: Standing) -> tuple[bool, ...]:
    is_waiting = Group.WAITING in standing.groups
    return not standing.has_draft, standing.kind != MEMORY, not standing.has_error, not is_waiting


def _numbers(found: Iterable[Standing]) -> list[int]:
    return [standing.id for standing in found]


def _by_cause(red: Iterable[Standing]) -> list[CauseGroup]:
    groups: dict[str, list[int]] = defaultdict(list)
    for standing in red:
        groups[standing.kind].append(standing.id)
    ranked = sorted(groups, key=lambda cause: (cause != MEMORY, -len(groups[cause]), cause))

    def room(place: int, cause: str) -> int:
        return _MOST_URGENT if cause == MEMORY else _SHOWN if place < _MOST_CAUSES else 0

    return [
        CauseGroup(cause=cause, total=len(groups[cause]), shown=groups[cause][: room(place, cause)])
        for place, cause in enumerate(ranked)
    ]


def _entries(database: Database, numbers: Collection[int], current: Sequence[Standing]) -> dict[int, Entry]:
    by_number = {standing.id: standing for standing in current}
    cases = load_cases(database, listings.numbered(database, numbers), Depth.EXPLANATION)
    return {case.investigation.id: _entry(case, by_number[case.investigation.id]) for case in cases}


def _entry(case: Case, standing: Standing) -> Entry:
    investigation = case.investigation
    failure = None if investigation.triage.is_shift else _failure(case)
    is_explained = investigation.decision.verdict is Verdict.CONFIRMED and standing.kind == MEMORY
    return Entry(
        **dict(standing_row(case, standing)),
        why=failure if failure and not is_explained else explanation(case),
        gist=culprit_names(investigation) if investigation.confirmed else _error(case, standing),
        next_step=next_step(case)
        if Group.WAITING in standing.groups
        else awaited_fix(case) or _about_drift(case),
    )


def _failure(case: Case) -> Text:
    failure = case.reds[0].subjects[0].failure
    victim = name_of_test(failure.test, "The job")
    if not failure.cause.ran_out_of_memory:
        return (victim, ": ", Code(shorten(failure.text, _LONGEST_ERROR, placeholder="…")))
    red = Column("", case.reds[0].source.job.url)
    sums = arithmetic(side_of(case.reds[0].source.facts, failure), None, red, red)
    return (victim, f" {CAUSES[failure.cause]}. ", sums.text if sums else "")


def _error(case: Case, standing: Standing) -> Text:
    """Without its class, under which it stands."""
    failure = case.reds[0].subjects[0].failure
    if failure.cause.ran_out_of_memory:
        return f"It {CAUSES[failure.cause]}"
    message = failure.text.partition(f"{standing.kind}: ")[2] or failure.text
    return Code(shorten(message, _LONGEST_ERROR, placeholder="…"))


def _about_drift(case: Case) -> Text | None:
    if not case.shifts or any(run.is_open for run in case.runs):
        return None
    return "Fix it, or accept the new level as the baseline."
