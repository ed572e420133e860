"""What is said about a proposal: its offer and warnings, and the notes that follow it to its end."""

from collections.abc import Iterator

from memsheriff.model.investigation import Investigation
from memsheriff.model.lifecycle import Phase, Resolution, Resolved
from memsheriff.model.proposals import Proposal, Remedy
from memsheriff.model.reasons import Reason
from memsheriff.text.document import (
    Aside,
    Block,
    Bullets,
    Code,
    Document,
    Link,
    Paragraph,
    Strong,
    Text,
    joined,
    with_code,
)

SIGNATURE = Paragraph(
    Aside(("Written by memsheriff, a program. ", Code("/memsheriff help"), " lists its commands."))
)
_RESOLUTIONS = {
    Resolution.MERGED: "Merged:",
    Resolution.FIXED: "Fixed in another way:",
    Resolution.WRONG_CULPRIT: "Blame withdrawn:",
    Resolution.FLAKE: "Blame withdrawn:",
}


def phase_name(phase: Phase) -> str:
    return phase.replace("_", " ")


def by_rule(reason: Reason) -> Text:
    return (" by the rule ", Code(reason.rule or ""), ": ", with_code(str(reason)))


def pull_link(proposal: Proposal) -> Text:
    return Link(f"#{proposal.pull_request}", proposal.url)


def offer(proposal: Proposal | None) -> Block:
    if proposal and proposal.remedy is Remedy.FIX:
        return Paragraph(("This draft is narrower than a revert. ", with_code(proposal.reason)))
    return Paragraph(
        "This draft reverts it. If a narrower fix can keep the change, prefer that and close this."
    )


def warnings(investigation: Investigation, proposal: Proposal) -> Iterator[Block]:
    if proposal.undoes_a_fix:
        web = investigation.web_url
        issues = joined(Link(f"#{n}", web and f"{web}/issues/{n}") for n in proposal.brings_back[:10])
        which = (": ", issues) if issues else ""
        yield Paragraph(
            (
                Strong("Warning:"),
                " the commit is itself a bug fix, and a revert brings that bug back",
                which,
                ".",
            )
        )
    if (request := investigation.request) and (request.culprit, request.remedy) == (
        proposal.culprit,
        proposal.remedy,
    ):
        lifted = ", which overrules:" if proposal.overruled else "."
        yield Paragraph((Code(request.by), f" asked for a {request.remedy}{lifted}"))
    if proposal.overruled:
        yield Bullets(tuple((Code(one.rule or ""), ": ", with_code(str(one))) for one in proposal.overruled))
    for one in proposal.rejected:
        name = Code(one.title or one.strategy)
        yield Paragraph((Strong("Passed over:"), " ", name, ",", by_rule(one.reason)))


def resolution_line(resolved: Resolved) -> Paragraph:
    label = _RESOLUTIONS.get(resolved.resolution, "Set aside:")
    return Paragraph((Strong(label), " ", with_code(str(resolved.reason))))


def closing_note(resolved: Resolved) -> Document:
    after = "So memsheriff closes this draft. The branch stays, and you can reopen it."
    return (resolution_line(resolved), Paragraph(after), SIGNATURE)


def replaced_note(proposal: Proposal) -> Document:
    text = (" by the ", proposal.remedy.value, " in ", pull_link(proposal), ", which a maintainer asked for.")
    return (Paragraph((Strong("Replaced"), text)), SIGNATURE)


def stale_note(stale: Reason | None) -> Document:
    if not stale:
        return (Paragraph("This draft applies again, and has been refreshed."), SIGNATURE)
    return (Paragraph((Strong("Not refreshed"), ",", by_rule(stale))), SIGNATURE)
