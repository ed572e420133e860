"""Turns a URL's ids and filters into views, for the pages and the API alike."""

from typing import Annotated

from fastapi import HTTPException
from pydantic import BaseModel, ConfigDict, Field, model_validator

from memsheriff.context import Installation
from memsheriff.model.investigation import Investigation, Triage
from memsheriff.model.series import StoredSeries
from memsheriff.store import activity, listings
from memsheriff.store.investigations import Investigations
from memsheriff.store.series import Filter, Order, SeriesStore
from memsheriff.web.views.overview import Overview, overview
from memsheriff.web.views.rows import Listing, listing
from memsheriff.web.views.series import SeriesDetail, SeriesListing, series_detail, series_listing
from memsheriff.web.views.setup import Checker
from memsheriff_bisect import Verdict

_Words = Annotated[str, Field(max_length=300, pattern=r"^[^\x00]*$")]
_Before = Annotated[int | None, Field(ge=1, lt=2**31, description="The last page's `next_before`.")]


class Filters(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt filter would silently show everything

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: object) -> object:
        """A form sends its empty fields too."""
        return (
            {name: value for name, value in given.items() if value != ""}
            if isinstance(given, dict)
            else given
        )


class ProjectFilter(Filters):
    project: _Words | None = None


class ActivityFilters(ProjectFilter):
    before: _Before = None
    limit: int = Field(default=30, ge=1, le=100)


class InvestigationFilters(ActivityFilters):
    q: _Words = Field(default="", description="Words in a job, test or error, or a culprit's SHA.")
    state: listings.Group | None = None
    verdict: Verdict | None = None
    triage: Triage | None = None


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
    def __init__(self, installation: Installation) -> None:
        self.installation, self.database = installation, installation.database
        self.checker = Checker(installation)

    def overview(self, filters: ProjectFilter) -> Overview:
        return overview(self.installation, self._project(filters))

    def investigations(self, filters: InvestigationFilters) -> Listing:
        only = [project] if (project := self._project(filters)) else None
        wanted = listings.Wanted(
            only, filters.state, filters.verdict, filters.triage, filters.q, filters.before
        )
        return listing(self.database, wanted, filters.limit)

    def investigation(self, name: str) -> Investigation:
        if found := Investigations(self.database).get(_number(name)):
            return found
        raise HTTPException(404, f"There is no investigation `{_shown(name)}`.")

    def all_series(self, filters: SeriesFilters) -> SeriesListing:
        facets = filters.model_dump(include={"step", "hardware", "model", "metric"})
        wanted = Filter(self._project(filters), search=filters.q, **facets)
        return series_listing(self.database, wanted, filters.order, filters.limit, filters.offset)

    def stored_series(self, name: str) -> StoredSeries:
        if found := SeriesStore(self.database).get(_number(name)):
            return found
        raise HTTPException(404, f"There is no series `{_shown(name)}`.")

    def series(self, name: str, filters: PointFilters) -> SeriesDetail:
        found = self.stored_series(name)
        context = self.installation.contexts.get(found.project)
        return series_detail(
            self.database, found, context.web_url if context else None, filters.limit, filters.before
        )

    def trail(self, filters: ActivityFilters) -> Trail:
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
