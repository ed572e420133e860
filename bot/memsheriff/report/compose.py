"""Puts a report together. The verdict comes first, and what is long folds away."""

from collections.abc import Iterator
from dataclasses import replace

from memsheriff.model.blame import Blame
from memsheriff.model.investigation import Investigation, Triage
from memsheriff.model.lifecycle import Resolution, Resolved
from memsheriff.model.proposals import PullState, Remedy
from memsheriff.model.reasons import Why
from memsheriff.report.case import Case
from memsheriff.report.drift import drift_blocks, padding_blocks
from memsheriff.report.evidence import proposal_blocks, search_blocks
from memsheriff.report.failures import failure_blocks
from memsheriff.report.notes import SIGNATURE, by_rule, offer, pull_link, resolution_line, warnings
from memsheriff.report.probing import probe_blocks
from memsheriff.report.proposal import fix_blocks, validation_blocks
from memsheriff.report.verdict import explanation, headline
from memsheriff.text.document import Aside, Block, Code, Document, Link, Paragraph, Strong, with_code
from memsheriff_bisect import Verdict

_WRITTEN_BY = Paragraph(
    Aside(
        "Written by memsheriff, a program, from CI logs and reruns. L marks a line of the linked job's log. "
        "It never merges: a person must review and own any change."
    )
)


def report(case: Case, *, as_pull_request: bool = False) -> Document:
    investigation, proposal = case.investigation, case.investigation.proposal
    tried = list(validation_blocks(proposal, is_offered=as_pull_request)) if proposal else []
    is_doubtful = as_pull_request and not (proposal and proposal.is_validated)
    return (
        *(tried if is_doubtful else ()),
        Paragraph(headline(case)),
        Paragraph(explanation(case)),
        *([offer(proposal)] if as_pull_request else status_blocks(investigation, case.blame)),
        *(() if is_doubtful else tried),
        *(warnings(investigation, proposal) if proposal else ()),
        *(fix_blocks(proposal, has_offered=as_pull_request) if proposal else ()),
        *(drift_blocks if investigation.triage.is_shift else failure_blocks)(case),
        *probe_blocks(case),
        *(padding_blocks(case) if investigation.triage.is_shift else ()),
        *search_blocks(case),
        *(proposal_blocks(investigation, proposal) if proposal and proposal.remedy is Remedy.REVERT else ()),
        _WRITTEN_BY,
    )


def culprit_comment(case: Case, blame: Blame) -> Document:
    """Short if it can point to the draft. Without one, it has to carry the evidence itself."""
    if (resolved := blame.resolved) and resolved.resolution.clears_the_commit:
        job = Link(Code(case.reds[0].source.job.name), case.reds[0].source.job.url)
        sorry = ("memsheriff had blamed this change for a failure of ", job, ". Nothing is needed from you.")
        return (resolution_line(resolved), Paragraph(sorry), SIGNATURE)
    if not blame.pull_request:
        return (*report(replace(case, blame=blame))[:-1], SIGNATURE)
    return (
        Paragraph(headline(case)),
        Paragraph(explanation(case)),
        *status_blocks(case.investigation, blame),
        SIGNATURE,
    )


def drift_comment(case: Case, sha: str) -> Document:
    investigation, decision = case.investigation, case.investigation.decision
    if decision.verdict is not Verdict.CONFIRMED or all(culprit.sha != sha for culprit in decision.culprits):
        text = (
            " memsheriff had named this change as the cause of a moved reading. Nothing is needed from you."
        )
        return (Paragraph((Strong("Withdrawn:"), text)), SIGNATURE)
    top, what, *rest = report(case)[:-1]
    advice = (
        "Nothing is reverted. If this is the price of the change, a maintainer can say `/memsheriff accept`."
    )
    is_standing = investigation.triage is Triage.DRIFT and investigation.is_open
    return (top, what, *([Paragraph(with_code(advice))] if is_standing else []), *rest, SIGNATURE)


def annotation(case: Case) -> Document:
    """Without what merely passes, since each change costs a request."""
    state = case.investigation.state
    lasting = replace(state, reason=state.blocker) if case.investigation.is_open else state
    return (
        Paragraph(("memsheriff: ", headline(case))),
        Paragraph(explanation(case)),
        *status_blocks(replace(case.investigation, state=lasting, error=None), case.blame),
    )


def status_blocks(investigation: Investigation, blame: Blame | None) -> Iterator[Block]:
    proposal = (blame.proposal if blame else None) or investigation.proposal
    resolved, reason = blame.resolved if blame else None, investigation.state.reason
    if blame and not resolved and blame.pull_state is PullState.CLOSED:
        resolved = Resolved(Why.DRAFT_CLOSED(), resolution=Resolution.DISMISSED)
    if proposal and proposal.pull_request:
        is_offered = proposal.remedy is Remedy.REVERT and not resolved
        welcome = " A narrower fix is welcome instead." if is_offered else ""
        yield Paragraph((f"Draft {proposal.remedy}, with the evidence: ", pull_link(proposal), ".", welcome))
    if resolved:
        yield resolution_line(resolved)
    elif blame and blame.stale:
        yield Paragraph((Strong("Not refreshed"), ",", by_rule(blame.stale)))
    if reason and reason.rule and not (resolved and resolved.reason == reason):
        yield Paragraph((Strong("Stopped"), by_rule(reason)))
    elif reason and investigation.is_open:
        yield Paragraph((Strong("Under way:"), " ", with_code(str(reason))))
    if investigation.error:
        yield Paragraph((Strong("Will try again:"), " ", Code(investigation.error)))
