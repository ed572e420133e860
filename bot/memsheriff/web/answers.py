"""What a page says of the button that was just pressed: a receipt, or a refusal in the form itself."""

from collections.abc import Mapping
from dataclasses import dataclass

from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from memsheriff.report.cases import Depth, load_cases
from memsheriff.store import activity, listings
from memsheriff.store.database import Database
from memsheriff.web.views.rows import Row, row_of

RECEIPT = "memsheriff-receipt"  # a cookie with the audit entry's number, which the next page takes away


@dataclass(frozen=True)
class Receipt:
    detail: str
    about: Row | None  # any other subject is named in the detail


def receipt_for(request: Request, database: Database) -> Receipt | None:
    number = request.cookies.get(RECEIPT, "")
    is_a_number = number.isascii() and number.isdecimal() and len(number) < 10
    if not (entry := activity.entry_numbered(database, int(number)) if is_a_number else None):
        return None
    about = listings.numbered(database, [entry.investigation] if entry.investigation else [])
    return Receipt(entry.detail, next(map(row_of, load_cases(database, about, Depth.HEADLINE)), None))


@dataclass
class Refused:
    target: str
    message: str
    status: int
    typed: Mapping[str, str]
    is_shown: bool = False  # by its form. If the page no longer has that, it goes to the top

    def is_of(self, target: str, action: str) -> bool:
        return (target, action) == (self.target, self.typed.get("action"))

    def show(self) -> str:
        self.is_shown = True
        return self.message


class PageAgain(Response):
    """Answers a form with the page that it was on. A redirect would lose the status and what was typed."""

    def __init__(self, address: str, refused: Refused) -> None:
        super().__init__()
        self._address, self._refused = address, refused

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, _, query = self._address.partition("?")
        kept = {
            name: scope[name]
            for name in ("type", "asgi", "http_version", "scheme", "server", "client", "headers")
        }
        asked = {
            "method": "GET",
            "path": path,
            "query_string": query.encode(),
            "state": {"refused": self._refused},
        }
        await scope["app"](kept | asked, receive, send)
