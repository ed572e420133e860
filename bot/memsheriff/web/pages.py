"""The pages that only read."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import RedirectResponse

from memsheriff.report.cases import load_case
from memsheriff.report.compose import report
from memsheriff.web.reader import (
    ActivityFilters,
    BuildFilters,
    InvestigationFilters,
    PointFilters,
    ProjectFilter,
    Reader,
    SeriesFilters,
)
from memsheriff.web.site import Site
from memsheriff.web.views.investigation import evidence_of, layout_of


class _OverviewFilters(ProjectFilter):
    before: int | None = None  # the list of investigations once stood here


def router(reader: Reader, site: Site) -> APIRouter:
    routes, database = APIRouter(dependencies=[Depends(site.access.require_reader)]), reader.database

    @routes.get("/")
    def overview(request: Request, filters: Annotated[_OverviewFilters, Query()]) -> Response:
        if filters.before is not None:
            return RedirectResponse(f"/investigations?before={filters.before}")
        return site.page(request, "overview", view=reader.overview(filters), filters=filters)

    @routes.get("/investigations")
    def investigations(request: Request, filters: Annotated[InvestigationFilters, Query()]) -> Response:
        return site.page(request, "investigations", view=reader.investigations(filters), filters=filters)

    @routes.get("/investigations/{name}")
    def investigation(request: Request, name: str) -> Response:
        case = load_case(database, reader.stored_investigation(name))
        view = evidence_of(database, case)
        return site.page(
            request,
            "investigation",
            view=view,
            layout=layout_of(report(case), view.excerpts),
            investigation=case.investigation,
            project=reader.installation.config.watching(view.project),
        )

    @routes.get("/builds")
    def builds(request: Request, filters: Annotated[BuildFilters, Query()]) -> Response:
        return site.page(request, "builds", view=reader.builds(filters), filters=filters)

    @routes.get("/builds/{organisation}/{slug}/{number}")
    def build(request: Request, organisation: str, slug: str, number: str) -> Response:
        return site.page(request, "build", view=reader.build(organisation, slug, number))

    @routes.get("/series")
    def all_series(request: Request, filters: Annotated[SeriesFilters, Query()]) -> Response:
        return site.page(request, "all_series", view=reader.all_series(filters), filters=filters)

    @routes.get("/series/{name}")
    def series(request: Request, name: str, filters: Annotated[PointFilters, Query()]) -> Response:
        return site.page(request, "series", view=reader.series(name, filters), filters=filters)

    @routes.get("/activity")
    def trail(request: Request, filters: Annotated[ActivityFilters, Query()]) -> Response:
        return site.page(request, "activity", view=reader.trail(filters), filters=filters)

    @routes.get("/setup", dependencies=[Depends(site.access.require_insider)])
    def setup(request: Request) -> Response:
        return site.page(request, "setup", view=reader.checker.setup())

    return routes
