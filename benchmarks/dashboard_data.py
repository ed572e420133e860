"""Fills a SQLite database with made-up history, for `dashboard.py`."""

import hashlib
import sqlite3
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from memsheriff.model.audit import AuditEntry
from memsheriff.model.blame import Blame
from memsheriff.model.commits import Commit
from memsheriff.model.investigation import Investigation, Triage, TriagedFailure
from memsheriff.model.lifecycle import Phase, Resolution, Resolved, State, TimelineEntry
from memsheriff.model.proposals import Proposal, PullState
from memsheriff.model.reasons import Rule, Why
from memsheriff.model.runs import Action, Run, RunState
from memsheriff.model.series import StoredFinding
from memsheriff.store import people_tables, series_tables, tables
from memsheriff.store.database import row_of
from memsheriff.store.lifecycle import state_columns
from memsheriff.store.search import words_of
from memsheriff_bisect import Culprit, Decision, Verdict
from memsheriff_bisect.drift import Shape
from memsheriff_probes.facts import Cause, Failure
from memsheriff_probes.series import Series

PROJECT, BUILDS, STEPS, TESTS, INVESTIGATIONS = "bench/ci", 500, 100, 20, 2000
WIDEST = INVESTIGATIONS - 2  # its range holds 1,000 commits, and the others' 40
METRICS = {
    "weights": 14,
    "non_torch": 1,
    "peak_activation": 2,
    "cudagraph_memory_estimate": 1,
    "kv_cache_available": 6,
}
SERIES = STEPS * TESTS * len(METRICS)
_NIGHTLY = 50  # the newest investigations are of the newest build, so 40 are red
GIB = 2**30
NOW = datetime.now(UTC)
_TEST = "tests/test_engine.py::test_0"

# One build an hour, so that all of it is recent and no query can skip any of it by its date.
_BULK = f"""
pragma synchronous = off; pragma cache_size = -2000000; pragma journal_mode = off;
create temp table n as
  with recursive c(i) as (select 0 union all select i + 1 from c where i < {BUILDS}) select i from c;
create temp table metrics(place, metric, size);
insert into metrics values {", ".join(str((place, *item)) for place, item in enumerate(METRICS.items()))};
create temp table slots as
  select i * {len(METRICS)} + place as slot, metric, size * {GIB} as size,
    'tests/test_engine.py::test_' || i as test, 'org/model-' || i as model
  from n, metrics where i < {TESTS};
insert into builds(project, number, "commit", branch, state, created_at, finished_at)
  select '{PROJECT}', i, printf('%040x', i), 'main', 'passed', datetime('now', (i - {BUILDS}) || ' hours'),
    datetime('now', (i - {BUILDS}) || ' hours') from n where i > 0;
insert into jobs(id, project, build, "commit", kind, step, name, state, url, soft_failed, retried,
    unblockable, setup, environment, triage, started_at, finished_at)
  select printf('%04d-%03d', number, i), project, number, "commit", 'script', 'step-' || i, 'Job ' || i,
    'passed', 'https://ci.example/' || number, 0, 0, 0, '', '', 'done', created_at, finished_at
  from builds cross join n where i < {STEPS};
insert into logs(job, reader, hardware, truncated, sessions) select id, '1', 'NVIDIA L4', 0, '[]' from jobs;
insert into engine_starts(job, test, model, engine, line, settings, requested)
  select id, test, model, 0, slot * 10 + 1, '{{}}', '{{}}'
  from jobs cross join slots where metric = 'weights';
insert into test_results(job, test, result, line) select job, test, 'passed', line from engine_starts;
insert into readings(job, metric, source, value, is_size, line, test, model, engine)
  select id, metric, 'log', size + (build * 7919 + slot) % 5 * 10737418, 1, slot * 10 + 2, test, model, 0
  from jobs cross join slots;
insert into series(id, project, metric, source, step, setup, hardware, test, model, engine, rank, is_size,
    family, settings, reader, name, words, is_current, is_examined, position, line, "commit", job, value,
    at, is_estimate)
  select i * {SERIES // STEPS} + slot + 1, '{PROJECT}', metric, 'log', 'step-' || i, '', 'NVIDIA L4', test,
    model, 0, 0, 1, i || '-' || slot, '', '1', 'Job ' || i, printf('job %d %s %s %s', i, test, model, metric),
    1, 1, {BUILDS}, 2, printf('%040x', {BUILDS}), printf('%04d-%03d', {BUILDS}, i), size, datetime('now'), 0
  from n, slots where i < {STEPS};
update series set failure_line = value * (id % 97) / 100 where metric = 'kv_cache_available';
update series set headroom = value - failure_line, headroom_share = 1 - failure_line / value;
insert into points(series, job, position, line, "commit", value, is_rerun)
  select substr(job, 6) * {SERIES // STEPS} + line / 10 + 1, job, 0 + substr(job, 1, 4), line,
    printf('%040x', substr(job, 1, 4)), value, 0 from readings;
"""


def seed(database):
    database.engine.dispose()
    with sqlite3.connect(database.url.database) as raw:
        raw.executescript(_BULK)
    raw.close()
    with database.write() as connection:
        for number in range(1, INVESTIGATIONS + 1):
            for table, rows in _investigation(connection, number):
                connection.execute(table.insert(), rows)


def _job(build, step):
    return f"{build:04d}-{step:03d}"


