"""When a proposal must not be opened: a list of small named rules. The first that applies is shown."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from memsheriff.config import Project
from memsheriff.drafts import signs
from memsheriff.model.commits import Commit
from memsheriff.model.proposals import Proposal, ProposalRequest, Remedy
from memsheriff.model.reasons import Refusal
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
    wish: ProposalRequest | None = None
    is_cleared: bool = False
    paused_by: str | None = None
    drafts_today: int = 0  # for other culprits

    @property
    def only(self) -> Remedy | None:
        """The one kind of proposal that a person has asked for."""
        return self.wish.remedy if self.wish else None


@dataclass(frozen=True)
class Rule:
    name: str
    check: Callable[[PolicyInput, Proposal], str | None]
    reverts_only: bool = False
    may_be_overruled: bool = False  # by a maintainer who asks for this kind of proposal
    passes: bool = False  # it can cease to apply, so the investigation stays open


def _cleared(given: PolicyInput, _proposal: Proposal) -> str | None:
    return "A maintainer said that this commit is not the culprit." if given.is_cleared else None


def _not_confirmed(given: PolicyInput, _proposal: Proposal) -> str | None:
    return None if given.decision.verdict is Verdict.CONFIRMED else "The blame is not proved."


def _nothing_to_change(_given: PolicyInput, proposal: Proposal) -> str | None:
    return None if proposal.applies or proposal.conflicts else "The branch no longer holds this change."


def _conflict(_given: PolicyInput, proposal: Proposal) -> str | None:
    detail = f"The {proposal.remedy} conflicts, and memsheriff resolves no conflicts."
    return detail if proposal.conflicts else None


def _several_culprits(given: PolicyInput, _proposal: Proposal) -> str | None:
    number = len(given.decision.culprits)
    return f"{number} commits share the blame, and a person must choose among them." if number > 1 else None


def _dependents(_given: PolicyInput, proposal: Proposal) -> str | None:
    return "Later commits build on the lines that it changed." if proposal.dependents else None


def _opted_out(given: PolicyInput, _proposal: Proposal) -> str | None:
    if (label := given.project.opt_out_label).lower() in map(str.lower, given.labels):
        return f"Its pull request has the label `{label}`."
    return "Its description says `No-Auto-Revert: true`." if signs.opts_out(given.description) else None


def _dependency_bump(given: PolicyInput, _proposal: Proposal) -> str | None:
    is_bump = signs.is_dependency_bump(given.culprit.subject, given.files)
    return "It moves a dependency to another version, which other work may need." if is_bump else None


def _is_a_revert(given: PolicyInput, _proposal: Proposal) -> str | None:
    is_revert = signs.is_revert(given.culprit.subject, given.description)
    return "It is itself a revert, so undoing it brings back what that removed." if is_revert else None


def _old_commit(given: PolicyInput, _proposal: Proposal) -> str | None:
    days = given.project.max_revert_age_days
    is_old = given.age / timedelta(days=1) > days
    return f"It landed more than {days:g} days ago, and people may rely on it by now." if is_old else None


def _existing(matches: Callable[[str, str, Commit, int | None], bool], given: PolicyInput) -> str | None:
    culprit, number = given.culprit, given.pull_request
    return next((c.name for c in given.others if matches(c.title, c.body, culprit, number)), None)


def _existing_revert(given: PolicyInput, _proposal: Proposal) -> str | None:
    name = _existing(signs.reverts_it, given)
    return name and f"{name} already reverts it."


def _existing_fix(given: PolicyInput, _proposal: Proposal) -> str | None:
    name = _existing(signs.fixes_it, given)
    return name and f"{name} names it, and looks like a fix."


def _mode(given: PolicyInput, _proposal: Proposal) -> str | None:
    mode = given.project.mode
    return None if mode.may_propose else f"Mode `{mode}` allows no pull requests."


def _paused(given: PolicyInput, _proposal: Proposal) -> str | None:
    return given.paused_by and paused(given.paused_by).detail


def _daily_cap(given: PolicyInput, _proposal: Proposal) -> str | None:
    cap = given.project.max_drafts_per_day
    is_spent = given.drafts_today >= cap
    return f"The limit on drafts in 24 hours, {cap}, is reached. This one waits." if is_spent else None


RULES = (
    Rule("cleared", _cleared),
    Rule("not_confirmed", _not_confirmed, may_be_overruled=True),
    Rule("already_reverted", _nothing_to_change),
    Rule("conflict", _conflict),
    Rule("several_culprits", _several_culprits, reverts_only=True, may_be_overruled=True),
    Rule("dependents", _dependents, reverts_only=True, may_be_overruled=True),
    Rule("opted_out", _opted_out, reverts_only=True, may_be_overruled=True),
    Rule("dependency_bump", _dependency_bump, reverts_only=True, may_be_overruled=True),
    Rule("is_a_revert", _is_a_revert, reverts_only=True, may_be_overruled=True),
    Rule("old_commit", _old_commit, reverts_only=True, may_be_overruled=True),
    Rule("existing_revert", _existing_revert, reverts_only=True, may_be_overruled=True),
    Rule("existing_fix", _existing_fix, may_be_overruled=True),
    Rule("mode", _mode, passes=True),
    Rule("paused", _paused, passes=True),
    Rule("daily_cap", _daily_cap, may_be_overruled=True, passes=True),
)


@dataclass(frozen=True)
class Ruling:
    refusal: Refusal | None
    overruled: tuple[Refusal, ...]


def rule_on(given: PolicyInput, proposal: Proposal) -> Ruling:
    is_requested = given.only is proposal.remedy
    overruled = []
    for rule in RULES:
        holds = proposal.remedy is Remedy.REVERT or not rule.reverts_only
        if holds and (detail := rule.check(given, proposal)):
            if not (is_requested and rule.may_be_overruled):
                return Ruling(Refusal(rule.name, detail), ())
            if not rule.passes:  # a reviewer needs to know of the others
                overruled.append(Refusal(rule.name, detail))
    return Ruling(None, tuple(overruled))


def is_temporary(refusal: Refusal | None) -> bool:
    return refusal is not None and any(rule.passes and rule.name == refusal.rule for rule in RULES)


def paused(by: str) -> Refusal:
    return Refusal("paused", f"`{by}` paused memsheriff. `/memsheriff resume` lets it go on.")
