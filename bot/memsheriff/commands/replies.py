"""The answers to comment commands."""

from collections.abc import Iterator, Sequence

from memsheriff.commands.parse import COMMANDS
from memsheriff.config import Project
from memsheriff.model.audit import AuditEntry, Pause
from memsheriff.model.blame import Blame
from memsheriff.model.reasons import Rule
from memsheriff.model.runs import RunState
from memsheriff.report.case import Case
from memsheriff.report.compose import status_blocks
from memsheriff.report.notes import phase_name
from memsheriff.report.verdict import headline
from memsheriff.text.document import Block, Code, Document, Paragraph, Table, phrase, say, with_code
from memsheriff.text.figures import count

HELP: Document = (
    Table(("Command", "Effect"), [(Code(f"/memsheriff {c}"), effect) for c, effect in COMMANDS.items()]),
    say(
        "Give a command a line of its own, in a new comment on the draft or on a suspect's pull request. "
        "Elsewhere, add `on N` with the investigation's number. "
        "All but `help` and `status` need write permission."
    ),
)
NOTHING_HERE = Paragraph("No investigation concerns this page.")


def not_understood(closest: str | None) -> Block:
    usage = next((usage for usage in COMMANDS if usage.split()[0] == closest), None)
    guess = (" Did you mean ", Code(f"/memsheriff {usage}"), "?") if usage else ""
    return say("**Not understood,** so nothing was done.{}", guess)


def receipt(entry: AuditEntry) -> Block:
    action, detail = Code(entry.action), with_code(entry.detail)
    if entry.rule:
        return say("{} **is refused** by the rule {}: {}", action, Code(entry.rule), detail)
    return say("{} **is taken.** {}", action, detail)


def status(case: Case, blame: Blame | None, pause: Pause | None) -> Iterator[Block]:
    investigation = case.investigation
    reruns = count(sum(run.state is not RunState.REFUSED for run in case.runs), "rerun")
    phase, reason = phase_name(investigation.state.phase), with_code(investigation.decision.reason)
    yield Paragraph(headline(case))
    yield say("Investigation {} is {}, after {}. {}", str(investigation.id), phase, reruns, reason)
    yield from status_blocks(investigation, blame or case.blame)
    if pause and not ((blocker := investigation.state.blocker) and blocker.code is Rule.PAUSED):
        yield say("**Paused** by {}.", Code(pause.by))


def overview(project: Project, cases: Sequence[Case], pause: Pause | None) -> Iterator[Block]:
    paused = phrase(", and **paused** by {}", Code(pause.by)) if pause else ""
    yield say("{} is in mode {}{}.", Code(project.pipeline), Code(project.mode), paused)
    if cases:
        rows = tuple(
            (
                str(case.investigation.id),
                Code(case.reds[0].source.job.name),
                case.investigation.decision.verdict.replace("_", " "),
                phase_name(case.investigation.state.phase),
            )
            for case in cases
        )
        yield Table(("Investigation", "Job", "Verdict", "State"), rows, {0})
