"""The forms: signing in and out, and the buttons."""

import hashlib
import json
import secrets
from collections.abc import Callable
from typing import Annotated, TypeVar
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import ValidationError

from memsheriff.edges import clock
from memsheriff.model.audit import AuditEntry
from memsheriff.model.errors import OutsideError
from memsheriff.store import activity, sessions
from memsheriff.web.access import COOKIE, asker_name, refuse_other_sites
from memsheriff.web.answers import RECEIPT, PageAgain, Refused
from memsheriff.web.body import read_body
from memsheriff.web.buttons import Buttons, OnInvestigation, OnProject, OnSeries, Press
from memsheriff.web.reader import Reader
from memsheriff.web.site import OUR_PAGE, Site, in_words

P = TypeVar("P", bound=Press)

_LONGEST_FORM = 8192
_RECEIPT_SECONDS = 60


async def _fields(request: Request) -> dict[str, str]:
    return dict(parse_qsl((await read_body(request, _LONGEST_FORM)).decode(errors="replace")))


_Form = Annotated[dict[str, str], Depends(_fields)]


def router(reader: Reader, buttons: Buttons, site: Site) -> APIRouter:
    routes, access = APIRouter(), site.access
    _add_button(routes, site, "/investigations/{name}", OnInvestigation, buttons.on_investigation)
    _add_button(routes, site, "/series/{name}", OnSeries, buttons.on_series)
    _add_button(routes, site, "/projects/{organisation}/{slug}", OnProject, buttons.on_project)

    @routes.post("/setup/actions")
    def check_again(request: Request, form: _Form) -> Response:
        access.require_form(request, form.get("csrf", ""))
        reader.checker.check_again()
        return _back_to("/setup")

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
        seconds = int(sessions.LIFE.total_seconds())
        response.set_cookie(COOKIE, cookie, seconds, httponly=True, secure=is_secure, samesite="lax")
        return response

    @routes.post("/sign-out")
    def sign_out(request: Request, form: _Form) -> Response:
        access.end(access.require_form(request, form.get("csrf", "")))
        response = _back_to("/")
        response.delete_cookie(COOKIE)
        return response

    return routes


def _add_button(
    routes: APIRouter, site: Site, page: str, kind: type[P], act: Callable[[str, P, str, str], AuditEntry]
) -> None:
    @routes.post(f"{page}/actions")
    def press(request: Request, form: _Form) -> Response:
        target, key = request.url.path.removesuffix("/actions"), _key_of(form)
        session, back = (
            site.access.require_form(request, form.pop("csrf", "")),
            _ours(form.pop("next", target)),
        )
        try:
            wanted = kind.model_validate(_as_meant(form) | {"key": key})
        except ValidationError as error:
            return PageAgain(back, Refused(target, in_words(error.errors()), 422, form))
        try:
            entry = act("/".join(request.path_params.values()), wanted, session.name, "dashboard")
        except OutsideError as error:
            return PageAgain(back, Refused(target, f"Nothing was done: {error}", 502, form))
        if entry.rule:
            return PageAgain(
                back, Refused(target, f"Refused by the rule `{entry.rule}`: {entry.detail}", 409, form)
            )
        response = _back_to(back)
        number = activity.number_of(site.database, entry)
        response.set_cookie(RECEIPT, str(number), _RECEIPT_SECONDS, httponly=True, samesite="lax")
        return response


def _key_of(form: dict[str, str]) -> str:
    """A repeat is the same drawing of a form, sent again by the same sign-in with the same values."""
    sent = {"key": secrets.token_hex(16)} | form
    return hashlib.sha256(json.dumps(sent, sort_keys=True).encode()).hexdigest()


def _as_meant(form: dict[str, str]) -> dict[str, str]:
    """A browser also sends the number that was typed for "fixed", after another ground has hidden it."""
    fields = {field: value.strip() for field, value in form.items()}
    fix = fields.pop("fix", "").removeprefix("#")
    return fields | {"fix": fix} if fields.get("ground") == "fixed" else fields


def _ours(wanted: str) -> str:
    return wanted if OUR_PAGE.fullmatch(wanted) else "/"


def _back_to(wanted: str) -> Response:
    return RedirectResponse(_ours(wanted), 303)
