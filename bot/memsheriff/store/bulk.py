"""Reads what belongs to many investigations at once. Each function is a fixed number of queries."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

import sqlalchemy as sa

from memsheriff.model.blame import Blame
from memsheriff.model.ci import Build, Job
from memsheriff.model.investigation import Investigation, TriagedFailure
from memsheriff.model.observations import JobObservation
from memsheriff.model.runs import Action, Run
from memsheriff.model.series import Shift, StoredFinding
from memsheriff.store.database import Database, adapter_of
from memsheriff.store.people_tables import blames
from memsheriff.store.series import SeriesStore
from memsheriff.store.series_tables import findings, points, series
from memsheriff.store.tables import builds, jobs, observations, runs, triaged_failures

T = TypeVar("T")
BuildKey = tuple[str, int]  # a project and a build's number
_MOST_VALUES = 30_000  # in one statement


def failures_of_each(database: Database, ids: Collection[int]) -> dict[int, list[TriagedFailure]]:
    query = triaged_failures.select().where(triaged_failures.c.investigation.in_(ids))
    return _grouped(database, TriagedFailure, query.order_by(triaged_failures.c.id), "investigation")


def runs_of(
    database: Database, found: Collection[Investigation], *, with_results: bool
) -> dict[str, list[Run]]:
    """By project. A probe's runs are shared by every investigation of the same commits."""
    probed: sa.ColumnElement[bool] = runs.c.step.in_({one.probing.step for one in found if one.probing})
    if len(commits := {c.sha for one in found if one.probing for c in one.commits}) < _MOST_VALUES:
        probed &= runs.c.commit.in_(commits)
    columns = (column for column in runs.c if with_results or column is not runs.c.result)
    query = sa.select(*columns).where(runs.c.investigation.in_([one.id for one in found]) | probed)
    return _grouped(database, Run, query.order_by(runs.c.id), "project")


def observations_of(database: Database, ids: Collection[int]) -> dict[int, list[JobObservation]]:
    own = (observations.c[name] for name in ("investigation", "outcome", "note", "value", "line", "fresh"))
    query = sa.select(jobs, *own).join_from(observations, jobs).where(observations.c.investigation.in_(ids))
    found = defaultdict(list)
    for row in database.read(query.order_by(observations.c.id)):
        found[row["investigation"]].append(_as(JobObservation, {**row, "job": dict(row)}))
    return found


def jobs_named(database: Database, ids: Collection[str]) -> dict[str, Job]:
    return {job.id: job for job in database.load(Job, jobs.select().where(jobs.c.id.in_(ids)))}


def jobs_in(database: Database, keys: Collection[BuildKey]) -> dict[BuildKey, list[Job]]:
    return _by_build(database, _among(jobs.c.project, jobs.c.build, keys))


def jobs_near(database: Database, asked: Collection[tuple[str, Run]]) -> dict[BuildKey, list[Job]]:
    """All that these projects' runs could own, without the hundreds of other jobs in their builds."""
    own = [(project, run.build, run) for project, run in asked if run.build and not run.probe]
    ours = [(project, build) for project, build, run in own if run.action == Action.BUILD]
    return _by_build(
        database,
        _among(jobs.c.project, jobs.c.build, [(project, build) for project, build, _ in own]),
        jobs.c.step.concat("").in_({run.step for *_, run in own})  # the step's index would be the slower one
        | _among(jobs.c.project, jobs.c.build, ours),
    )


def builds_named(database: Database, keys: Collection[BuildKey]) -> dict[BuildKey, Build]:
    rows = database.read(builds.select().where(_among(builds.c.project, builds.c.number, keys)))
    return {(row["project"], row["number"]): _as(Build, row) for row in rows}


def blames_of(database: Database, culprits: Collection[str]) -> dict[tuple[str, str], Blame]:
    found = database.load(Blame, blames.select().where(blames.c.culprit.in_(culprits)))
    return {(one.project, one.culprit): one for one in found}


def shifts_of(database: Database, ids: Collection[int]) -> dict[int | None, list[Shift]]:
    query = findings.select().where(findings.c.investigation.in_(ids))
    found = database.load(StoredFinding, query.order_by(findings.c.first_changed, findings.c.id))
    by_id, shifts = SeriesStore(database).by_id({finding.series for finding in found}), defaultdict(list)
    for finding in found:
        shifts[finding.investigation].append(Shift(finding, by_id[finding.series]))
    return shifts


def trends_of(database: Database, ids: Collection[int], length: int) -> dict[int, list[float]]:
    """Each series' newest values, oldest first."""
    older = points.alias("older")
    places = (
        sa.select(older.c.position).where(older.c.series == series.c.id).order_by(older.c.position.desc())
    )
    start = sa.func.coalesce(places.limit(1).offset(length - 1).scalar_subquery(), 0)
    query = (
        sa.select(series.c.id, points.c.value)
        .join_from(series, points, (points.c.series == series.c.id) & (points.c.position >= start))
        .where(series.c.id.in_(ids))
    )
    found = defaultdict(list)
    for row in database.read(query.order_by(series.c.id, points.c.position)):
        found[row["id"]].append(row["value"])
    return found


def _by_build(database: Database, *conditions: sa.ColumnElement[bool]) -> dict[BuildKey, list[Job]]:
    query = jobs.select().where(*conditions).order_by(jobs.c.started_at.nulls_last(), jobs.c.id)
    found = defaultdict(list)
    for row in database.read(query):
        found[row["project"], row["build"]].append(_as(Job, row))
    return found


def _among(
    project: sa.ColumnElement[str], number: sa.ColumnElement[int], keys: Collection[BuildKey]
) -> sa.ColumnElement[bool]:
    """SQLite uses no index for a list of pairs."""
    numbers = defaultdict(set)
    for name, build in keys:
        numbers[name].add(build)
    return sa.or_(sa.false(), *((project == name) & number.in_(own) for name, own in numbers.items()))


def _grouped(database: Database, kind: type[T], query: sa.Executable, by: str) -> dict[Any, list[T]]:
    found = defaultdict(list)
    for row in database.read(query):
        found[row[by]].append(_as(kind, row))
    return found


def _as(kind: type[T], row: Mapping[Any, Any]) -> T:
    return adapter_of(kind).validate_python(dict(row))
