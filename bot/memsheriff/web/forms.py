"""The forms: signing in and out, and the buttons."""

import re
from collections.abc import Callable
from typing import Annotated, TypeVar
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from pydantic import ValidationError

from memsheriff.edges import clock
from memsheriff.model.audit import AuditEntry
from memsheriff.web.access import COOKIE, SIGN_IN_SECONDS, asker_name, refuse_other_sites
from memsheriff.web.body import read_body
from memsheriff.web.buttons import Buttons, OnInvestigation, OnProject, OnSeries, Press
from memsheriff.web.site import Site

P = TypeVar("P", bound=Press)

_LONGEST_FORM = 8192
_OUR_PAGE = re.compile(r"/(?:(?:investigations|series|activity|setup)(?:/\d+)?)?(?:\?[!-~]*)?", re.ASCII)


async def _fields(request: Request) -> dict[str, str]:
    return dict(parse_qsl((await read_body(request, _LONGEST_FORM)).decode(errors="replace")))


_Form = Annotated[dict[str, str], Depends(_fields)]


def router(buttons: Buttons, site: Site) -> APIRouter:
    routes, access = APIRouter(), site.access
    _add_button(routes, site, "/investigations/{name}", OnInvestigation, buttons.on_investigation)
    _add_button(routes, site, "/series/{name}", OnSeries, buttons.on_series)
    _add_button(routes, site, "/projects/{organisation}/{slug}", OnProject, buttons.on_project)

    @routes.get("/sign-in")
    def form(request: Request, next: str = "/") -> Response:
        return site.page(request, "sign_in", message=None, next=next)

    @routes.post("/sign-in")
    def sign_in(request: Request, form: _Form) -> Response:
        refuse_other_sites(request)
        clock.sleep(access.delay_for(form.get("token", "")))
        if not access.accepts(form.get("token", "")):
            message = "That is not the access token."
            return site.page(request, "sign_in", 401, message=message, next=form.get("next", "/"))
        response = _back_to(form.get("next", "/"))
        cookie = access.new_cookie(asker_name(form.get("name", "")))
        is_secure = "https" in (request.url.scheme, request.headers.get("X-Forwarded-Proto"))
        response.set_cookie(COOKIE, cookie, SIGN_IN_SECONDS, httponly=True, secure=is_secure, samesite="lax")
        return response

    @routes.post("/sign-out")
    def sign_out(request: Request, form: _Form) -> Response:
        access.require_form(request, form.get("csrf", ""))
        response = _back_to("/")
        response.delete_cookie(COOKIE)
        return response

    return routes


def _add_button(
    routes: APIRouter, site: Site, page: str, kind: type[P], act: Callable[[str, P, str, str], AuditEntry]
) -> None:
    @routes.post(f"{page}/actions")
    def press(request: Request, form: _Form) -> Response:
        session, back = site.access.require_form(request, form.pop("csrf", "")), form.pop("next", "/")
        try:
            wanted = kind.model_validate({field: value.strip() for field, value in form.items()})
        except ValidationError as error:
            raise RequestValidationError(error.errors()) from error
        entry = act("/".join(request.path_params.values()), wanted, session.name, "dashboard")
        if entry.rule:
            raise HTTPException(409, f"Refused by the rule `{entry.rule}`: {entry.detail}")
        return _back_to(back)


def _back_to(wanted: str) -> Response:
    return RedirectResponse(wanted if _OUR_PAGE.fullmatch(wanted) else "/", 303)
