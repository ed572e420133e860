"""The list of series, and one series with its points and shifts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from pydantic import BaseModel

from memsheriff.model.commits import Commit
from memsheriff.model.investigation import Investigation
from memsheriff.model.series import Ending, FindingState, StoredFinding, StoredPoint, StoredSeries
from memsheriff.store import bulk, listings
from memsheriff.store.database import Database
from memsheriff.store.series import FACETS, Filter, Order, SeriesStore
from memsheriff.text.figures import count, rounded
from memsheriff_bisect import Verdict
from memsheriff_bisect.drift import Shape

_TREND = 30
_MOST_FAILURES = 20


class SeriesFacts(BaseModel):
    id: int
    project: str
    name: str  # of the job
    step: str
    test: str | None
    model: str | None
    hardware: str | None
    engine: int | None
    rank: int
    metric: str
    source: str
    is_size: bool
    is_current: bool
    is_running: bool
    accepted: int | None  # the position of the baseline that a person accepted
    position: int
    commit: str
    at: datetime
    value: float
    failure_line: float | None
    is_estimate: bool
    result: Ending
    headroom: float | None
    headroom_share: float | None


class SeriesRow(SeriesFacts):
    trend: list[float]  # its newest values, oldest first


class SeriesListing(BaseModel):
    series: list[SeriesRow]
    total: int
    next_offset: int | None
    choices: dict[str, list[str]]  # the values that each filter can take


class Shift(BaseModel):
    id: int
    shape: Shape
    is_worse: bool
    state: FindingState
    last_good: int
    first_changed: int
    before: float
    after: float
    label: str  # its pull request, or else how many commits it may be in
    url: str | None
    commits: list[Commit]  # empty until they are known
    investigation: int | None
    accepted_by: str | None


class Breakage(BaseModel):
    """A commit that was confirmed to make the series' test fail."""

    commit: Commit
    position: int | None  # none if its search has no commit among these points
    label: str
    url: str | None
    investigation: int


class SeriesDetail(SeriesFacts):
    web_url: str | None
    points: list[StoredPoint]  # oldest first
    next_before: int | None
    moves: list[Shift]
    breakages: list[Breakage]  # oldest first, without those that a shift names
    related: list[SeriesFacts]  # the same test under other settings, or read by another version


def series_rows(database: Database, found: Sequence[StoredSeries]) -> list[SeriesRow]:
    trends = bulk.trends_of(database, [one.id for one in found], _TREND)
    return [SeriesRow(**vars(one), trend=trends[one.id]) for one in found]


def series_listing(
    database: Database, wanted: Filter, order: Order, limit: int, offset: int
) -> SeriesListing:
    store = SeriesStore(database)
    total = store.count(wanted)
    return SeriesListing(
        series=series_rows(database, store.page(wanted, order, limit, offset)),
        total=total,
        next_offset=offset + limit if offset + limit < total else None,
        choices={facet: store.choices(facet, wanted.project) for facet in FACETS},
    )


def series_detail(
    database: Database, found: StoredSeries, web_url: str | None, limit: int, before: int | None
) -> SeriesDetail:
    store = SeriesStore(database)
    points = store.points(found.id, limit + 1, before)
    has_older = len(points) > limit
    if has_older:  # a page never ends between two runs of one commit
        points = [point for point in points if point.position > points[0].position] or points
    findings = [f for f in store.findings_of_series([found.id]) if f.state is not FindingState.WITHDRAWN]
    failures = listings.blamed_for(database, found, _MOST_FAILURES)
    numbers = [*failures, *(finding.investigation or 0 for finding in findings)]
    searches = {search.id: search for search in listings.numbered(database, numbers)}
    shifts = [_shift(f, searches.get(f.investigation or 0), web_url, found.is_size) for f in findings]
    breakages = {
        b.commit.sha: b for n in reversed(failures) for b in _breakages(searches[n], points, web_url)
    }
    named = {commit.sha for shift in shifts for commit in shift.commits}
    return SeriesDetail(
        **vars(found),
        web_url=web_url,
        points=points,
        next_before=points[0].position if has_older else None,
        moves=shifts,
        breakages=[breakage for sha, breakage in breakages.items() if sha not in named],
        related=[SeriesFacts(**vars(one)) for one in store.of_families([found.family]) if one.id != found.id],
    )


def _shift(finding: StoredFinding, search: Investigation | None, web_url: str | None, is_size: bool) -> Shift:
    width = finding.first_changed - finding.last_good
    commits = [finding.changed] if width == 1 else []
    if search and search.decision.verdict is Verdict.CONFIRMED:
        commits = [search.commit(culprit.sha) for culprit in search.decision.culprits]
        finding = _narrowed(finding, search)
    if commits:
        label, path = ", ".join(map(_label, commits)), _path(commits[0])
    else:
        label = f"{'gradually over' if finding.shape is Shape.GRADUAL else 'one of'} {count(width, 'commit')}"
        path = f"compare/{finding.good.sha}...{finding.changed.sha}"
    levels = {"before": rounded(finding.before, is_size), "after": rounded(finding.after, is_size)}
    return Shift(**vars(finding) | levels, label=label, url=web_url and f"{web_url}/{path}", commits=commits)


def _breakages(
    search: Investigation, points: Sequence[StoredPoint], web_url: str | None
) -> Iterator[Breakage]:
    """A culprit may have no point of its own, so its position is counted from a commit that has."""
    places = {commit.sha: place for place, commit in enumerate(search.commits)}
    offset = next((p.position - places[p.commit] for p in points if p.commit in places), None)
    for commit in (search.commit(culprit.sha) for culprit in search.decision.culprits):
        yield Breakage(
            commit=commit,
            position=None if offset is None else offset + places[commit.sha],
            label=_label(commit),
            url=web_url and f"{web_url}/{_path(commit)}",
            investigation=search.id,
        )


def _label(commit: Commit) -> str:
    return f"#{commit.pull_request}" if commit.pull_request else commit.sha[:7]


def _path(commit: Commit) -> str:
    return f"pull/{commit.pull_request}" if commit.pull_request else f"commit/{commit.sha}"


def _narrowed(finding: StoredFinding, search: Investigation) -> StoredFinding:
    """To the culprits' own positions, if the search's commits include an end of the finding."""
    places = {commit.sha: place for place, commit in enumerate(search.commits)}
    found = [places[culprit.sha] for culprit in search.decision.culprits if culprit.sha in places]
    for end, position in ((finding.good, finding.last_good), (finding.changed, finding.first_changed)):
        if found and end.sha in places:
            offset = position - places[end.sha]
            return replace(finding, last_good=offset + min(found) - 1, first_changed=offset + max(found))
    return finding
