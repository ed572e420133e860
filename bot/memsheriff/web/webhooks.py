"""`POST /webhooks/buildkite`: check, store, answer. All work happens later, on the queue."""

import time
from collections.abc import Callable

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool

from memsheriff.errors import BadInputError
from memsheriff.ingest.webhook import MAX_BODY_BYTES, Hint, read_hint, signature_matches, token_matches
from memsheriff.watch import Installation, reveal
from memsheriff.web.body import read_body, refuse_if_declared_larger


def router(installation: Installation, accept: Callable[[Hint], str]) -> APIRouter:
    routes = APIRouter()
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

    return routes
