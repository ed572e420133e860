"""The lifecycle's pure rules, and the stored reasons and timeline."""

from dataclasses import replace
from datetime import UTC, datetime
from string import Formatter

import pytest

from memsheriff.investigate.advance import decide
from memsheriff.investigate.follow import news_for
from memsheriff.investigate.subjects import Action, Evidence
from memsheriff.model import lifecycle as life
from memsheriff.model.blame import Blame
from memsheriff.model.investigation import Investigation, Triage
from memsheriff.model.lifecycle import Phase, Resolution, Resolved, State, is_news, transition
from memsheriff.model.proposals import Proposal, ProposalRequest, PullState, Remedy
from memsheriff.model.reasons import Reason, Rule, Why
from memsheriff.search.plan import SearchPlan
from memsheriff.store.database import adapter_of
from memsheriff.store.lifecycle import timeline_of
from memsheriff_bisect import Culprit, Decision, Verdict

NOW = datetime(2026, 1, 1, tzinfo=UTC)
OPEN = "searching monitoring proposing validating"
EVERY = " ".join(Phase)


@pytest.mark.parametrize(
    ("event", "leaves", "enters"),
    [
        (life.SearchBegun(), EVERY, "searching"),
        (life.SearchGoesOn(), OPEN, "searching"),
        (life.DriftStands(), OPEN, "monitoring"),
        (life.CulpritFound(), "searching", "proposing"),
        (life.ProposalWaits(), "proposing validating", "proposing"),
        (life.CandidateRejected(), "proposing validating", "proposing"),
        (life.ValidationGoesOn(), "proposing validating", "validating"),
        (life.DraftOpened(), "proposing validating handed_over", "in_review"),
        (life.FixNamed(), EVERY, "awaiting_fix"),
        (life.DraftFaulted(), "in_review", "in_review"),
        (life.NoDraft(), "proposing validating in_review", "handed_over"),
        (Resolved(resolution=Resolution.FLAKE), EVERY, "closed"),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, life.Event) else "",
)
def test_each_event_leaves_only_the_phases_that_it_fits(event, leaves, enters):
    after = {phase: transition(State(phase), event).phase for phase in Phase}
    assert after == {phase: enters if phase in leaves.split() else phase for phase in Phase}


def test_a_search_that_begins_again_forgets_how_it_ended():
    closed = transition(
        State(Phase.SEARCHING), Resolved(Rule.EXPIRED(days=30), resolution=Resolution.EXPIRED)
    )
    assert (closed.blocker, closed.resolution) == (None, "expired")
    assert transition(closed, life.SearchBegun()) == State(Phase.SEARCHING)


def minutes(spent):
    return Rule.GPU_MINUTES(minutes=10, spent=spent, limit=60)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (None, minutes(55), True),
        (minutes(55), minutes(58), False),
        (minutes(55), Rule.PAUSED(by="someone"), True),
        (minutes(55), None, False),
        (Rule.BUDGET(runs=20), Rule.BUDGET(runs=40), True),
    ],
)
def test_a_blocker_is_entered_on_the_timeline_once(before, after, expected):
    assert is_news(State(Phase.SEARCHING, before), State(Phase.SEARCHING, after)) is expected


def investigation(verdict, triage=Triage.REGRESSION, **fields):
    culprits = (Culprit("b", 0.99, None),) if verdict in (Verdict.CONFIRMED, Verdict.SUSPECT) else ()
    decision = Decision(verdict, "", ("a", "b"), culprits)
    return Investigation(1, "o/p", triage, Why.STEP_IS_NEW(), NOW, decision, None, **fields)


ASKED = {"request": ProposalRequest(Remedy.REVERT, "b", "someone")}


