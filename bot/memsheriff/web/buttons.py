"""What the buttons and the API's actions ask for. `commands` decides, within the mode, and records it."""

import logging
from collections.abc import Callable
from typing import Annotated, Literal, Self

from fastapi import HTTPException
from pydantic import BeforeValidator, Field, model_validator

from memsheriff.commands import accept, actions
from memsheriff.commands.actions import Asker
from memsheriff.context import ProjectContext
from memsheriff.model.audit import AuditEntry
from memsheriff.model.errors import StoreError
from memsheriff.model.lifecycle import Resolution
from memsheriff.web.reader import Filters, Reader

log = logging.getLogger(__name__)

# Has the worker look now at a project's investigation, or with None at all that are open.
Wake = Callable[[str, int | None], None]
_GROUNDS = {"flake": Resolution.FLAKE, "fixed": Resolution.FIXED, "other": Resolution.DISMISSED}
_Sha = Annotated[str, Field(pattern=r"^[0-9a-fA-F]{7,64}$")]


def _as_list(given: object) -> object:
    """A form has only text."""
    return given.split() if isinstance(given, str) else given


_Shown = Annotated[
    Annotated[list[int], BeforeValidator(_as_list), Field(min_length=1)] | None,
    Field(description="The `id` of each shift to accept. By default, all that stand."),
]


class Press(Filters):
    by: str = Field(default="", max_length=200, description="A name for the audit log.")
    key: str | None = Field(
        default=None,
        pattern=r"^[\w./-]{1,100}$",
        description="A request with a known key does nothing again.",
    )


class OnInvestigation(Press):
    action: Literal["bisect", "retry", "dismiss", "accept"]
    good: _Sha | None = None
    bad: _Sha | None = None
    ground: Literal["flake", "fixed", "other"] = "other"
    fix: int | None = Field(default=None, ge=1, lt=10**9, description="The pull request that fixed it.")
    shown: _Shown = None

    @model_validator(mode="after")
    def _goes_together(self) -> Self:
        if bool(self.good) != bool(self.bad):
            raise ValueError("give both `good` and `bad`, or neither")
        if self.ground == "fixed" and self.fix is None:
            raise ValueError("give the number of the pull request that fixes it")
        if self.ground != "fixed" and self.fix is not None:
            raise ValueError("a pull request's number goes with the ground `fixed`, and with no other")
        return self


class OnSeries(Press):
    action: Literal["accept"]
    shown: _Shown = None


class OnProject(Press):
    action: Literal["pause", "resume"]


class Buttons:
    def __init__(self, reader: Reader, wake: Wake | None) -> None:
        self._reader, self._wake = reader, wake

    def on_investigation(self, name: str, press: OnInvestigation, by: str, via: str) -> AuditEntry:
        found = self._reader.stored_investigation(name)
        context, asker = self._context(found.project), _asker(press, by, via, f"investigation {found.id}")
        match press.action:
            case "bisect":
                ends = (press.good, press.bad) if press.good and press.bad else None
                entry = actions.bisect(context, asker, found.id, ends)
            case "retry":
                entry = actions.retry(context, asker, found.id)
            case "dismiss":
                entry = actions.dismiss(context, asker, found.id, _GROUNDS[press.ground], press.fix)
            case "accept":
                entry = accept.accept(context, asker, found.id, press.shown)
        return self._passed_on(entry)

    def on_series(self, name: str, press: OnSeries, by: str, via: str) -> AuditEntry:
        found = self._reader.stored_series(name)
        asker = _asker(press, by, via, f"series {found.id}")
        return self._passed_on(
            accept.accept_series(self._context(found.project), asker, found.id, press.shown)
        )

    def on_project(self, pipeline: str, press: OnProject, by: str, via: str) -> AuditEntry:
        act = actions.pause if press.action == "pause" else actions.resume
        return self._passed_on(act(self._context(pipeline), _asker(press, by, via, "project")))

    def _passed_on(self, entry: AuditEntry) -> AuditEntry:
        if self._wake and not entry.rule:
            try:
                self._wake(entry.project, entry.investigation)
            except StoreError as error:  # the action is stored, so it must not be answered as failed
                log.warning("The action waits for the next periodic pass: %s", error)
        return entry

    def _context(self, pipeline: str) -> ProjectContext:
        if context := self._reader.installation.contexts.get(pipeline):
            return context
        raise HTTPException(404, "That project is not in `memsheriff.toml`, so nothing can be done for it.")


def _asker(press: OnInvestigation | OnSeries | OnProject, by: str, via: str, target: str) -> Asker:
    return Asker(by, via, press.key and f"{via} {target} {press.action} {press.key}")
