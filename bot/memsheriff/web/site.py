"""Renders pages and errors."""

import hashlib
import re
from datetime import datetime, timedelta
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException

from memsheriff.context import Installation
from memsheriff.doctor.findings import by_project, tally
from memsheriff.edges import clock
from memsheriff.model.errors import BadInputError, MemsheriffError
from memsheriff.report.verdict import TRIAGES
from memsheriff.store import activity
from memsheriff.text import figures
from memsheriff.text.document import Link, plain, with_code
from memsheriff.text.html import text_to_html, to_html
from memsheriff.text.inert import encodable
from memsheriff.web import charts, drawing
from memsheriff.web.access import Access
from memsheriff.web.views.memory import PARTS

STATIC = Path(__file__).parent / "static"
_JUST_NOW = timedelta(seconds=20)


class Site:
    def __init__(self, installation: Installation, access: Access, demo_notice: str | None) -> None:
        self._installation, self.access = installation, access
        self._templates = _environment()
        self._templates.globals.update(demo_notice=demo_notice, pipelines=list(installation.contexts))

    def page(self, request: Request, template: str, status: int = 200, **values: object) -> Response:
        session, database = self.access.session(request), self._installation.database
        query = {name: value for name, value in request.query_params.items() if value}

        def here(**changes: object) -> str:
            wanted = urlencode({name: value for name, value in (query | changes).items() if value})
            return request.url.path + (f"?{wanted}" if wanted else "")

        newest = next(iter(activity.trail(database, 1)), None) if session and status == 200 else None
        is_ours = newest and session and (newest.by, newest.via) == (session.name, "dashboard")
        shared = {
            "path": request.url.path,
            "here": here,
            "session": session,
            "can_sign_in": self.access.has_token,
            # It changes with each action, so a form that is sent twice acts once.
            "press_key": newest.id if newest else 0,
            "receipt": newest if newest and is_ours and clock.now() - newest.at < _JUST_NOW else None,
        }
        html = encodable(self._templates.get_template(f"{template}.html").render(shared | values))
        return HTMLResponse(html, status)

    def error(self, request: Request, error: Exception) -> Response:
        status, message, headers = _understood(request, error)
        if request.url.path.startswith(("/api/", "/webhooks/")):
            return JSONResponse({"detail": message}, status, headers)
        # The page that a button was on is its own address without the last part.
        back = re.sub(r"^/projects/.*|/actions$|^/sign-out$", "", request.url.path) or "/"
        if status == 401:
            wanted = f"{back}?{request.url.query}" if request.url.query else back
            return self.page(request, "sign_in", 401, message=None, next=wanted)
        back = back if re.fullmatch(r"/(?:\w+(?:/\d+)?)?", back) else "/"
        return self.page(request, "error", status, message=message, code=HTTPStatus(status), back=back)


def _understood(request: Request, error: Exception) -> tuple[int, str, dict[str, str]]:
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        places = (part for part in problem["loc"] if isinstance(part, str) and part not in ("query", "body"))
        names = [part[:40].replace("`", "") for part in places]
        malformed = "must be a commit's SHA" if {"good", "bad"} & {*names} else "is malformed"
        plainer = {
            "extra_forbidden": "there is no such filter or field",
            "string_pattern_mismatch": malformed,
        }
        cause = plainer.get(problem["type"], problem["msg"].removeprefix("Value error, "))
        place = f"`{names[0]}`: " if names else ""
        return 422, f"{place}{cause.replace('Input should', 'must')}.", {}
    if isinstance(error, MemsheriffError):
        return 422 if isinstance(error, BadInputError) else 502, str(error), {}
    assert isinstance(error, HTTPException), "no other error is handled"
    is_unrouted = error.status_code == 404 and "endpoint" not in request.scope
    message = "There is nothing at this address." if is_unrouted else error.detail
    return error.status_code, message, dict(error.headers or {})


def _environment() -> Environment:
    templates = Environment(
        loader=PackageLoader("memsheriff.web"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(STATIC.iterdir())))
    templates.globals.update(
        release=digest.hexdigest()[:10],  # in each static file's address, so that it can be cached for good
        triages=TRIAGES,
        parts=PARTS,
        count=figures.count,
        link=lambda text, address: text_to_html(Link(text, address)),
        charts=charts,
        drawing=drawing,
    )
    templates.filters.update(
        html=text_to_html,
        plain=plain,
        block=lambda block: to_html((block,)),
        coded=lambda sentence: text_to_html(with_code(sentence)),
        web=lambda address: Link("", address).url,
        amount=figures.amount,
        level=figures.level,
        signed=figures.signed,
        short_test=figures.short_test,
        metric=lambda name: figures.METRICS.get(name, name),
        ago=_ago,
        duration=_duration,
        by_project=by_project,
        tally=tally,
    )
    return templates


def _duration(seconds: float) -> str:
    if seconds < 1:
        return "under 1 s"
    for unit, size, most in (("s", 1, 90), ("min", 60, 90), ("h", 3600, 48)):
        if seconds < size * most:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds / 86400:.0f} days"


def _ago(time: datetime) -> str:
    seconds = (clock.now() - time).total_seconds()
    if seconds > 14 * 86400:
        return f"{time.day} {time:%b %Y}"
    return "just now" if seconds < 90 else f"{_duration(seconds)} ago"