@pytest.mark.parametrize(
    ("found", "plan", "expected"),
    [
        (investigation(Verdict.SUSPECT), {"runs": ("run",)}, Action()),
        (investigation(Verdict.SUSPECT), {}, Action()),
        (investigation(Verdict.SUSPECT, **ASKED), {"is_waiting": True}, Action()),
        (investigation(Verdict.SUSPECT, **ASKED), {"runs": ("run",)}, Action(propose_for="b")),
        (investigation(Verdict.CONFIRMED), {}, Action(propose_for="b")),
        (investigation(Verdict.NO_CULPRIT), {}, Action(Resolved(resolution=Resolution.NO_CULPRIT))),
        (investigation(Verdict.CONFIRMED, Triage.DRIFT), {}, Action(life.DriftStands())),
        (investigation(Verdict.SUSPECT, Triage.DRIFT), {}, Action()),
        (
            investigation(Verdict.CONFIRMED, Triage.IMPROVEMENT),
            {},
            Action(Resolved(resolution=Resolution.EXPLAINED)),
        ),
        (
            investigation(Verdict.INCONCLUSIVE, Triage.IMPROVEMENT),
            {},
            Action(Resolved(Rule.IMPROVEMENT(), resolution=Resolution.NOT_SEARCHED)),
        ),
        (
            investigation(Verdict.CONFIRMED, Triage.DRIFT, culprit_files=("tests/test_a.py",)),
            {},
            Action(Resolved(Rule.TEST_SETTINGS(), resolution=Resolution.EXPLAINED)),
        ),
    ],
)
def test_what_follows_a_search(found, plan, expected):
    assert decide(Evidence(found, SearchPlan(found, [], **plan))) == expected


MERGED = Resolved(Why.DRAFT_MERGED(pull=7), resolution=Resolution.MERGED)


@pytest.mark.parametrize(
    ("phase", "blame", "is_done", "expected"),
    [
        (Phase.IN_REVIEW, {"pull_state": PullState.OPEN}, False, ("in_review", None)),
        (Phase.IN_REVIEW, {"pull_state": PullState.CLOSED}, False, ("handed_over", None)),
        (Phase.HANDED_OVER, {"pull_state": PullState.OPEN}, False, ("in_review", None)),
        (Phase.HANDED_OVER, {"pull_state": PullState.CLOSED}, True, ("closed", "expired")),
        (Phase.IN_REVIEW, {"resolved": MERGED}, True, ("closed", "merged")),
        (Phase.IN_REVIEW, {"resolved": MERGED, "culprit": "another"}, True, ("in_review", None)),
        (Phase.CLOSED, {"resolved": Resolved(resolution=Resolution.FIXED)}, True, ("closed", None)),
        (Phase.CLOSED, {"resolved": MERGED}, True, ("closed", "merged")),
        (Phase.AWAITING_FIX, {"pull_state": PullState.CLOSED}, True, ("awaiting_fix", None)),
        (Phase.CLOSED, {"pull_state": PullState.OPEN}, False, ("closed", None)),
    ],
)
def test_an_investigation_follows_its_blame(phase, blame, is_done, expected):
    draft = Proposal("revert", "b", "c", "branch", True, (), (), (), (), pull_request=7)
    found = investigation(Verdict.CONFIRMED, state=State(phase), proposal=draft)

    event = news_for(found, replace(Blame("o/p", "b", (1,), NOW, proposal=draft), **blame), is_done=is_done)

    state = transition(found.state, event) if event else found.state
    assert (state.phase, state.resolution) == expected


def test_every_reason_is_stored_without_its_wording_and_worded_when_read():
    assert not Rule.__members__.keys() & Why.__members__.keys()
    for code in (*Rule, *Why):
        facts = {name: 7 if form else "{odd}" for _, name, form, _ in Formatter().parse(code.value) if name}
        stored = adapter_of(Reason).dump_python(code(**facts), mode="json")
        assert stored == {"code": code.name, "facts": facts}
        assert str(adapter_of(Reason).validate_python(stored)) == str(code(**facts))


def test_a_reason_counts_in_the_singular_too():
    assert [str(Rule.BUDGET(runs=runs)).split(" is ")[0] for runs in (1, 2)] == [
        "The budget of 1 rerun",
        "The budget of 2 reruns",
    ]


def test_the_timeline_only_ever_grows(bot):
    def timeline():
        return timeline_of(bot.context.database, 1)

    bot.restart(mode="bisect")
    bot.break_the_job()
    bot.sweep()
    held = timeline()
    bot.restart()
    bot.sweep()
    bot.sweep()
    drafted = timeline()
    bot.github.opened[0].state = "closed"
    bot.sweep()
    bot.say(bot.github.opened[0].number, "/memsheriff flake")

    assert drafted[: len(held)] == held and timeline()[: len(drafted)] == drafted
    assert [(entry.phase, entry.reason.code.name) for entry in timeline() if entry.phase] == [
        ("searching", "PASSED_BEFORE"),
        ("proposing", "BLAMED"),
        ("proposing", "MODE__DRAFTS"),
        ("in_review", "DRAFTED"),
        ("handed_over", "DRAFT_CLOSED"),
        ("closed", "DISMISSED__FLAKE"),
    ]
    assert Why.RERUN_GOOD in [entry.reason.code for entry in held]
