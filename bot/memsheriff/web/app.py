"""Joins the routes into one application."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from memsheriff.watch import Installation, reveal
from memsheriff.web import api, pages, webhooks
from memsheriff.web.access import Access

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def create_app(
    installation: Installation, accept: webhooks.Accept, *, demo_notice: str | None = None
) -> FastAPI:
    """Only the demo, which says so on every page, can be read without the access token."""
    access = Access(reveal(installation.settings.access_token), is_open=demo_notice is not None)
    site = pages.Site(installation, access, demo_notice)
    app = FastAPI(title="memsheriff", version=version("memsheriff"), openapi_url=None)
    app.include_router(webhooks.router(installation, accept))
    app.include_router(api.router(installation, access))
    app.include_router(site.router())
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    app.exception_handler(HTTPException)(site.error)

    @app.get("/healthz")
    def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.middleware("http")
    async def protect(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        response = await call_next(request)
        response.headers.update(_HEADERS)
        return response

    return app
