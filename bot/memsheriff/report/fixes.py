"""What `fix` shows."""

from collections.abc import Sequence

from memsheriff.model.fixes import Figures, Fixes
from memsheriff.text.document import Block, Document, Fold, Heading, Paragraph, Table, sentences, with_code
from memsheriff.text.figures import amount, count, metric_name

_SHORT_PATCH = 60  # lines


def fixes_report(fixes: Fixes) -> Document:
    blocks: list[Block] = [] if fixes.proposals else [Paragraph("No fix to propose.")]
    for number, proposal in enumerate(fixes.proposals, 1):
        blocks += [Heading(f"{number}. {proposal.title}"), Paragraph(with_code(proposal.reason))]
        blocks += sentences(proposal.arithmetic)
        blocks += [_table(proposal.figures)] if proposal.figures else []
        if proposal.patch:
            blocks.append(_patch(proposal.patch, count(len(proposal.files), "file")))
    return (*blocks, *(Paragraph(with_code(note)) for note in fixes.notes))


def _table(rows: Sequence[Figures]) -> Table:
    cells = [
        [
            metric_name(row.metric),
            *(
                "" if value is None else amount(value, row.is_size)
                for value in (row.before, row.red, row.after)
            ),
            row.source,
        ]
        for row in rows
    ]
    return Table(["Reading", "Before", "Red", "After", "Source"], cells, range(1, 4))


def _patch(patch: str, files: str) -> Block:
    """A table, since an excerpt drops the indentation."""
    lines = [line for line in patch.splitlines() if not line.startswith(("diff --git", "index "))]
    table = Table(["Patch"], [[line.expandtabs(4)] for line in lines])
    return table if len(lines) <= _SHORT_PATCH else Fold(f"A patch to {files}", [table])
