"""Health, readiness and metrics. They need no token, and show nothing of a project."""

import logging

import sqlalchemy as sa
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from memsheriff.context import Installation
from memsheriff.model.errors import StoreError

log = logging.getLogger(__name__)

OPERATIONS_PATHS = ("/healthz", "/readyz", "/metrics")


def operations_app(installation: Installation) -> FastAPI:
    app = FastAPI(openapi_url=None)
    add_operations(app, installation)
    return app


def add_operations(app: FastAPI, installation: Installation) -> None:
    @app.head("/healthz")
    @app.get("/healthz")
    async def health() -> dict[str, str]:
        """It asks nothing of the database, since restarting this process would not bring that back."""
        return {"status": "ok"}

    @app.head("/readyz")
    @app.get("/readyz")
    def readiness() -> Response:
        """Buildkite and GitHub are not asked: webhooks are accepted while they are down."""
        if installation.stopping.is_set():
            return JSONResponse({"status": "stopping"}, 503)
        installation.database.read(sa.select(1))
        return JSONResponse({"status": "ok"})

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(StoreError)
    def unavailable(request: Request, error: StoreError) -> Response:
        log.warning("Answering 503 to %s: %s", request.scope["path"], error)
        return JSONResponse({"detail": "The database is unavailable."}, 503, {"Retry-After": "5"})
