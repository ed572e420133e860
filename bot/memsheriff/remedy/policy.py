"""When a revert must not be opened: a list of small named rules. The first that applies is shown."""

from collections.abc import Callable
from dataclasses import dataclass

from memsheriff.config import Mode
from memsheriff.investigation import Proposal, Refusal


@dataclass(frozen=True)
class Situation:
    mode: Mode
    proposal: Proposal


def _already_reverted(situation: Situation) -> str | None:
    proposal = situation.proposal
    return None if proposal.applies or proposal.conflicts else "The branch no longer holds this change."


def _conflict(situation: Situation) -> str | None:
    return (
        "The revert conflicts, and memsheriff resolves no conflicts."
        if situation.proposal.conflicts
        else None
    )


def _dependents(situation: Situation) -> str | None:
    return "Later commits build on the lines that it changed." if situation.proposal.dependents else None


def _mode(situation: Situation) -> str | None:
    return None if situation.mode.may_propose else f"Mode `{situation.mode}` allows no pull requests."


_RULES: dict[str, Callable[[Situation], str | None]] = {
    "already_reverted": _already_reverted,
    "conflict": _conflict,
    "dependents": _dependents,
    "mode": _mode,
}


def refusal_of(situation: Situation) -> Refusal | None:
    return next((Refusal(name, detail) for name, rule in _RULES.items() if (detail := rule(situation))), None)
