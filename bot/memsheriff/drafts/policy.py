"""When a proposal must not be opened: a list of small named rules. The first that applies is shown."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from memsheriff.config import Project
from memsheriff.drafts import signs
from memsheriff.model.commits import Commit
from memsheriff.model.proposals import Proposal, ProposalRequest, Remedy
from memsheriff.model.reasons import Reason, Rule
from memsheriff_bisect import Decision, Verdict


@dataclass(frozen=True)
class Change:
    """Someone else's open pull request, or a commit that has landed since the last failure."""

    name: str  # as a person would look it up
    title: str
    body: str


@dataclass(frozen=True)
class PolicyInput:
    """All that the rules know, apart from the candidate."""

    project: Project
    decision: Decision
    culprit: Commit
    files: tuple[str, ...]
    age: timedelta
    description: str  # the commit's message, and its pull request's text
    pull_request: int | None = None
    labels: tuple[str, ...] = ()
    others: tuple[Change, ...] = ()
    request: ProposalRequest | None = None
    is_cleared: bool = False
    paused_by: str | None = None
    drafts_today: int = 0  # for other culprits

    @property
    def only(self) -> Remedy | None:
        """The one kind of proposal that a person has asked for."""
        return self.request.remedy if self.request else None

    @property
    def may_write(self) -> bool:
        return self.project.mode.may_propose and not self.paused_by


@dataclass(frozen=True)
class Check:
    refuses: Callable[[PolicyInput, Proposal], Reason | None]
    reverts_only: bool = False
    may_be_overruled: bool = False  # by a maintainer who asks for this kind of proposal


def _cleared(given: PolicyInput, _proposal: Proposal) -> Reason | None:
    return Rule.CLEARED() if given.is_cleared else None


def _not_confirmed(given: PolicyInput, _proposal: Proposal) -> Reason | None:
    return None if given.decision.verdict is Verdict.CONFIRMED else Rule.NOT_CONFIRMED()


def _does_not_apply(_given: PolicyInput, proposal: Proposal) -> Reason | None:
    if proposal.conflicts:
        return Rule.CONFLICT(remedy=proposal.remedy)
    return None if proposal.applies else Rule.ALREADY_REVERTED()


def _several_culprits(given: PolicyInput, _proposal: Proposal) -> Reason | None:
    number = len(given.decision.culprits)
    return Rule.SEVERAL_CULPRITS(number=number) if number > 1 else None


def _dependents(_given: PolicyInput, proposal: Proposal) -> Reason | None:
    return Rule.DEPENDENTS() if proposal.dependents else None


def _opted_out(given: PolicyInput, _proposal: Proposal) -> Reason | None:
    if (label := given.project.opt_out_label).lower() in map(str.lower, given.labels):
        return Rule.OPTED_OUT__LABEL(label=label)
    return Rule.OPTED_OUT() if signs.opts_out(given.description) else None


def _dependency_bump(given: PolicyInput, _proposal: Proposal) -> Reason | None:
    return Rule.DEPENDENCY_BUMP() if signs.is_dependency_bump(given.culprit.subject, given.files) else None


def _is_a_revert(given: PolicyInput, _proposal: Proposal) -> Reason | None:
    return Rule.IS_A_REVERT() if signs.is_revert(given.culprit.subject, given.description) else None


def _old_commit(given: PolicyInput, _proposal: Proposal) -> Reason | None:
    days = given.project.max_revert_age_days
    return Rule.OLD_COMMIT(days=days) if given.age / timedelta(days=1) > days else None


def _existing_revert(given: PolicyInput, _proposal: Proposal) -> Reason | None:
    found = (c for c in given.others if signs.reverts_it(c.title, c.body, given.culprit, given.pull_request))
    return next((Rule.EXISTING_REVERT(change=change.name) for change in found), None)


def _existing_fix(given: PolicyInput, _proposal: Proposal) -> Reason | None:
    found = (c for c in given.others if signs.fixes_it(c.title, c.body, given.culprit, given.pull_request))
    return next((Rule.EXISTING_FIX(change=change.name) for change in found), None)


def _may_not_write(given: PolicyInput, _proposal: Proposal) -> Reason | None:
    if not given.project.mode.may_propose:
        return Rule.MODE__DRAFTS(mode=given.project.mode)
    return Rule.PAUSED(by=given.paused_by) if given.paused_by else None


def _daily_cap(given: PolicyInput, _proposal: Proposal) -> Reason | None:
    cap = given.project.max_drafts_per_day
    return Rule.DAILY_CAP(limit=cap) if given.drafts_today >= cap else None


CHECKS = (
    Check(_cleared),
    Check(_not_confirmed, may_be_overruled=True),
    Check(_does_not_apply),
    Check(_several_culprits, reverts_only=True, may_be_overruled=True),
    Check(_dependents, reverts_only=True, may_be_overruled=True),
    Check(_opted_out, reverts_only=True, may_be_overruled=True),
    Check(_dependency_bump, reverts_only=True, may_be_overruled=True),
    Check(_is_a_revert, reverts_only=True, may_be_overruled=True),
    Check(_old_commit, reverts_only=True, may_be_overruled=True),
    Check(_existing_revert, reverts_only=True, may_be_overruled=True),
    Check(_existing_fix, may_be_overruled=True),
    Check(_may_not_write),
    Check(_daily_cap, may_be_overruled=True),
)


@dataclass(frozen=True)
class Ruling:
    refusal: Reason | None
    overruled: tuple[Reason, ...]


def rule_on(given: PolicyInput, proposal: Proposal) -> Ruling:
    is_requested = given.only is proposal.remedy
    overruled = []
    for check in CHECKS:
        holds = proposal.remedy is Remedy.REVERT or not check.reverts_only
        if holds and (reason := check.refuses(given, proposal)):
            if not (is_requested and check.may_be_overruled):
                return Ruling(reason, ())
            if not reason.is_temporary:  # a reviewer needs to know of the others
                overruled.append(reason)
    return Ruling(None, tuple(overruled))
