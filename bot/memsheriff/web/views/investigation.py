"""One investigation, with all that its page shows."""

from dataclasses import dataclass

from pydantic import BaseModel

from memsheriff.model.proposals import Proposal, ValidationResult
from memsheriff.report.case import Case
from memsheriff.report.compose import report
from memsheriff.report.drift import listed_and_standing
from memsheriff.store import activity, standings
from memsheriff.store.database import Database
from memsheriff.store.lifecycle import timeline_of
from memsheriff.text.document import Block, Document, Excerpt, Heading, Link, Paragraph, Text
from memsheriff.text.markdown import to_markdown
from memsheriff.web.views.excerpts import LogExcerpt, excerpt_of
from memsheriff.web.views.memory import MemoryPicture, memory_of
from memsheriff.web.views.rows import StandingRow, standing_row
from memsheriff.web.views.series import SeriesDetail, series_detail
from memsheriff.web.views.strip import Strip, strip_of
from memsheriff.web.views.timeline import Moment, moments_of
from memsheriff_probes.probes.result import Site

_MOST_EXCERPTS = 3
_MOST_ACTIONS = 100
_MOST_SITES = 50
_POINTS = 50  # on either side of a shift


class ValidationSummary(BaseModel):
    trial: ValidationResult
    detail: str
    url: str | None
    build: int | None
    jobs: list[str]
    investigation: int | None
    sweep: str | None


class Patch(BaseModel):
    strategy: str
    title: str
    files: list[str]
    patch: str  # cut short if it is long
    validation: ValidationSummary | None


class Evidence(StandingRow):
    series: SeriesDetail | None  # the one that is searched, if a reading shifted
    shown: list[int]  # the ids of the standing shifts that its report lists, for Accept
    strip: Strip | None
    memory: MemoryPicture | None
    sites: list[Site]  # what a probe found allocated, with the culprit
    excerpts: list[LogExcerpt]
    proposal: Patch | None
    timeline: list[Moment]


class Detail(Evidence):
    report: str  # Markdown


@dataclass(frozen=True)
class Section:
    title: Text
    parts: list[Block | LogExcerpt]


@dataclass(frozen=True)
class Layout:
    """The report, cut at its headings so that pictures can go between the parts."""

    headline: Text
    lead: list[Block]
    sections: list[Section]
    signature: Block


def evidence_of(database: Database, case: Case) -> Evidence:
    investigation = case.investigation
    proposal, probing = investigation.proposal, investigation.probing
    probed = case.probe_run(probing.after) if probing else None
    return Evidence(
        **dict(standing_row(case, standings.numbered(database, [investigation.id])[investigation.id])),
        series=_around_the_shift(database, case),
        shown=[shift.finding.id for shift in listed_and_standing(case)],
        strip=strip_of(case),
        memory=memory_of(case),
        sites=list(probed.result.measurement.sites[:_MOST_SITES]) if probed and probed.result else [],
        excerpts=[excerpt_of(red) for red in case.reds[:_MOST_EXCERPTS] if not investigation.triage.is_shift],
        proposal=_patch(proposal) if proposal else None,
        timeline=moments_of(
            timeline_of(database, investigation.id),
            activity.trail(database, _MOST_ACTIONS, investigation=investigation.id),
        ),
    )


def _patch(proposal: Proposal) -> Patch:
    if not (tried := proposal.validation):
        return Patch(**vars(proposal))
    worded = {"trial": tried.result, "detail": tried.detail, "sweep": tried.sweep and str(tried.sweep)}
    return Patch(**vars(proposal) | {"validation": vars(tried) | worded})


def _around_the_shift(database: Database, case: Case) -> SeriesDetail | None:
    if not (shift := case.primary_shift):
        return None
    end = shift.finding.first_changed + _POINTS
    return series_detail(database, shift.series, case.investigation.web_url, 2 * _POINTS, end)


def detail_of(database: Database, case: Case) -> Detail:
    return Detail(**dict(evidence_of(database, case)), report=to_markdown(report(case)))


def layout_of(document: Document, excerpts: list[LogExcerpt]) -> Layout:
    first, *blocks, signature = document
    assert isinstance(first, Paragraph), "a report begins with its headline"
    lead: list[Block] = []
    sections: list[Section] = []
    unused = list(excerpts)
    for block in blocks:
        if isinstance(block, Heading):
            sections.append(Section(block.text, []))
        elif sections:
            sections[-1].parts.append(_in_context(block, sections[-1].title, unused))
        else:
            lead.append(block)
    return Layout(first.text, lead, sections, signature)


def _in_context(block: Block, title: Text, unused: list[LogExcerpt]) -> Block | LogExcerpt:
    """A job's quoted error gives way to the excerpt that ends in it."""
    is_its_job = unused and isinstance(title, Link) and title.address == unused[0].url
    return unused.pop(0) if is_its_job and block == Excerpt((unused[0].lines[-1].text,)) else block
