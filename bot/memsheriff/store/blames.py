"""Each commit that memsheriff has blamed: its draft, its comment, and how the matter ended."""

from dataclasses import replace
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from memsheriff.model.blame import Blame
from memsheriff.store.database import Database, row_of
from memsheriff.store.people_tables import blames


class Blames:
    def __init__(self, database: Database, project: str) -> None:
        self._database, self._project = database, project

    def save(self, blame: Blame) -> Blame:
        self._database.execute(self._database.putting(blames, row_of(blame, blames)))
        return blame

    def update(self, culprit: str, **changes: Any) -> Blame:
        """The caller holds the culprit's lock."""
        return self.save(replace(self.of(culprit), **changes))

    def follow_again(self, culprit: str) -> None:
        own = (blames.c.project == self._project, blames.c.culprit == culprit)
        self._database.execute(blames.update().where(*own).values(is_done=False))

    def of(self, culprit: str) -> Blame:
        return self._find(blames.c.culprit == culprit)[0]

    def get(self, culprit: str) -> Blame | None:
        return next(iter(self._find(blames.c.culprit == culprit)), None)

    def unfinished(self) -> list[Blame]:
        return self._find(~blames.c.is_done)

    def of_investigation(self, investigation: int) -> list[Blame]:
        return [found for found in self._find() if investigation in found.investigations]

    def on_pull_request(self, number: int) -> Blame | None:
        """By our draft's number, or that of the culprit's own pull request."""
        return next((f for f in self._find() if number in (f.pull_request, f.culprit_pull)), None)

    def drafted_since(self, time: datetime) -> list[Blame]:
        return self._find(blames.c.drafted_at >= time)

    def _find(self, *conditions: sa.ColumnElement[bool]) -> list[Blame]:
        query = blames.select().where(blames.c.project == self._project, *conditions)
        return self._database.load(Blame, query.order_by(blames.c.blamed_at.desc()))
