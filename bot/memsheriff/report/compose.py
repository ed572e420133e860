"""Puts a report together. The verdict comes first, and what is long folds away."""

from collections.abc import Iterator

from memsheriff.investigation import Investigation
from memsheriff.report.case import Case
from memsheriff.report.document import Aside, Block, Code, Document, Link, Paragraph, Strong, with_code
from memsheriff.report.evidence import proposal_blocks, search_blocks
from memsheriff.report.failures import failure_blocks
from memsheriff.report.verdict import explanation, headline

_WRITTEN_BY = Paragraph(
    Aside(
        "Written by memsheriff, a program, from CI logs and reruns. L marks a line of the linked job's log. "
        "It never merges: a person must review and own any change."
    )
)


def report(case: Case, *, as_pull_request: bool = False) -> Document:
    investigation = case.investigation
    offer = "This draft reverts it. If a narrower fix can keep the change, prefer that and close this."
    return (
        Paragraph(headline(case)),
        Paragraph(explanation(case)),
        *([Paragraph(offer)] if as_pull_request else _status(investigation)),
        *failure_blocks(case),
        *search_blocks(case),
        *(proposal_blocks(investigation, investigation.proposal) if investigation.proposal else ()),
        _WRITTEN_BY,
    )


def culprit_comment(case: Case) -> Document:
    """Short if it can point to the draft. Without one, it has to carry the evidence itself."""
    proposal = case.investigation.proposal
    if not (proposal and proposal.pull_request):
        return report(case)
    return (
        Paragraph(headline(case)),
        Paragraph(explanation(case)),
        *_status(case.investigation),
        _WRITTEN_BY,
    )


def _status(investigation: Investigation) -> Iterator[Block]:
    if (proposal := investigation.proposal) and proposal.pull_request:
        link = Link(f"#{proposal.pull_request}", proposal.url)
        yield Paragraph(("Draft revert, with the evidence: ", link, ". A narrower fix is welcome instead."))
    if refusal := investigation.refusal:
        yield Paragraph(
            (Strong("Stopped"), " by the rule ", Code(refusal.rule), ": ", with_code(refusal.detail))
        )
    if investigation.error:
        yield Paragraph((Strong("Will try again:"), " ", Code(investigation.error)))
