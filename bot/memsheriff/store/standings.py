"""Gathers the facts on which an investigation's standing rests, in a fixed number of queries."""

from collections.abc import Collection
from datetime import timedelta

import sqlalchemy as sa

from memsheriff.edges import clock
from memsheriff.model.blame import Blame
from memsheriff.model.lifecycle import Phase
from memsheriff.model.proposals import PullState
from memsheriff.model.standing import Standing
from memsheriff.store.database import Database
from memsheriff.store.people_tables import blames, overrides
from memsheriff.store.series_tables import findings
from memsheriff.store.tables import investigations, jobs, runs, triaged_failures

RECENT = timedelta(days=30)  # a step that has not run for so long is no longer called red
_SHIFTED = sa.select(findings.c.investigation).where(
    findings.c.state == "standing", findings.c.investigation.is_not(None)
)
_earlier = triaged_failures.alias("earlier")
IS_PRIMARY = (
    triaged_failures.c.id
    == sa.select(sa.func.min(_earlier.c.id))
    .where(_earlier.c.investigation == investigations.c.id)
    .correlate(investigations)
    .scalar_subquery()
)


def current(database: Database, projects: Collection[str] | None) -> list[Standing]:
    """All but those that are closed and leave nothing behind, newest first."""
    own, failing, drafts = investigations.c, _failing(database, None), _drafts(database)
    is_current = (own.phase != Phase.CLOSED) | own.id.in_(failing | drafts) | own.id.in_(_SHIFTED)
    is_wanted = sa.true() if projects is None else own.project.in_(projects)
    return _load(database, is_current & is_wanted, failing, drafts)


def numbered(database: Database, ids: Collection[int]) -> dict[int, Standing]:
    found = _load(database, investigations.c.id.in_(ids), _failing(database, ids), _drafts(database))
    return {standing.id: standing for standing in found}


def _load(
    database: Database, condition: sa.ColumnElement[bool], failing: set[int], drafts: set[int]
) -> list[Standing]:
    own, day = investigations.c, clock.now() - timedelta(days=1)
    ran_lately = sa.exists().where(runs.c.investigation == own.id, runs.c.requested_at >= day)
    facts = {
        "has_error": own.error.is_not(None),
        "is_failing": own.id.in_(failing),
        "has_shift": own.id.in_(_SHIFTED),
        "has_named_fix": overrides.c.dismissal["pull_request"].as_integer().is_not(None),
        "has_run_dry": (sa.func.coalesce(own.begun_at, own.opened_at) < day) & ~ran_lately,
        "has_draft": own.id.in_(drafts),
    }
    query = sa.select(
        *(own[name] for name in ("id", "project", "triage", "phase", "resolution", "blocker")),
        triaged_failures.c.cause,
        triaged_failures.c.signature,
        *(fact.label(name) for name, fact in facts.items()),
    ).select_from(investigations.outerjoin(overrides).join(triaged_failures, IS_PRIMARY))
    return database.load(Standing, query.where(condition).order_by(own.id.desc()))


def _drafts(database: Database) -> set[int]:
    """For each draft that is to be reviewed, or that has outlasted its blame, the first investigation.

    Once a maintainer has named another fix for its culprit, a draft needs no review.
    """
    own = investigations.c
    in_review = (
        sa.select(sa.func.min(own.id))
        .where(own.phase.in_((Phase.IN_REVIEW, Phase.AWAITING_FIX)))
        .group_by(own.project, own.proposal["culprit"].as_string())
        .having(sa.func.count().filter(own.phase == Phase.AWAITING_FIX) == 0)
    )
    ended = blames.select().where(blames.c.pull_state == PullState.OPEN, blames.c.resolved.is_not(None))
    return {
        *database.column(in_review),
        *(blame.investigations[0] for blame in database.load(Blame, ended) if blame.is_left_open),
    }


def _failing(database: Database, ids: Collection[int] | None) -> set[int]:
    """Those with a job that has not passed since it failed, in a retry or in a later build of CI's own."""
    place = ("project", "step", "shard", "setup")
    failed = (
        sa.select(triaged_failures.c.investigation, jobs.c.build, *(jobs.c[name] for name in place))
        .join_from(triaged_failures, jobs)
        .where(jobs.c.finished_at >= clock.now() - RECENT)
        .where(sa.true() if ids is None else triaged_failures.c.investigation.in_(ids))
        .cte("failed")
    )
    # Each step's newest pass is looked up once, however many investigations it has.
    steps = sa.select(*(failed.c[name] for name in place)).distinct().subquery("steps")
    ours = sa.exists().where(
        runs.c.project == jobs.c.project, runs.c.build == jobs.c.build, runs.c.action == "build"
    )
    newest = sa.select(jobs.c.build).where(
        jobs.c.project == steps.c.project,
        jobs.c.step == steps.c.step,
        jobs.c.shard.is_not_distinct_from(steps.c.shard),
        jobs.c.setup == steps.c.setup,
        jobs.c.state == "passed",
        ~jobs.c.soft_failed,
        ~ours,
    )
    passes = (
        sa.select(
            steps,
            newest.order_by(jobs.c.build.desc()).limit(1).correlate(steps).scalar_subquery().label("build"),
        )
        .cte("passes")
        .prefix_with("MATERIALIZED")
    )
    still = (
        sa.select(failed.c.investigation)
        .join(passes, sa.and_(*(failed.c[name].is_not_distinct_from(passes.c[name]) for name in place)))
        .where(sa.func.coalesce(passes.c.build, 0) < failed.c.build)
    )
    return set(database.column(still))
