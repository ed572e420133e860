"""A proposal's reasoning, and what became of its validation."""

from collections.abc import Iterator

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
