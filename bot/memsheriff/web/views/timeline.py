"""What happened in an investigation, in order, with every refusal and its rule."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from pydantic import BaseModel

from memsheriff.model.proposals import ValidationResult
from memsheriff.model.reasons import Refusal
from memsheriff.model.runs import Run, RunState
from memsheriff.report.case import Case
from memsheriff.report.notes import ending_line, pull_link
from memsheriff.report.verdict import commit_link
from memsheriff.store.activity import Recorded
from memsheriff.text.document import Code, Link, Text, with_code
from memsheriff.text.figures import amount
from memsheriff.web.views.rich import Rich, Tone
from memsheriff.web.views.strip import probed_figure, result_in_words
from memsheriff_bisect import Outcome

_MOST_FAILURES = 10
_TONES = {Outcome.GOOD: Tone.GOOD, Outcome.BAD: Tone.BAD, Outcome.CANNOT_TEST: Tone.PLAIN}
_TRIALS = {
    ValidationResult.PASSED: ("passes", Tone.GOOD),
    ValidationResult.FAILED: ("fails", Tone.BAD),
    ValidationResult.NOT_RUN: ("no answer", Tone.PLAIN),
}


class Moment(BaseModel):
    at: datetime | None  # none for the present state, whose time is not stored
    text: Rich
    tone: Tone = Tone.PLAIN
    rule: str | None = None  # the one that refused something


def timeline_of(case: Case, trail: Sequence[Recorded]) -> list[Moment]:
    runs = {run.target: run for run in (*case.runs, *case.probe_runs)}.values()
    past = [*_milestones(case), *(_run(case, run) for run in runs), *map(_action, reversed(trail))]
    return [*sorted(past, key=lambda moment: moment.at or case.investigation.opened_at), *_present(case)]


def _milestones(case: Case) -> Iterator[Moment]:
    investigation, blame = case.investigation, case.blame
    failed = {job.id: job for triaged, job in case.triaged_failures if not triaged.triage.is_shift}
    for job in list(failed.values())[:_MOST_FAILURES]:
        text = (Link(job.name, job.url), f" failed in build {job.build}")
        yield Moment(at=job.finished_at or investigation.opened_at, text=text, tone=Tone.BAD)
    yield Moment(at=investigation.opened_at, text=("Opened. ", with_code(investigation.reason)))
    if blame:
        blamed = ("Blamed ", commit_link(investigation, blame.culprit))
        yield Moment(at=blame.blamed_at, text=blamed, tone=Tone.BAD)
        if blame.proposal and blame.drafted_at:
            opened = (f"Opened the draft {blame.proposal.remedy} ", pull_link(blame.proposal))
            yield Moment(at=blame.drafted_at, text=opened, tone=Tone.BUSY)


def _run(case: Case, run: Run) -> Moment:
    jobs = [job for job in case.run_jobs if run.owns(job)]
    outcome = next((s.outcome for s in case.observations if s.outcome and run.owns(s.job)), None)
    state = (run.state.replace("_", " "), Tone.BUSY if run.is_open else Tone.PLAIN)
    result, tone = (result_in_words(case.investigation, outcome), _TONES[outcome]) if outcome else state
    validation = proposal.validation if (proposal := case.investigation.proposal) else None
    if figure := probed_figure(case.investigation, run):
        result = amount(figure.value, figure.is_size)
    elif validation and run.branch and not run.probe and run.build == validation.build:
        result, tone = _TRIALS[validation.trial]
    kind = "Probe" if run.probe else "Validation" if run.branch else "Rerun"
    url = next((job.url for job in jobs), run.url)
    text = (Link(kind, url), " on ", commit_link(case.investigation, run.commit), f": {result}")
    return Moment(at=run.requested_at, text=text, tone=Tone.WARN if run.state is RunState.REFUSED else tone)


def _action(entry: Recorded) -> Moment:
    text = (f"{entry.by} asked for ", Code(entry.action), f" via {entry.via}. ", with_code(entry.detail))
    return Moment(at=entry.at, text=text, tone=Tone.WARN if entry.rule else Tone.PLAIN, rule=entry.rule)


def _present(case: Case) -> Iterator[Moment]:
    investigation, blame = case.investigation, case.blame

    def refused(what: Text, refusal: Refusal) -> Moment:
        return Moment(at=None, text=(what, " ", with_code(refusal.detail)), tone=Tone.WARN, rule=refusal.rule)

    if proposal := investigation.proposal:
        yield from (refused(("Passed over ", Code(p.strategy), "."), p.refusal) for p in proposal.passed_over)
        yield from (refused("Overruled by a maintainer.", one) for one in proposal.overruled)
    if blame and blame.stale:
        yield refused("The draft is not refreshed.", blame.stale)
    if investigation.refusal:
        yield refused("Stopped.", investigation.refusal)
    if blame and blame.ending:
        yield Moment(at=None, text=ending_line(blame.ending).text)
    if investigation.error:
        yield Moment(at=None, text=("Will try again: ", Code(investigation.error)), tone=Tone.BAD)
