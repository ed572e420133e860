"""What `fix` shows."""

from memsheriff.model.fixes import Fixes
from memsheriff.text.document import Block, Document, Fold, Heading, Paragraph, Table, sentences, with_code
from memsheriff.text.figures import count

_SHORT_PATCH = 60  # lines


def fixes_report(fixes: Fixes) -> Document:
    blocks: list[Block] = [] if fixes.proposals else [Paragraph("No fix to propose.")]
    for number, proposal in enumerate(fixes.proposals, 1):
        blocks += [Heading(f"{number}. {proposal.title}"), Paragraph(with_code(proposal.reason))]
        blocks += sentences(proposal.arithmetic)
        if proposal.patch:
            blocks.append(_patch(proposal.patch, count(len(proposal.files), "file")))
    return (*blocks, *(Paragraph(with_code(note)) for note in fixes.notes))


def _patch(patch: str, files: str) -> Block:
    """A table, since an excerpt drops the indentation."""
    lines = [line for line in patch.splitlines() if not line.startswith(("diff --git", "index "))]
    table = Table(["Patch"], [[line.expandtabs(4)] for line in lines])
    return table if len(lines) <= _SHORT_PATCH else Fold(f"A patch to {files}", [table])
