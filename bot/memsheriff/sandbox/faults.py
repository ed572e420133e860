"""A record of each request that a stand-in gets, and faults to answer chosen ones with."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException


@dataclass
class Fault:
    request: str  # a regular expression, searched in "METHOD /path"
    status: int = 502
    times: int = 1
    after_acting: bool = False  # the request takes effect, and only its answer is lost


@dataclass
class Traffic:
    seen: list[tuple[str, int]] = field(default_factory=list)  # each request, and its answer's status
    faults: list[Fault] = field(default_factory=list)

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
            if fault := next((f for f in self.faults if f.times and re.search(f.request, line)), None):
                fault.times -= 1
                if fault.after_acting:
                    await call_next(request)
                response: Response = JSONResponse({"message": "A planted fault"}, fault.status)
            else:
                response = await call_next(request)
            response.headers.update(getattr(request.state, "headers", {}))
            self.seen.append((line, response.status_code))
            return response

        return app
