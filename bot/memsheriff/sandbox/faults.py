"""A record of each request that a stand-in gets, and faults to answer chosen ones with."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response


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
        return [line for line, _ in self.seen if is_write(line)]

    async def answer(self, respond: Callable[[Request], Response], request: Request) -> Response:
        """`respond` gives the true answer. It may block, and finds the body in `request.state`."""
        line = f"{request.method} {request.url.path}"
        request.state.body = await request.body()
        fault = next((f for f in self.faults if f.times and re.search(f.request, line)), None)
        if fault := fault or self.by_chance(line):
            fault.times -= 1
            response = await _with_fault(fault, request, respond)
        else:
            response = await run_in_threadpool(respond, request)
        response.headers.update(getattr(request.state, "headers", {}))
        self.bytes_sent += int(response.headers.get("Content-Length", 0))
        self.seen.append((line, response.status_code))
        return response


def is_write(line: str) -> bool:
    return not line.startswith(("GET", "HEAD")) and "upload-pack" not in line


async def _with_fault(fault: Fault, request: Request, respond: Callable[[Request], Response]) -> Response:
    await asyncio.sleep(fault.seconds_late)
    # The wait for a 429 is named in the ways of both services.
    headers = {"Retry-After": "1"} if fault.status == 429 else {}
    response: Response = JSONResponse({"message": fault.message, "reset": 0}, fault.status or 200, headers)
    if fault.after_acting or not fault.status:
        true = await run_in_threadpool(respond, request)
        if not fault.status:
            response = true
            if fault.is_cut_off:
                response.body = true.body[: len(true.body) // 2]
    if fault.then:
        await asyncio.to_thread(fault.then)
    return response
