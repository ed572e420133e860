"""The service's log: a line for each event, with the task that it belongs to and without secrets."""

import json
import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from pydantic import SecretStr

from memsheriff.config import Settings
from memsheriff_probes.redact import MASK, redact

_SHORTEST_SECRET = 6  # masking a shorter one would mangle ordinary words
_context: ContextVar[Mapping[str, object] | None] = ContextVar("log context", default=None)


@contextmanager
def about(fields: Mapping[str, object]) -> Iterator[None]:
    """Every line that this thread logs meanwhile carries the fields."""
    token = _context.set(fields)
    try:
        yield
    finally:
        _context.reset(token)


def without_secrets(text: str, settings: Settings) -> str:
    """An error can quote what another service echoed."""
    for _, value in settings:
        if isinstance(value, SecretStr) and len(secret := value.get_secret_value()) >= _SHORTEST_SECRET:
            text = text.replace(secret, MASK)
    return redact(text)


def start_logging(settings: Settings) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(settings, as_json=settings.log_format == "json"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("memsheriff").setLevel(logging.INFO)
    logging.getLogger("dbos").addHandler(logging.NullHandler())  # or it would print past our handler


class _Formatter(logging.Formatter):
    def __init__(self, settings: Settings, *, as_json: bool) -> None:
        super().__init__()
        self._settings, self._as_json = settings, as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields, message = _context.get() or {}, without_secrets(record.getMessage(), self._settings)
        trace = (
            without_secrets(self.formatException(record.exc_info), self._settings) if record.exc_info else ""
        )
        if self._as_json:
            entry = {"time": time, "level": record.levelname, "logger": record.name, "message": message}
            return json.dumps({**entry, **fields, **({"traceback": trace} if trace else {})})
        # A job's name or an error's text must not pass for a line of ours, or steer the terminal.
        head = [time, record.levelname, *(f"{name}={value}" for name, value in fields.items())]
        lines = [" ".join([*head, message.strip()]), *(f"    {line}" for line in trace.splitlines())]
        return "\n".join("".join(c if c.isprintable() else repr(c)[1:-1] for c in line) for line in lines)
