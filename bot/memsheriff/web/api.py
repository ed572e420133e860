"""JSON under `/api/v1/`."""

import json
from typing import Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from memsheriff.model.audit import AuditEntry
from memsheriff.text.inert import encodable
from memsheriff.web.access import Access, asker_name
from memsheriff.web.buttons import Buttons, OnInvestigation, OnProject, OnSeries
from memsheriff.web.reader import Id, Reader
from memsheriff.web.views.setup import Setup

_VIA = "api"


class Problem(BaseModel):
    detail: str


class _Answer(JSONResponse):
    def render(self, content: Any) -> bytes:
        return encodable(
            json.dumps(content, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        ).encode()


def router(reader: Reader, buttons: Buttons, access: Access) -> APIRouter:
    routes = APIRouter(
        prefix="/api/v1",
        responses={"4XX": {"model": Problem, "description": "It was refused."}},
        default_response_class=_Answer,
    )
    routes.include_router(_reading(reader, access))
    routes.include_router(_acting(buttons, access))
    return routes


def _reading(reader: Reader, access: Access) -> APIRouter:
    routes = APIRouter(dependencies=[Depends(access.require_reader)])

    routes.get("/overview")(reader.overview)
    routes.get("/investigations")(reader.investigations)
    routes.get("/investigations/{id}")(reader.investigation)
    routes.get("/builds")(reader.builds)
    routes.get("/builds/{organisation}/{slug}/{number}")(reader.build)
    routes.get("/series")(reader.all_series)
    routes.get("/series/{id}")(reader.series)
    routes.get("/activity")(reader.trail)

    @routes.get("/setup", dependencies=[Depends(access.require_insider)])
    def setup() -> Setup:
        """Ask again while `is_checking`. It needs the token even if reading is public."""
        return reader.checker.setup()

    @routes.get("/openapi.json", include_in_schema=False)
    def description(request: Request) -> dict[str, Any]:
        whole: dict[str, Any] = request.app.openapi()
        own = {path: item for path, item in whole["paths"].items() if path.startswith("/api/")}
        bearer = {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
        return whole | {"paths": own, "components": whole["components"] | bearer, "security": [{"token": []}]}

    return routes


def _acting(buttons: Buttons, access: Access) -> APIRouter:
    refused: dict[int | str, dict[str, Any]] = {
        409: {"model": AuditEntry, "description": "Its `rule` refused."}
    }
    routes = APIRouter(dependencies=[Depends(access.require_bearer)], responses=refused)

    def answer(entry: AuditEntry, response: Response) -> AuditEntry:
        response.status_code = 409 if entry.rule else 200
        return entry

    @routes.post("/investigations/{id}/actions")
    def act_on_investigation(name: Id, press: OnInvestigation, response: Response) -> AuditEntry:
        return answer(buttons.on_investigation(name, press, asker_name(press.by), _VIA), response)

    @routes.post("/series/{id}/actions")
    def act_on_series(name: Id, press: OnSeries, response: Response) -> AuditEntry:
        return answer(buttons.on_series(name, press, asker_name(press.by), _VIA), response)

    @routes.post("/projects/{organisation}/{slug}/actions")
    def act_on_project(organisation: str, slug: str, press: OnProject, response: Response) -> AuditEntry:
        return answer(
            buttons.on_project(f"{organisation}/{slug}", press, asker_name(press.by), _VIA), response
        )

    return routes
