"""What is said about a proposal: its offer and warnings, and the notes that follow it to its end."""

from collections.abc import Iterator

from memsheriff.model.blame import Ending, Fate
from memsheriff.model.investigation import Investigation
from memsheriff.model.proposals import Proposal, Remedy
from memsheriff.model.reasons import Refusal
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
_ENDINGS = {
    Fate.MERGED: "Merged:",
    Fate.FIXED_OTHERWISE: "Fixed in another way:",
    Fate.WRONG_CULPRIT: "Blame withdrawn:",
    Fate.FLAKE: "Blame withdrawn:",
    Fate.CLOSED: "Set aside:",
}


def by_rule(refusal: Refusal) -> Text:
    return (" by the rule ", Code(refusal.rule), ": ", with_code(refusal.detail))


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
    if (wish := investigation.wish) and (wish.culprit, wish.remedy) == (proposal.culprit, proposal.remedy):
        lifted = ", which overrules:" if proposal.overruled else "."
        yield Paragraph((Code(wish.by), f" asked for a {wish.remedy}{lifted}"))
    if proposal.overruled:
        yield Bullets(tuple((Code(one.rule), ": ", with_code(one.detail)) for one in proposal.overruled))
    for one in proposal.passed_over:
        name = Code(one.title or one.strategy)
        yield Paragraph((Strong("Passed over:"), " ", name, ",", by_rule(one.refusal)))


def ending_line(ending: Ending) -> Paragraph:
    return Paragraph((Strong(_ENDINGS[ending.fate]), " ", with_code(ending.reason)))


def closing_note(ending: Ending) -> Document:
    after = "So memsheriff closes this draft. The branch stays, and you can reopen it."
    return (ending_line(ending), Paragraph(after), SIGNATURE)


def replaced_note(proposal: Proposal) -> Document:
    text = (" by the ", proposal.remedy.value, " in ", pull_link(proposal), ", which a maintainer asked for.")
    return (Paragraph((Strong("Replaced"), text)), SIGNATURE)


def stale_note(stale: Refusal | None) -> Document:
    if not stale:
        return (Paragraph("This draft applies again, and has been refreshed."), SIGNATURE)
    return (Paragraph((Strong("Not refreshed"), ",", by_rule(stale))), SIGNATURE)
