"""Adds points to their series, and keeps the findings."""

from collections.abc import Collection, Sequence
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa

from memsheriff.edges import clock
from memsheriff.model.audit import AuditEntry
from memsheriff.model.ci import Job
from memsheriff.model.investigation import Investigation, TriagedFailure
from memsheriff.model.lifecycle import Event
from memsheriff.model.series import FindingState, Sample, StoredFinding, StoredSeries
from memsheriff.store.database import Database, row_of
from memsheriff.store.investigations import insert_investigation
from memsheriff.store.people_tables import audit
from memsheriff.store.series_tables import collected, findings, points, series

_AT_ONCE = 5000  # of the values that one statement may hold
_SAME_READING = ("metric", "source", "test", "model", "engine", "rank", "settings", "read")
_READ = ("value", "line", "failure_line", "is_estimate", "result")
_OF_A_POINT = ("job", "position", "commit", *_READ)
_OF_THE_NEWEST = (*_OF_A_POINT, "at", "name", "words", "headroom", "headroom_share", "is_running")


class SeriesWriter:
    def __init__(self, database: Database, project: str) -> None:
        self._database, self._project = database, project

    def add(
        self, job: Job, position: int, reader: str, samples: Sequence[Sample], *, is_rerun: bool = False
    ) -> None:
        """One transaction for the job, which is safe to repeat."""
        rows = [_series_row(job, position, reader, sample) for sample in samples]
        with self._database.write() as connection:
            connection.execute(self._database.putting(collected, {"job": job.id, "reader": reader}))
            for start in range(0, len(rows), _AT_ONCE):
                self._add(connection, reader, rows[start : start + _AT_ONCE], is_rerun)
            _carry_on(connection, job, reader)

    def _add(
        self, connection: sa.Connection, reader: str, rows: list[dict[str, Any]], is_rerun: bool
    ) -> None:
        insert = self._database.upsert(series)
        new, old = insert.excluded, series.c
        connection.execute(
            insert.on_conflict_do_update(
                index_elements=["family", "settings", "reader"],
                set_={name: new[name] for name in _OF_THE_NEWEST},
                where=sa.tuple_(new.position, new.at) >= sa.tuple_(old.position, old.at),
            ),
            rows,
        )
        related = old.family.in_({row["family"] for row in rows})
        known = connection.execute(
            sa.select(old.id, old.family, old.settings, old.reader, old.position).where(related)
        ).all()
        ids = {(row.family, row.settings): row.id for row in known if row.reader == reader}
        own = [ids[row["family"], row["settings"]] for row in rows]
        point = self._database.upsert(points)
        read_again = {name: point.excluded[name] for name in _READ}
        connection.execute(
            point.on_conflict_do_update(index_elements=points.primary_key, set_=read_again),
            [
                {"series": number, "is_rerun": is_rerun} | {name: row[name] for name in _OF_A_POINT}
                for number, row in zip(own, rows, strict=True)
            ],
        )
        connection.execute(series.update().where(old.id.in_(own)).values(is_examined=False))
        ranked = sorted(known, key=lambda row: (row.position, row.reader == reader, row.id))
        current = {row.family: row.id for row in ranked}
        connection.execute(series.update().where(related).values(is_current=old.id.in_(current.values())))

    def unexamined(self, reader: str, but_steps: Collection[str], limit: int) -> list[StoredSeries]:
        own = series.select().where(series.c.project == self._project, series.c.reader == reader)
        due = own.where(series.c.is_examined == sa.false(), series.c.step.not_in(but_steps))
        return self._database.load(StoredSeries, due.order_by(series.c.id).limit(limit))

    def examined(self, numbers: Collection[int], found: Sequence[StoredFinding]) -> None:
        """Stores what these series' points show. A finding with the id 0 is new."""
        with self._database.write() as connection:
            connection.execute(series.update().where(series.c.id.in_(numbers)).values(is_examined=True))
            for finding in found:
                row = row_of(finding, findings)
                if row.pop("id"):
                    del row["investigation"]
                    unaccepted = (findings.c.id == finding.id, findings.c.state != FindingState.ACCEPTED)
                    connection.execute(findings.update().where(*unaccepted).values(row))
                else:
                    connection.execute(findings.insert().values(row))

    def open(
        self, draft: Investigation, primary: TriagedFailure, event: Event, found: Collection[StoredFinding]
    ) -> int:
        """One transaction, so that a kill cannot leave an investigation without its findings."""
        own = findings.c.id.in_([finding.id for finding in found])
        with self._database.write() as connection:
            number = insert_investigation(connection, draft, primary, event)
            connection.execute(findings.update().where(own).values(investigation=number))
        return number

    def assign(self, found: Collection[StoredFinding], investigation: int) -> None:
        own = findings.c.id.in_([finding.id for finding in found])
        self._database.execute(findings.update().where(own).values(investigation=investigation))

    def accept(self, by: str, found: Collection[StoredFinding], entry: AuditEntry | None = None) -> None:
        """Accepts these shifts and no others. A series' baseline never moves past one that still stands."""
        stands = findings.c.state == FindingState.STANDING
        with self._database.write() as connection:
            if entry:
                connection.execute(audit.insert().values(row_of(entry, audit)))
            own = findings.update().where(findings.c.id.in_([finding.id for finding in found]), stands)
            connection.execute(own.values(state=FindingState.ACCEPTED, accepted_by=by))
            for finding in found:
                position = finding.first_changed
                earlier = (findings.c.series == finding.series, findings.c.last_good < position, stands)
                may_move = (sa.func.coalesce(series.c.accepted, -1) < position, ~sa.exists().where(*earlier))
                its_series = series.update().where(series.c.id == finding.series, *may_move)
                connection.execute(its_series.values(accepted=position))


