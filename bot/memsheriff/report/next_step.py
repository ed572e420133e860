"""What an investigation waits for, or what a person should do about it."""

from memsheriff.model.lifecycle import Phase, Resolution
from memsheriff.model.reasons import Why
from memsheriff.report.case import Case
from memsheriff.report.notes import by_rule, left_open, pull_link, pull_named
from memsheriff.text.document import Code, Text, phrase, with_code


def next_step(case: Case) -> Text:
    """For one that needs a person."""
    investigation = case.investigation
    state, proposal = investigation.state, investigation.proposal
    if investigation.error and investigation.is_open:
        return ("Its last attempt failed, and will be made again: ", Code(investigation.error))
    if case.blame and case.blame.is_left_open:
        return (left_open(case.blame), " Close it, or merge it.")
    failed = [pull_named(investigation, fix.pull_request) for fix in investigation.outlived if not fix.held]
    again = phrase("It has failed again since {}. ", failed[-1]) if failed else ""
    if state.phase is Phase.IN_REVIEW and proposal:
        fault = (" ", with_code(str(state.reason))) if state.reason else ""
        return (again, f"Review the draft {proposal.remedy} ", pull_link(proposal), ".", fault)
    if state.reason and state.reason.rule:
        return (again, "Stopped", by_rule(state.reason))
    if state.phase is Phase.HANDED_OVER:
        return (again, "The draft was closed. Fix it in another way, or dismiss it.")
    if investigation.is_open:
        return (again, "No run has been possible for a day. Name a narrower range, or dismiss it.")
    is_abandoned = state.reason and state.reason.code is Why.FIX_ABANDONED
    why = (with_code(str(state.reason)), " ") if is_abandoned else ""
    return (again, why, "Name a range to bisect, or dismiss it.")


def awaited_fix(case: Case) -> Text | None:
    """For one whose job has not passed yet."""
    investigation = case.investigation
    state, proposal = investigation.state, investigation.proposal
    if investigation.named_fix and state.phase is Phase.AWAITING_FIX:
        return phrase("It waits for {} to be merged.", pull_named(investigation, investigation.named_fix))
    if investigation.named_fix:
        merged = pull_named(investigation, investigation.named_fix)
    elif state.resolution is Resolution.MERGED and proposal:
        merged = pull_link(proposal)
    else:
        return None
    return phrase("{} is merged, and no run has shown yet that it works.", merged)
