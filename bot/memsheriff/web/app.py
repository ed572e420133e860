"""Joins the routes into one application."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from memsheriff.errors import MemsheriffError
from memsheriff.watch import Installation, reveal
from memsheriff.web import api, forms, pages, webhooks
from memsheriff.web.access import Access
from memsheriff.web.reader import Reader
from memsheriff.web.settings import WebSettings
from memsheriff.web.site import STATIC, Site

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; script-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
# These show nothing of a project, and a proxy or a health check may call them by any name.
_FOR_ANY_HOST = ("/webhooks/", "/healthz")
_UNKNOWN_HOST = "memsheriff does not answer to this host name. Add it to MEMSHERIFF_ALLOWED_HOSTS.\n"


def create_app(
    installation: Installation,
    accept: webhooks.Accept,
    web: WebSettings | None = None,
    *,
    demo_notice: str | None = None,
) -> FastAPI:
    """The demo, which says so on every page, can be read without the access token."""
    settings = web or WebSettings.model_construct()  # the defaults, whatever the environment holds
    token = reveal(installation.settings.access_token)
    access = Access(token, is_public=settings.public_read, is_demo=demo_notice is not None)
    reader, site = Reader(installation), Site(installation, access, demo_notice)
    app = FastAPI(title="memsheriff", version=version("memsheriff"), openapi_url=None)
    app.include_router(webhooks.router(installation, accept))
    app.include_router(api.router(reader, access))
    app.include_router(pages.router(reader, site))
    app.include_router(forms.router(reader, site))
    app.mount("/static", StaticFiles(directory=STATIC))
    for kind in (HTTPException, RequestValidationError, MemsheriffError):
        app.add_exception_handler(kind, site.error)

    @app.get("/healthz")
    def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.middleware("http")
    async def protect(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        path = request.scope["path"]  # `request.url` is built from the very header that is in doubt
        is_welcome = path.startswith(_FOR_ANY_HOST) or settings.admits(request.headers.get("Host", ""))
        try:
            if is_welcome and request.method == "POST" and path.startswith("/api/"):
                access.require_bearer(request)  # FastAPI reads a whole body before a route's own checks
            response = await call_next(request) if is_welcome else PlainTextResponse(_UNKNOWN_HOST, 400)
        except HTTPException as error:
            response = site.error(request, error)
        response.headers.update(_HEADERS)
        if path.startswith("/static/") and response.status_code == 200:
            response.headers["Cache-Control"] = "max-age=31536000, immutable"
        return response

    return app