def _carry_on(connection: sa.Connection, job: Job, reader: str) -> None:
    """Where two readers take the same value from a job, the newer one continues the older one's series.

    So history, findings and what was accepted outlive an upgrade, also one that names the hardware better.
    A reading that the newer reader takes differently starts afresh, and so never looks like a shift.
    """
    query = (
        sa.select(series, points.c.value.label("read"))
        .join_from(series, points)
        .where(points.c.job == job.id)
    )
    rows = connection.execute(query).mappings().all()
    older = {tuple(row[name] for name in _SAME_READING): row for row in rows if row["reader"] != reader}
    for new in (row for row in rows if row["reader"] == reader):
        old = older.pop(tuple(new[name] for name in _SAME_READING), None)
        has_findings = sa.exists().where(findings.c.series == new["id"])
        if not old or new["accepted"] is not None or connection.execute(sa.select(has_findings)).scalar():
            continue
        read_again = sa.select(points.c.job).where(points.c.series == new["id"])
        connection.execute(points.delete().where(points.c.series == old["id"], points.c.job.in_(read_again)))
        connection.execute(points.update().where(points.c.series == new["id"]).values(series=old["id"]))
        connection.execute(series.delete().where(series.c.id == new["id"]))
        newest = new if new["position"] >= old["position"] else old
        values = {name: newest[name] for name in series.c.keys() if name not in ("id", "accepted")}  # noqa: SIM118
        values |= {name: new[name] for name in ("hardware", "family", "reader", "words", "is_examined")}
        values["is_current"] = old["is_current"] or new["is_current"]
        connection.execute(series.update().where(series.c.id == old["id"]).values(values))


def _series_row(job: Job, position: int, reader: str, sample: Sample) -> dict[str, object]:
    key = sample.key
    words = (job.name, key.step, key.test, key.model, key.metric, key.hardware)
    return asdict(key) | {
        "family": key.family,
        "settings": sample.settings,
        "reader": reader,
        "name": job.name,
        "words": " ".join(filter(None, words)).lower(),
        "is_current": True,
        "is_running": True,
        "is_examined": False,
        "position": position,
        "commit": job.commit,
        "job": job.id,
        "line": sample.reading.line,
        "value": sample.reading.value,
        "at": job.finished_at or clock.now(),
        "failure_line": sample.failure_line,
        "is_estimate": sample.is_estimate,
        "result": sample.result,
        "headroom": sample.headroom,
        "headroom_share": sample.headroom_share,
    }
