"""Renders pages and errors."""

import hashlib
import re
import secrets
from collections.abc import Mapping, Sequence
from datetime import datetime
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.exceptions import HTTPException

from memsheriff.context import Installation
from memsheriff.doctor.findings import by_project, tally
from memsheriff.edges import clock
from memsheriff.model.errors import BadInputError, MemsheriffError
from memsheriff.report.verdict import TRIAGES
from memsheriff.text import figures
from memsheriff.text.document import Code, Link, plain, with_code
from memsheriff.text.html import text_to_html, to_html
from memsheriff.text.inert import encodable
from memsheriff.web import charts, drawing
from memsheriff.web.access import Access
from memsheriff.web.answers import RECEIPT, Refused, receipt_for
from memsheriff.web.views.memory import PARTS

STATIC = Path(__file__).parent / "static"
OUR_PAGE = re.compile(
    r"/(?:(?:investigations|series|activity|setup)(?:/\d+)?|builds(?:/[\w.-]+/[\w.-]+/\d+)?)?(?:\?[!-~]*)?",
    re.ASCII,
)
# A report is also a comment, where a command does what a button does here.
_BUTTONS = {
    "retry": "Retry",
    "bisect": "Bisect",
    "bisect GOOD..BAD": "Bisect",
    "accept": "Accept as baseline",
    "resume": "Resume",
}


class Site:
    def __init__(self, installation: Installation, access: Access, demo_notice: str | None) -> None:
        self.database, self.access = installation.database, access
        self._templates = _environment()
        self._templates.globals.update(demo_notice=demo_notice, pipelines=list(installation.contexts))

    def page(self, request: Request, template: str, status: int = 200, **values: object) -> Response:
        session = self.access.session(request)
        query = {name: value for name, value in request.query_params.items() if value}

        def here(**changes: object) -> str:
            wanted = urlencode({name: value for name, value in (query | changes).items() if value})
            return request.url.path + (f"?{wanted}" if wanted else "")

        refused: Refused | None = getattr(request.state, "refused", None)
        shared = {
            "path": request.url.path,
            "here": here,
            "session": session,
            "can_sign_in": self.access.has_token,
            "press_key": secrets.token_hex(16),  # so that only this very form, sent twice, acts once
            "receipt": receipt_for(request, self.database) if session and status == 200 else None,
            "refused": refused,
        }
        html = encodable(self._templates.get_template(f"{template}.html").render(shared | values))
        response = HTMLResponse(html, refused.status if refused else status)
        if shared["receipt"]:
            response.delete_cookie(RECEIPT)
        return response

    def error(self, request: Request, error: Exception) -> Response:
        status, message, headers = _understood(request, error)
        if request.url.path.startswith(("/api/", "/webhooks/")):
            return JSONResponse({"detail": message}, status, headers)
        # The page that a button was on is its own address without the last part.
        back = re.sub(r"^/projects/.*|/actions$|^/sign-out$", "", request.url.path) or "/"
        if status == 401:
            wanted = f"{back}?{request.url.query}" if request.url.query else back
            return self.page(request, "sign_in", 401, message=None, next=wanted)
        back = back if OUR_PAGE.fullmatch(back) else "/"
        return self.page(request, "error", status, message=message, code=HTTPStatus(status), back=back)


def _understood(request: Request, error: Exception) -> tuple[int, str, dict[str, str]]:
    if isinstance(error, RequestValidationError):
        return 422, in_words(error.errors()), {}
    if isinstance(error, MemsheriffError):
        return 422 if isinstance(error, BadInputError) else 502, str(error), {}
    assert isinstance(error, HTTPException), "no other error is handled"
    is_unrouted = error.status_code == 404 and "endpoint" not in request.scope
    message = "There is nothing at this address." if is_unrouted else error.detail
    return error.status_code, message, dict(error.headers or {})


def in_words(problems: Sequence[Mapping[str, Any]]) -> str:
    """The first of pydantic's complaints."""
    problem = problems[0]
    places = (part for part in problem["loc"] if isinstance(part, str) and part not in ("query", "body"))
    names = [part[:40].replace("`", "") for part in places]
    malformed = "must be a commit's SHA" if {"good", "bad"} & {*names} else "is malformed"
    plainer = {
        "extra_forbidden": "there is no such filter or field",
        "string_pattern_mismatch": malformed,
        "int_parsing": "must be a whole number",
    }
    cause = plainer.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    cause = cause.replace("Input should", "must")
    return f"`{names[0]}`: {cause}." if names else f"{cause[:1].upper()}{cause[1:]}."


def _with_buttons(html: Markup) -> Markup:
    for command, label in _BUTTONS.items():
        html = html.replace(
            text_to_html(Code(f"/memsheriff {command}")), Markup('<b class="button">{}</b>').format(label)
        )
    return html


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
        html=lambda text: _with_buttons(text_to_html(text)),
        plain=plain,
        block=lambda block: _with_buttons(to_html((block,))),
        coded=lambda sentence: _with_buttons(text_to_html(with_code(sentence))),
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
