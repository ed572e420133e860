"""What `suspects` shows."""

from collections.abc import Sequence

from memsheriff.model.commits import Commit
from memsheriff.text.document import Block, Bullets, Code, Document, Fold, Paragraph, Strong, Text, with_code
from memsheriff.text.figures import count
from memsheriff_bisect.suspects import Suspect
from memsheriff_probes.facts import Failure

_MOST_SHOWN = 5


def suspects_report(
    suspects: Sequence[Suspect], commits: Sequence[Commit], failure: Failure | None, *, is_drift: bool
) -> Document:
    subjects = {commit.sha: commit.subject for commit in commits}
    otherwise = "what moved since the baseline" if is_drift else "the log's last lines, which name no failure"
    basis: Text = Code(failure.test or failure.text) if failure else otherwise
    entries = [_entry(suspect, subjects[suspect.sha]) for suspect in suspects]
    blocks: list[Block] = [
        Paragraph((f"{count(len(suspects), 'commit')}, ranked for ", basis)),
        Paragraph("The weights are guesses from the diffs. Only a run can show blame."),
        *(block for entry in entries[:_MOST_SHOWN] for block in entry),
    ]
    if rest := suspects[_MOST_SHOWN:]:
        summary = f"{count(len(rest), 'other commit')}, {sum(s.weight for s in rest):.1%} together"
        blocks.append(Fold(summary, tuple(block for entry in entries[_MOST_SHOWN:] for block in entry)))
    return tuple(blocks)


def _entry(suspect: Suspect, subject: str) -> tuple[Block, Block]:
    share = f"{suspect.weight:.1%}" if suspect.weight >= 0.001 else "<0.1%"
    return (
        Paragraph((Strong(share), " ", Code(suspect.sha[:10]), " ", subject)),
        Bullets(tuple(map(with_code, suspect.reasons))),
    )
