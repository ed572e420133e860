"""The pages, rendered on the server."""

from urllib.parse import parse_qs

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from memsheriff.report.compose import report
from memsheriff.report.html import text_to_html, to_html
from memsheriff.report.verdict import TRIAGES, explanation, headline
from memsheriff.watch import Installation
from memsheriff.web.access import COOKIE, SIGN_IN_SECONDS, Access
from memsheriff.web.api import PAGE, Before, newest_cases, one_case
from memsheriff.web.body import read_body

_LONGEST_FORM = 4096


class Site:
    def __init__(self, installation: Installation, access: Access, demo_notice: str | None) -> None:
        self._installation, self._access = installation, access
        self._templates = Environment(
            loader=PackageLoader("memsheriff.web"), autoescape=True, undefined=StrictUndefined
        )
        self._templates.globals.update(demo_notice=demo_notice, triages=TRIAGES)
        self._templates.filters.update(headline=headline, explanation=explanation, html=text_to_html)

    def router(self) -> APIRouter:
        routes, database = APIRouter(), self._installation.database
        guarded = [Depends(self._access.require)]

        @routes.get("/", dependencies=guarded)
        def overview(before: Before = None) -> Response:
            cases, older = newest_cases(database, PAGE, before)
            return self._page(
                "overview", cases=cases, older=older, projects=self._installation.config.project
            )

        @routes.get("/investigations/{name}", dependencies=guarded)
        def investigation(name: str) -> Response:
            case = one_case(database, name)
            return self._page("investigation", investigation=case.investigation, report=to_html(report(case)))

        @routes.post("/sign-in")
        async def sign_in(request: Request) -> Response:
            form = parse_qs((await read_body(request, _LONGEST_FORM)).decode(errors="replace"))
            token, wanted = (form.get(name, [""])[0] for name in ("token", "next"))
            if not self._access.accepts(token):
                return self._page("sign_in", 401, message="That is not the access token.", next=wanted)
            is_ours = wanted.startswith("/investigations/") and wanted.rpartition("/")[2].isdecimal()
            response = RedirectResponse(wanted if is_ours else "/", 303)
            is_secure = "https" in (request.url.scheme, request.headers.get("X-Forwarded-Proto"))
            response.set_cookie(
                COOKIE, self._access.new_cookie(), SIGN_IN_SECONDS, httponly=True, secure=is_secure
            )
            return response

        return routes

    def error(self, request: Request, error: HTTPException) -> Response:
        if request.url.path.startswith(("/api/", "/webhooks/")):
            return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
        template = "sign_in" if error.status_code == 401 else "error"
        return self._page(template, error.status_code, message=error.detail, next=request.url.path)

    def _page(self, template: str, status: int = 200, **values: object) -> Response:
        return HTMLResponse(self._templates.get_template(f"{template}.html").render(values), status)