def _investigation(connection, number):
    """One in ten is drift and one in ten a flake. The others are confirmed regressions."""
    step, build = number % STEPS, 45 + (number * (BUILDS - 45)) // INVESTIGATIONS
    is_nightly = number > INVESTIGATIONS - _NIGHTLY
    build = BUILDS if is_nightly else build
    at, job = NOW - timedelta(hours=BUILDS - build), _job(build, step)
    triage = {5: Triage.DRIFT, 7: Triage.FLAKE}.get(number % 10, Triage.REGRESSION)
    good, *commits = (
        Commit(f"{i:040x}", f"[Core] Change a thing (#{i})") for i in range(build - 40, build + 1)
    )
    culprit = commits[24]
    if number == WIDEST:
        commits[1:1] = [Commit(hashlib.sha1(b"%d" % i).hexdigest(), f"Unbuilt (#{i})") for i in range(960)]
    chances = tuple(float(commit == culprit) for commit in commits)
    decision = Decision(
        Verdict.CONFIRMED, "Proved.", (culprit.sha,), (Culprit(culprit.sha, 0.99, -GIB),), (), chances
    )
    found = Investigation(
        number, PROJECT, triage, Why.PASSED_BEFORE(build=build - 40), at, decision, "https://git.example/a/b"
    )
    found = replace(
        found,
        good=good,
        range=tuple(commits),
        series=Series("kv_cache_available", _TEST, "org/model-0", 0, 0, True),
        last_good=_job(build - 16, step),
        first_bad=job,
    )
    primary = step * SERIES // STEPS + len(METRICS)
    cause, error = Cause.KV_CACHE_SHORT, "ValueError"
    if is_nightly and number % 3:
        cause, error = Cause.TEST_FAILURE, f"Kind{number % 8}Error"
    signature = f"series:{primary}" if triage is Triage.DRIFT else f"{cause}:{error}"
    triaged = TriagedFailure(
        job,
        _TEST,
        cause,
        signature,
        triage,
        found.reason,
        (f"step-{step}",),
        _job(build - 40, step),
    )
    proposal = Proposal(
        "revert", culprit.sha, good.sha, "b", True, ("a.py",), (), (), (), number, patch="+line\n" * 200
    )
    state = State(Phase.CLOSED, resolution=Resolution.MERGED)
    if number > INVESTIGATIONS - 100:
        state = State(Phase.SEARCHING, Rule.BUDGET(runs=20)) if number % 3 else State(Phase.IN_REVIEW)
    found = replace(found, state=state, proposal=proposal if triage is Triage.REGRESSION else None)
    yield (
        tables.investigations,
        [row_of(found, tables.investigations, words=words_of(found)) | state_columns(state)],
    )
    yield tables.triaged_failures, [row_of(triaged, tables.triaged_failures, investigation=number)]
    ran = TimelineEntry(at, Why.RERUN_BAD(commit=culprit.sha[:10]))
    yield tables.timeline, [row_of(ran, tables.timeline, investigation=number)] * 12
    yield from _search(number, build, step, at)
    entry = AuditEntry(PROJECT, at, "maintainer", "dashboard", "retry", "It goes on.", investigation=number)
    yield people_tables.audit, [row_of(entry, people_tables.audit)]
    if triage is Triage.DRIFT:
        moved = StoredFinding(
            0, PROJECT, 0, Shape.SHIFT, True, build - 40, build, good, commits[-1], 6 * GIB, 5 * GIB, 0, 1, at
        )
        rows = (
            row_of(replace(moved, series=primary + i, investigation=number), series_tables.findings)
            for i in range(20)
        )
        yield series_tables.findings, [row | {"id": None} for row in rows]
        return
    connection.execute(
        tables.jobs.update().where(tables.jobs.c.id == job).values(state="failed", exit_status=1)
    )
    failure = Failure(_TEST, triaged.cause, signature, 50, "ValueError: the KV cache is too small", engine=0)
    yield tables.failures, [row_of(failure, tables.failures, job=job)]
    if triage is Triage.REGRESSION and number % 4 == 0:
        merged = state.resolution and Resolved(Why.DRAFT_MERGED(pull=number), resolution=state.resolution)
        pull_state = PullState.MERGED if merged else PullState.OPEN
        blame = Blame(
            PROJECT, culprit.sha, (number,), at, proposal=proposal, pull_state=pull_state, resolved=merged
        )
        insert = people_tables.blames.insert().prefix_with("OR IGNORE")
        connection.execute(insert, row_of(blame, people_tables.blames))


def _search(number, build, step, at):
    ends, reruns = (40, 0), (20, 10, 15, 18, 17, 16, 15, 16)
    observations = [
        {
            "investigation": number,
            "job": _job(build - back, step),
            "outcome": "good" if back > 15 else "bad",
            "fresh": back not in ends,
            "value": (6 if back > 15 else 1) * GIB,
        }
        for back in (*ends, *reruns)
    ]
    yield tables.observations, observations
    run = Run(number, "", f"step-{step}", Action.UNBLOCK, "", at, 12, state=RunState.FINISHED)
    runs = (
        replace(run, commit=f"{build - back:040x}", target=f"{number}-{place}", build=build - back)
        for place, back in enumerate(reruns)
    )
    yield tables.runs, [row_of(one, tables.runs, project=PROJECT) for one in runs]
