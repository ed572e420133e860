"""A record of each request that a stand-in gets, and faults to answer chosen ones with."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import cast

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from starlette.exceptions import HTTPException


@dataclass
class Fault:
    request: str  # a regular expression, searched in "METHOD /path"
    status: int | None = 502  # none leaves the true answer
    times: int = 1
    after_acting: bool = False  # the request takes effect, and only its answer is lost
    message: str = "A planted fault"
    seconds_late: float = 0  # it takes effect even if its sender has gone by then
    is_cut_off: bool = False  # the connection ends halfway through the true answer
    then: Callable[[], None] | None = None  # just before the answer


@dataclass
class Traffic:
    seen: list[tuple[str, int]] = field(default_factory=list)  # each request, and its answer's status
    bytes_sent: int = 0
    faults: list[Fault] = field(default_factory=list)
    by_chance: Callable[[str], Fault | None] = lambda _line: None  # for a request that no fault names

    @property
    def writes(self) -> list[str]:
        return [
            line
            for line, _ in self.seen
            if not line.startswith(("GET", "HEAD")) and "upload-pack" not in line
        ]

    def new_app(self) -> FastAPI:
        app = FastAPI(openapi_url=None)

        @app.exception_handler(HTTPException)
        def refuse(_request: Request, error: HTTPException) -> Response:
            body = error.detail if isinstance(error.detail, dict) else {"message": error.detail}
            return JSONResponse(body, error.status_code, error.headers)

        @app.middleware("http")
        async def watch(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
            line = f"{request.method} {request.url.path}"
            fault = next((f for f in self.faults if f.times and re.search(f.request, line)), None)
            if fault := fault or self.by_chance(line):
                fault.times -= 1
                response = await _with_fault(fault, request, call_next)
            else:
                response = await call_next(request)
            response.headers.update(getattr(request.state, "headers", {}))
            self.bytes_sent += int(response.headers.get("Content-Length", 0))
            self.seen.append((line, response.status_code))
            return response

        return app


async def _with_fault(
    fault: Fault, request: Request, call_next: Callable[[Request], Awaitable[Response]]
) -> Response:
    if fault.seconds_late:
        await request.body()
        await asyncio.sleep(fault.seconds_late)
    # The wait for a 429 is named in the ways of both services.
    headers = {"Retry-After": "1"} if fault.status == 429 else {}
    response: Response = JSONResponse({"message": fault.message, "reset": 0}, fault.status or 200, headers)
    if fault.after_acting or not fault.status:
        true = cast("StreamingResponse", await call_next(request))
        body = b"".join([cast("bytes", chunk) async for chunk in true.body_iterator])
        if not fault.status:
            response = Response(
                body[: len(body) // 2] if fault.is_cut_off else body, true.status_code, true.headers
            )
    if fault.then:
        await asyncio.to_thread(fault.then)
    return response
