"""Joins the routes into one application."""

import asyncio
from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from memsheriff.context import Installation, reveal
from memsheriff.model.errors import MemsheriffError
from memsheriff.store.sessions import Sessions
from memsheriff.web import api, forms, pages, webhooks
from memsheriff.web.access import Access, admits_host, bearer_token
from memsheriff.web.body import limited
from memsheriff.web.buttons import Buttons, Wake
from memsheriff.web.operations import OPERATIONS_PATHS, add_operations
from memsheriff.web.reader import Reader
from memsheriff.web.site import STATIC, Site

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; script-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
# These show nothing of a project, and a proxy or a health check may call them by any name.
_FOR_ANY_HOST = ("/webhooks/", *OPERATIONS_PATHS)
_LARGEST_API_BODY = 8192
_UNKNOWN_HOST = "memsheriff does not answer to this host name. Add it to MEMSHERIFF_ALLOWED_HOSTS.\n"


def create_app(
    installation: Installation,
    accept: webhooks.Accept,
    *,
    demo_notice: str | None = None,
    wake: Wake | None = None,
) -> FastAPI:
    """The demo, which says so on every page, can be read without the access token."""
    settings = installation.settings
    access = Access(
        reveal(settings.access_token),
        Sessions(installation.database),
        is_public=settings.public_read,
        is_demo=demo_notice is not None,
    )
    reader, site = Reader(installation), Site(installation, access, demo_notice)
    buttons = Buttons(reader, wake)
    app = FastAPI(title="memsheriff", version=version("memsheriff"), openapi_url=None)
    app.include_router(webhooks.router(installation, accept))
    app.include_router(api.router(reader, buttons, access))
    app.include_router(pages.router(reader, site))
    app.include_router(forms.router(reader, buttons, site))
    app.mount("/static", StaticFiles(directory=STATIC))
    for kind in (HTTPException, RequestValidationError, MemsheriffError):
        app.add_exception_handler(kind, site.error)

    add_operations(app, installation)
    app.add_middleware(_Protection, hosts=settings.allowed_hosts, site=site)
    return app


class _Protection:
    """Plain ASGI, since Starlette's convenient form adds a task and a stream to each webhook."""

    def __init__(self, app: ASGIApp, hosts: tuple[str, ...], site: Site) -> None:
        self._app, self._hosts, self._site = app, hosts, site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        path = scope["path"]  # a request's URL is built from the very header that is in doubt

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                if path.startswith("/static/") and message["status"] == 200:
                    headers["Cache-Control"] = "max-age=31536000, immutable"
            await send(message)

        request, app = Request(scope, receive), self._app
        if path.startswith(_FOR_ANY_HOST):
            return await app(scope, receive, send_with_headers)
        if not admits_host(request.headers.get("Host", ""), self._hosts):
            app = PlainTextResponse(_UNKNOWN_HOST, 400)
        else:
            try:
                receive = await self._admitted(request, path)
            except HTTPException as error:
                app = self._site.error(request, error)
        return await app(scope, receive, send_with_headers)

    async def _admitted(self, request: Request, path: str) -> Receive:
        """Gives the way to the request's body."""
        access = self._site.access
        await asyncio.sleep(access.delay_for(bearer_token(request)))
        if request.method == "POST" and path.startswith("/api/"):
            access.require_bearer(request)  # FastAPI reads a whole body before a route's own checks
            return limited(request, _LARGEST_API_BODY)
        return request.receive
