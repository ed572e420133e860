"""A proposal's reasoning, and what became of its validation."""

from collections.abc import Iterator
from dataclasses import replace

from memsheriff.model.blame import Blame
from memsheriff.model.proposals import Proposal, Remedy, ValidationResult
from memsheriff.text.document import (
    Block,
    Code,
    Heading,
    Link,
    Paragraph,
    Strong,
    Text,
    say,
    sentences,
    with_code,
)

_LABELS = {
    ValidationResult.PASSED: "Validated",
    ValidationResult.FAILED: "Failed validation",
    ValidationResult.NOT_RUN: "Not validated",
}


def as_it_stands(proposal: Proposal, blame: Blame | None) -> Proposal:
    """The blame follows the branch, and knows when that has moved on from the run that validated it."""
    latest = blame.proposal.validation if blame and blame.proposal else None
    is_that_run = latest and latest.url and proposal.validation and latest.url == proposal.validation.url
    return replace(proposal, validation=latest) if is_that_run and proposal.is_validated else proposal


def validation_blocks(proposal: Proposal, *, is_offered: bool) -> Iterator[Block]:
    """Outside a pull request, a failure is told as the refusal that it leads to."""
    validation = proposal.validation
    if not validation:
        if is_offered:
            yield Paragraph(Strong("Not validated."))
    elif is_offered or validation.result is not ValidationResult.FAILED:
        where: Text = (" in ", Link(f"build {validation.build}", validation.url)) if validation.build else ""
        detail = with_code(f"{validation.detail} {validation.sweep or ''}".strip())
        yield say("**{}**{}. {}", _LABELS[validation.result], where, detail)


def fix_blocks(proposal: Proposal, *, has_offered: bool) -> Iterator[Block]:
    if proposal.remedy is Remedy.FIX:
        yield Heading("The fix")
        if not has_offered:
            yield Paragraph((Code(proposal.title), ": ", with_code(proposal.reason)))
        yield from sentences(proposal.arithmetic)
    for suggestion in proposal.suggestions:
        yield say("**A narrower fix, in words:** {}", with_code(suggestion))
