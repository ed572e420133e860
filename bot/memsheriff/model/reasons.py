"""Why memsheriff did something, or did not."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Refusal:
    """Why memsheriff did not take the next step. `rule` is a stable name."""

    rule: str
    detail: str
