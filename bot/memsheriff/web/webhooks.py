"""`POST /webhooks/buildkite` and `/webhooks/github`: check, store, answer. The work happens on the queue."""

import time
from collections.abc import Callable

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool

from memsheriff.commands import webhook as from_github
from memsheriff.context import Installation, reveal
from memsheriff.ingest.webhook import MAX_BODY_BYTES, Hint, read_hint, signature_matches, token_matches
from memsheriff.model.errors import BadInputError
from memsheriff.web.body import read_body, refuse_if_declared_larger

Accept = Callable[[Hint | from_github.GitHubHint], str]


def router(installation: Installation, accept: Accept) -> APIRouter:
    routes = APIRouter()
    _add_buildkite(routes, installation, accept)
    _add_github(routes, installation, accept)
    return routes


def _add_buildkite(routes: APIRouter, installation: Installation, accept: Accept) -> None:
    secret = reveal(installation.settings.buildkite_webhook_secret)

    @routes.post("/webhooks/buildkite", status_code=202)
    async def buildkite(request: Request) -> dict[str, str]:
        if not secret:
            raise HTTPException(
                401, "MEMSHERIFF_BUILDKITE_WEBHOOK_SECRET is not set, so every delivery is refused"
            )
        refuse_if_declared_larger(request, MAX_BODY_BYTES)
        signature = request.headers.get("X-Buildkite-Signature")
        if signature is None and not token_matches(secret, request.headers.get("X-Buildkite-Token", "")):
            raise HTTPException(401, "the webhook token is wrong or missing")
        body = await read_body(request, MAX_BODY_BYTES)
        if signature is not None and not signature_matches(secret, signature, body, time.time()):
            raise HTTPException(401, "the signature is wrong, or its timestamp is more than five minutes off")
        try:
            hint = read_hint(body, installation.config)
        except BadInputError as error:
            raise HTTPException(400, str(error)) from error
        return {"status": await run_in_threadpool(accept, hint) if hint else "ignored"}


def _add_github(routes: APIRouter, installation: Installation, accept: Accept) -> None:
    secret = reveal(installation.settings.github_webhook_secret)

    @routes.post("/webhooks/github", status_code=202)
    async def github(request: Request) -> dict[str, str]:
        if not secret:
            raise HTTPException(
                401, "MEMSHERIFF_GITHUB_WEBHOOK_SECRET is not set, so every delivery is refused"
            )
        body = await read_body(request, from_github.MAX_BODY_BYTES)
        if not from_github.signature_matches(secret, request.headers.get("X-Hub-Signature-256", ""), body):
            raise HTTPException(401, "the signature is wrong or missing")
        try:
            event = request.headers.get("X-GitHub-Event", "")
            hint = await run_in_threadpool(from_github.read_hint, event, body)
        except BadInputError as error:
            raise HTTPException(400, str(error)) from error
        return {"status": await run_in_threadpool(accept, hint) if hint else "ignored"}
