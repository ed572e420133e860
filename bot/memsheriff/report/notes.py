"""What is said about a proposal: its offer and warnings, and the notes that follow it to its end."""

from collections.abc import Iterator

from memsheriff.model.blame import Blame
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
    Text,
    joined,
    phrase,
    say,
    with_code,
)

SIGNATURE = Paragraph(
    Aside(phrase("Written by memsheriff, a program. `/memsheriff help` lists its commands."))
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
    return phrase(" by the rule {}: {}", Code(reason.rule or ""), with_code(str(reason)))


def pull_link(proposal: Proposal) -> Text:
    return Link(f"#{proposal.pull_request}", proposal.url)


def pull_named(investigation: Investigation, number: int) -> Text:
    return Link(f"#{number}", investigation.web_url and f"{investigation.web_url}/pull/{number}")


def offer(proposal: Proposal | None) -> Block:
    if proposal and proposal.remedy is Remedy.FIX:
        return say("This draft is narrower than a revert. {}", with_code(proposal.reason))
    return say("This draft reverts it. If a narrower fix can keep the change, prefer that and close this.")


def warnings(investigation: Investigation, proposal: Proposal) -> Iterator[Block]:
    if proposal.undoes_a_fix:
        web = investigation.web_url
        issues = joined(Link(f"#{n}", web and f"{web}/issues/{n}") for n in proposal.brings_back[:10])
        which = (": ", issues) if issues else ""
        yield say("**Warning:** the commit is itself a bug fix, and a revert brings that bug back{}.", which)
    request = investigation.request
    if request and (request.culprit, request.remedy) == (proposal.culprit, proposal.remedy):
        lifted = ", which overrules:" if proposal.overruled else "."
        yield say("{} asked for a {}{}", Code(request.by), request.remedy.value, lifted)
    if proposal.overruled:
        yield Bullets(tuple((Code(one.rule or ""), ": ", with_code(str(one))) for one in proposal.overruled))
    for one in proposal.rejected:
        yield say("**Passed over:** {},{}", Code(one.title or one.strategy), by_rule(one.reason))


def resolution_line(resolved: Resolved) -> Paragraph:
    return say(
        "**{}** {}", _RESOLUTIONS.get(resolved.resolution, "Set aside:"), with_code(str(resolved.reason))
    )


def closing_note(resolved: Resolved, refusal: Reason | None = None) -> Document:
    closes = Paragraph("So memsheriff closes this draft. The branch stays, and you can reopen it.")
    cannot = say("So this draft can be closed. {}", with_code(str(refusal)))
    return (resolution_line(resolved), cannot if refusal else closes, SIGNATURE)


def left_open(blame: Blame) -> Text:
    why = with_code(str(blame.close_refusal)) if blame.close_refusal else "A person has reopened it."
    return phrase(
        "**The draft {} is still open.** {}", pull_link(blame.proposal) if blame.proposal else "", why
    )


def reopened_note() -> Document:
    return (
        say("**Reopened**, since the same culprit has been proved again."),
        SIGNATURE,
    )


def replaced_note(proposal: Proposal) -> Document:
    kind, link = proposal.remedy.value, pull_link(proposal)
    return (say("**Replaced** by the {} in {}, which a maintainer asked for.", kind, link), SIGNATURE)


def stale_note(stale: Reason | None) -> Document:
    if not stale:
        return (Paragraph("This draft applies again, and has been refreshed."), SIGNATURE)
    return (say("**Not refreshed**,{}", by_rule(stale)), SIGNATURE)
