"""The answers to comment commands."""

from collections.abc import Iterator, Sequence

from memsheriff.config import Project
from memsheriff.model.audit import AuditEntry, Pause
from memsheriff.model.blame import Blame
from memsheriff.model.reasons import Rule
from memsheriff.model.runs import RunState
from memsheriff.report.case import Case
from memsheriff.report.compose import status_blocks
from memsheriff.report.notes import phase_name
from memsheriff.report.verdict import headline
from memsheriff.text.document import Block, Code, Document, Paragraph, Strong, Table, with_code
from memsheriff.text.figures import count

_COMMANDS = {
    "help": "Shows this table",
    "status": "Says where the investigation stands",
    "bisect [GOOD..BAD]": "Searches on with a fresh budget, between these commits if you name them",
    "retry": "Searches on with a fresh budget, and has the rules look again",
    "revert [SHA]": "Drafts the revert, overruling the rules that a person may overrule",
    "fix [SHA]": "Drafts a narrower fix instead, if memsheriff has one",
    "flake": "Ends the investigation as a flake, and closes the draft",
    "wrong [SHA]": "Clears the commit, closes its draft, and searches on without it",
    "fixed-by #N": "Ends the search, and closes the draft once that pull request is merged",
    "check": "Compares this pull request's memory readings with its merge base",
    "accept": "Accepts the readings that moved as the new baseline",
    "pause": "Stops all reruns, pushes and drafts",
    "resume": "Ends the pause",
}
HELP: Document = (
    Table(
        ("Command", "Effect"), tuple((Code(f"/memsheriff {c}"), effect) for c, effect in _COMMANDS.items())
    ),
    Paragraph(
        with_code(
            "Give a command a line of its own, in a new comment on the draft or on a suspect's pull request. "
            "Elsewhere, add `on N` with the investigation's number. "
            "All but `help` and `status` need write permission."
        )
    ),
)
NOTHING_HERE = Paragraph("No investigation concerns this page.")


def not_understood(closest: str | None) -> Block:
    usage = next((usage for usage in _COMMANDS if usage.split()[0] == closest), None)
    guess = (" Did you mean ", Code(f"/memsheriff {usage}"), "?") if usage else ""
    return Paragraph((Strong("Not understood,"), " so nothing was done.", guess))


def receipt(entry: AuditEntry) -> Block:
    if entry.rule:
        refused = (Strong("is refused"), " by the rule ", Code(entry.rule), ": ", with_code(entry.detail))
        return Paragraph((Code(entry.action), " ", refused))
    return Paragraph((Code(entry.action), " ", Strong("is taken."), " ", with_code(entry.detail)))


def status(case: Case, blame: Blame | None, pause: Pause | None) -> Iterator[Block]:
    investigation = case.investigation
    reruns = count(sum(run.state is not RunState.REFUSED for run in case.runs), "rerun")
    state = phase_name(investigation.state.phase)
    yield Paragraph(headline(case))
    yield Paragraph(
        (
            f"Investigation {investigation.id} is {state}, after {reruns}. ",
            with_code(investigation.decision.reason),
        )
    )
    yield from status_blocks(investigation, blame or case.blame)
    if pause and not ((blocker := investigation.state.blocker) and blocker.code is Rule.PAUSED):
        yield Paragraph((Strong("Paused"), " by ", Code(pause.by), "."))


def overview(project: Project, cases: Sequence[Case], pause: Pause | None) -> Iterator[Block]:
    paused = (", and ", Strong("paused"), " by ", Code(pause.by)) if pause else ""
    yield Paragraph((Code(project.pipeline), " is in mode ", Code(project.mode), paused, "."))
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
        yield Table(("Investigation", "Job", "Verdict", "State"), rows, frozenset({0}))
