"""`POST /webhooks/buildkite` and `/webhooks/github`: check, store, answer. The work happens on the queue."""

import time
from collections.abc import Callable

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import SecretStr

from memsheriff.commands import webhook as from_github
from memsheriff.context import Installation
from memsheriff.ingest.webhook import MAX_BODY_BYTES, Hint, read_hint, signature_matches, token_matches
from memsheriff.model.errors import BadInputError
from memsheriff.web.body import read_body, refuse_if_declared_larger

Accept = Callable[[Hint | from_github.GitHubHint], str]


def router(installation: Installation, accept: Accept) -> APIRouter:
    routes, settings = APIRouter(), installation.settings

    @routes.post("/webhooks/buildkite", status_code=202)
    async def buildkite(request: Request) -> dict[str, str]:
        secret = _required(settings.buildkite_webhook_secret, "MEMSHERIFF_BUILDKITE_WEBHOOK_SECRET")
        refuse_if_declared_larger(request, MAX_BODY_BYTES)
        signature = request.headers.get("X-Buildkite-Signature")
        if signature is None and not token_matches(secret, request.headers.get("X-Buildkite-Token", "")):
            raise HTTPException(401, "the webhook token is wrong or missing")
        body = await read_body(request, MAX_BODY_BYTES)
        if signature is not None and not signature_matches(secret, signature, body, time.time()):
            raise HTTPException(401, "the signature is wrong, or its timestamp is more than five minutes off")
        return await run_in_threadpool(_answer, accept, lambda: read_hint(body, installation.config))

    @routes.post("/webhooks/github", status_code=202)
    async def github(request: Request) -> dict[str, str]:
        secret = _required(settings.github_webhook_secret, "MEMSHERIFF_GITHUB_WEBHOOK_SECRET")
        body = await read_body(request, from_github.MAX_BODY_BYTES)
        if not from_github.signature_matches(secret, request.headers.get("X-Hub-Signature-256", ""), body):
            raise HTTPException(401, "the signature is wrong or missing")
        event = request.headers.get("X-GitHub-Event", "")
        return await run_in_threadpool(_answer, accept, lambda: from_github.read_hint(event, body))

    return routes


def _required(secret: SecretStr | None, name: str) -> str:
    if not secret:
        raise HTTPException(401, f"{name} is not set, so every delivery is refused")
    return secret.get_secret_value()


def _answer(accept: Accept, read: Callable[[], Hint | from_github.GitHubHint | None]) -> dict[str, str]:
    try:
        hint = read()
    except BadInputError as error:
        raise HTTPException(400, str(error)) from error
    return {"status": accept(hint) if hint else "ignored"}
