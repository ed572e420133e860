"""Puts a report together. The verdict comes first, and what is long folds away."""

from collections.abc import Iterator
from dataclasses import replace

from memsheriff.model.blame import Blame
from memsheriff.model.investigation import Investigation, Triage
from memsheriff.model.lifecycle import Phase, Resolution, Resolved
from memsheriff.model.proposals import PullState, Remedy
from memsheriff.model.reasons import Why
from memsheriff.report.case import Case
from memsheriff.report.drift import drift_blocks, padding_blocks
from memsheriff.report.evidence import proposal_blocks, search_blocks
from memsheriff.report.failures import failure_blocks
from memsheriff.report.notes import (
    SIGNATURE,
    by_rule,
    left_open,
    offer,
    pull_link,
    pull_named,
    resolution_line,
    warnings,
)
from memsheriff.report.probing import probe_blocks
from memsheriff.report.proposal import as_it_stands, fix_blocks, validation_blocks
from memsheriff.report.verdict import explanation, headline, verdict_blocks
from memsheriff.text.document import Aside, Block, Code, Document, Paragraph, say, with_code

_WRITTEN_BY = Paragraph(
    Aside(
        "Written by memsheriff, a program, from CI logs and reruns. L marks a line of the linked job's log. "
        "It never merges: a person must review and own any change."
    )
)
_WITHDRAWN = say(
    "**Withdrawn:** memsheriff had named this change as the cause of a moved reading. "
    "Nothing is needed from you."
)
_MAY_ACCEPT = say(
    "Nothing is reverted. If this is the price of the change, a maintainer can say `/memsheriff accept`."
)


def report(case: Case, *, as_pull_request: bool = False) -> Document:
    investigation, proposal = case.investigation, case.investigation.proposal
    proposal = proposal and as_it_stands(proposal, case.blame)
    tried = list(validation_blocks(proposal, is_offered=as_pull_request)) if proposal else []
    is_doubtful = as_pull_request and not (proposal and proposal.is_validated)
    return (
        *(tried if is_doubtful else ()),
        *verdict_blocks(case),
        *([offer(proposal)] if as_pull_request else status_blocks(investigation, case.blame)),
        *(() if is_doubtful else tried),
        *(warnings(investigation, proposal) if proposal else ()),
        *(fix_blocks(proposal, has_offered=as_pull_request) if proposal else ()),
        *_findings(case),
        *search_blocks(case),
        *(proposal_blocks(investigation, proposal) if proposal and proposal.remedy is Remedy.REVERT else ()),
        _WRITTEN_BY,
    )


def _findings(case: Case) -> Document:
    if case.investigation.triage.is_shift:
        return (*drift_blocks(case), *probe_blocks(case), *padding_blocks(case))
    return (*failure_blocks(case), *probe_blocks(case))


def culprit_comment(case: Case, blame: Blame) -> Document:
    """Short if it can point to the draft. Without one, it has to carry the evidence itself."""
    if (resolved := blame.resolved) and resolved.resolution.clears_the_commit:
        job = case.reds[0].source.link
        sorry = say("memsheriff had blamed this change for a failure of {}. Nothing is needed from you.", job)
        return (resolution_line(resolved), sorry, SIGNATURE)
    if not blame.pull_request:
        return (*report(replace(case, blame=blame))[:-1], SIGNATURE)
    return (*verdict_blocks(case), *status_blocks(case.investigation, blame), SIGNATURE)


def drift_comment(case: Case, sha: str) -> Document:
    if sha not in case.investigation.confirmed:
        return (_WITHDRAWN, SIGNATURE)
    top, what, *rest = report(case)[:-1]
    is_active = case.investigation.triage is Triage.DRIFT and case.investigation.is_open
    return (top, what, *([_MAY_ACCEPT] if is_active else []), *rest, SIGNATURE)


def annotation(case: Case) -> Document:
    """Without what merely passes, since each change costs a request."""
    state = case.investigation.state
    lasting = replace(state, reason=state.blocker) if case.investigation.is_open else state
    return (
        say("memsheriff: {}", headline(case)),
        Paragraph(explanation(case)),
        *status_blocks(replace(case.investigation, state=lasting, error=None), case.blame),
    )


def status_blocks(investigation: Investigation, blame: Blame | None) -> Iterator[Block]:
    proposal = (blame.proposal if blame else None) or investigation.proposal
    resolved, reason = blame.resolved if blame else None, investigation.state.reason
    if blame and not resolved and blame.pull_state is PullState.CLOSED:
        resolved = Resolved(Why.DRAFT_CLOSED(), resolution=Resolution.DISMISSED)
    if proposal and proposal.pull_request:
        is_offered = proposal.remedy is Remedy.REVERT and not resolved and not investigation.named_fix
        welcome = " A narrower fix is welcome instead." if is_offered else ""
        yield say("Draft {}, with the evidence: {}.{}", proposal.remedy.value, pull_link(proposal), welcome)
    for fix in (fix for fix in investigation.outlived if not fix.held):
        yield say("**It failed again** after {} was merged.", pull_named(investigation, fix.pull_request))
    if resolved:
        yield resolution_line(resolved)
    if blame and blame.is_left_open:
        yield Paragraph(left_open(blame))
    elif blame and blame.stale and not resolved:
        yield say("**Not refreshed**,{}", by_rule(blame.stale))
    if investigation.state.phase is Phase.AWAITING_FIX and investigation.named_fix:
        yield say(
            "**Waits for {}.** {}", pull_named(investigation, investigation.named_fix), with_code(str(reason))
        )
    elif reason and reason.rule and not (resolved and resolved.reason == reason):
        yield say("**Stopped**{}", by_rule(reason))
    elif reason and investigation.is_open:
        yield say("**Under way:** {}", with_code(str(reason)))
    if investigation.error:
        yield say("**Will try again:** {}", Code(investigation.error))
