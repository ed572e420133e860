"""Reads a request's body, up to a limit."""

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive


def refuse_if_declared_larger(request: Request, limit: int) -> None:
    declared = request.headers.get("Content-Length", "")
    if declared.isdecimal() and int(declared) > limit:
        raise _too_large(limit)


def limited(request: Request, limit: int) -> Receive:
    """Receives the request's body, and raises as soon as that is known to be too large."""
    refuse_if_declared_larger(request, limit)
    size = 0

    async def receive() -> Message:
        nonlocal size
        message = await request.receive()
        size += len(message.get("body", b""))
        if size > limit:
            raise _too_large(limit)
        return message

    return receive


async def read_body(request: Request, limit: int) -> bytes:
    try:
        return await Request(request.scope, limited(request, limit)).body()
    except ClientDisconnect as error:
        raise HTTPException(400, "the body was cut off") from error


def _too_large(limit: int) -> HTTPException:
    return HTTPException(413, f"the body is larger than the limit of {limit} bytes")
