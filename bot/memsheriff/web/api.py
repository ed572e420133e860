"""JSON under `/api/v1/`."""

from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Path, Query
from pydantic import BaseModel

from memsheriff.report.case import Case, load_case
from memsheriff.report.compose import report
from memsheriff.report.markdown import to_markdown
from memsheriff.report.summary import Summary, summarise
from memsheriff.store.database import Database
from memsheriff.store.investigations import Investigations
from memsheriff.watch import Installation
from memsheriff.web.access import Access

PAGE = 30
Before = Annotated[int | None, Query(ge=1, lt=2**31)]


class Listing(BaseModel):
    investigations: list[Summary]
    next_before: int | None  # pass it as `before` for the next page


class Detail(Summary):
    report: str  # Markdown


def newest_cases(database: Database, limit: int, before: int | None) -> tuple[list[Case], int | None]:
    found = Investigations(database).newest(limit + 1, before=before)
    return [load_case(database, one) for one in found[:limit]], found[limit - 1].id if len(
        found
    ) > limit else None


def one_case(database: Database, name: str) -> Case:
    if (
        name.isascii()
        and name.isdecimal()
        and len(name) < 10
        and (found := Investigations(database).get(int(name)))
    ):
        return load_case(database, found)
    raise HTTPException(404, "There is no such investigation.")


def router(installation: Installation, access: Access) -> APIRouter:
    routes = APIRouter(prefix="/api/v1", dependencies=[Depends(access.require)])

    @routes.get("/investigations")
    def investigations(before: Before = None, limit: Annotated[int, Query(ge=1, le=100)] = PAGE) -> Listing:
        cases, next_before = newest_cases(installation.database, limit, before)
        return Listing(investigations=[summarise(case) for case in cases], next_before=next_before)

    @routes.get("/investigations/{id}")
    def investigation(name: Annotated[str, Path(alias="id")]) -> Detail:
        case = one_case(installation.database, name)
        return Detail(**dict(summarise(case)), report=to_markdown(report(case)))

    return routes
