"""What both stand-ins' web applications are made of. Each test builds two, so they are plain Starlette."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from memsheriff.sandbox.faults import Traffic
from memsheriff.sandbox.pipeline import Json


class Refusal(Exception):
    """Ends a request with an error, in the form that both services use."""

    def __init__(self, status: int, body: str | Json, headers: dict[str, str] | None = None) -> None:
        self.response = JSONResponse({"message": body} if isinstance(body, str) else body, status, headers)


@dataclass(frozen=True)
class Endpoint:
    methods: str  # separated by spaces
    path: str
    answer: Callable[[Request], Response | Json]
    guards: Sequence[Callable[[Request], None]] = ()  # each may refuse the request

    def respond(self, request: Request) -> Response:
        try:
            for guard in self.guards:
                guard(request)
            answer = self.answer(request)
        except Refusal as refusal:
            return refusal.response
        return answer if isinstance(answer, Response) else JSONResponse(answer)


def new_app(traffic: Traffic, endpoints: Sequence[Endpoint]) -> Starlette:
    nowhere = Endpoint("GET POST PUT PATCH DELETE", "/{path:path}", _not_found)
    return Starlette(
        routes=[
            Route(one.path, partial(traffic.answer, one.respond), methods=one.methods.split())
            for one in (*endpoints, nowhere)
        ]
    )


def payload_of(request: Request) -> Json:
    try:
        payload = json.loads(request.state.body or "{}")
    except ValueError:
        payload = None
    if not isinstance(payload, dict):
        raise Refusal(400, "The body is not a JSON object")
    return payload


def number_in(request: Request, name: str, default: int) -> int:
    """A parameter of the query."""
    if not (text := request.query_params.get(name, str(default))).isdecimal():
        raise Refusal(422, f"{name} is not a number")
    return int(text)


def _not_found(_request: Request) -> Response:
    raise Refusal(404, "Not Found")
