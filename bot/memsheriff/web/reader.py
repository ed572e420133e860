"""Turns a URL's ids and filters into views, for the pages and the API alike."""

from typing import Annotated

from fastapi import HTTPException, Path, Query
from pydantic import BaseModel, ConfigDict, Field, model_validator

from memsheriff.context import Installation
from memsheriff.model.investigation import Investigation, Triage
from memsheriff.model.series import StoredSeries
from memsheriff.model.standing import Group
from memsheriff.report.cases import load_case
from memsheriff.report.digest import digest_of
from memsheriff.store import activity, listings
from memsheriff.store.builds import Builds
from memsheriff.store.investigations import Investigations
from memsheriff.store.red_builds import red_builds
from memsheriff.store.series import Filter, Order, SeriesStore
from memsheriff.web.views.builds import BuildDigest, BuildListing, build_digest
from memsheriff.web.views.investigation import Detail, detail_of
from memsheriff.web.views.overview import Overview, overview
from memsheriff.web.views.rows import Listing, listing
from memsheriff.web.views.series import SeriesDetail, SeriesListing, series_detail, series_listing
from memsheriff.web.views.setup import Checker
from memsheriff_bisect import Verdict

Id = Annotated[str, Path(alias="id")]
_Words = Annotated[str, Field(max_length=300, pattern=r"^[^\x00]*$")]
_Before = Annotated[int | None, Field(ge=1, lt=2**31, description="The last page's `next_before`.")]


class Filters(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt filter would silently show everything

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: object) -> object:
        """A form sends its empty fields too."""
        return {k: v for k, v in given.items() if v != ""} if isinstance(given, dict) else given


class ProjectFilter(Filters):
    project: _Words | None = None


class ActivityFilters(ProjectFilter):
    before: _Before = None
    limit: int = Field(default=30, ge=1, le=100)


class InvestigationFilters(ActivityFilters):
    q: _Words = Field(
        default="", description="Words that a row shows, an error, `#NUMBER` or a culprit's SHA."
    )
    state: Group | None = None
    cause: _Words | None = Field(
        default=None, description="`memory`, or an error's class, such as `TypeError`."
    )
    verdict: Verdict | None = None
    triage: Triage | None = None


class BuildFilters(ProjectFilter):
    limit: int = Field(default=50, ge=1, le=500)


class SeriesFilters(ProjectFilter):
    q: _Words = Field(default="", description="Words in the job, test, model, metric or hardware.")
    step: _Words | None = None
    hardware: _Words | None = None
    model: _Words | None = None
    metric: _Words | None = None
    order: Order = Order.HEADROOM
    offset: int = Field(default=0, ge=0, lt=2**31)
    limit: int = Field(default=50, ge=1, le=100)


class PointFilters(Filters):
    before: _Before = None
    limit: int = Field(default=200, ge=2, le=500)


class Trail(BaseModel):
    entries: list[activity.Recorded]
    next_before: int | None


class Reader:
    """Its views are the API's routes as they stand, and their docstrings describe those."""

    def __init__(self, installation: Installation) -> None:
        self.installation, self.database = installation, installation.database
        self.checker = Checker(installation)

    def overview(self, filters: Annotated[ProjectFilter, Query()]) -> Overview:
        """What needs a person, what is red or drifting, the tightest series, budgets and the hit rate."""
        return overview(self.installation, self._project(filters))

    def investigations(self, filters: Annotated[InvestigationFilters, Query()]) -> Listing:
        """Newest first."""
        only = [project] if (project := self._project(filters)) else None
        wanted = listings.Wanted(
            only, filters.state, filters.verdict, filters.triage, filters.q, filters.cause
        )
        return listing(self.database, wanted, filters.limit, filters.before)

    def investigation(self, name: Id) -> Detail:
        """With its belief after each run, memory picture, excerpts, patch, timeline and Markdown report."""
        return detail_of(self.database, load_case(self.database, self.stored_investigation(name)))

    def stored_investigation(self, name: str) -> Investigation:
        if found := Investigations(self.database).get(_number(name)):
            return found
        raise HTTPException(404, f"There is no investigation `{_shown(name)}`.")

    def builds(self, filters: Annotated[BuildFilters, Query()]) -> BuildListing:
        """Those with a triaged failure, newest first."""
        return BuildListing(builds=red_builds(self.database, self._project(filters), filters.limit))

    def build(self, organisation: str, slug: str, number: str) -> BuildDigest:
        """Its failures, as new, known, flaky or infrastructure, with memory first."""
        project = f"{organisation}/{slug}"
        if not (project.isprintable() and (build := Builds(self.database, project).build(_number(number)))):
            raise HTTPException(
                404, f"memsheriff has seen no build `{_shown(number)}` of `{_shown(project)}`."
            )
        context = self.installation.contexts.get(project)
        return build_digest(digest_of(self.database, project, build), context.web_url if context else None)

    def all_series(self, filters: Annotated[SeriesFilters, Query()]) -> SeriesListing:
        """By default, the closest to running out of memory first."""
        facets = filters.model_dump(include={"step", "hardware", "model", "metric"})
        wanted = Filter(self._project(filters), search=filters.q, **facets)
        return series_listing(self.database, wanted, filters.order, filters.limit, filters.offset)

    def stored_series(self, name: str) -> StoredSeries:
        if found := SeriesStore(self.database).get(_number(name)):
            return found
        raise HTTPException(404, f"There is no series `{_shown(name)}`.")

    def series(self, name: Id, filters: Annotated[PointFilters, Query()]) -> SeriesDetail:
        """Its newest points, and every shift or gradual drift found in it."""
        found = self.stored_series(name)
        context = self.installation.contexts.get(found.project)
        return series_detail(
            self.database, found, context.web_url if context else None, filters.limit, filters.before
        )

    def trail(self, filters: Annotated[ActivityFilters, Query()]) -> Trail:
        """The audit log, newest first."""
        limit = filters.limit
        found = activity.trail(
            self.database, limit + 1, before=filters.before, project=self._project(filters)
        )
        return Trail(entries=found[:limit], next_before=found[limit - 1].id if len(found) > limit else None)

    def _project(self, filters: ProjectFilter) -> str | None:
        if not filters.project or filters.project in self.installation.contexts:
            return filters.project
        known = sorted({*self.installation.contexts, *listings.projects(self.database)})
        if filters.project not in known:
            raise HTTPException(422, f"`project`: must be one of {', '.join(f'`{name}`' for name in known)}.")
        return filters.project


def _number(name: str) -> int:
    return int(name) if name.isascii() and name.isdecimal() and len(name) < 10 else 0


def _shown(name: str) -> str:
    return "".join(filter(str.isprintable, name.replace("`", "")))[:40]
