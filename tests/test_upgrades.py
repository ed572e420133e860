import io
import json
import sqlite3
import subprocess
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic import command

import release
from driver import eventually
from fleet import new_postgresql_database
from memsheriff.model.reasons import Rule, Why
from memsheriff.store import listings
from memsheriff.store.database import Database, alembic_config
from memsheriff.store.investigations import Investigations
from memsheriff.store.lifecycle import timeline_of


def ended(url):
    with closing(Database(url)) as database:
        store = Investigations(database)
        (investigation,) = eventually(
            lambda: [one for one in store.newest(9) if one.is_notified and not one.is_open]
        )
        return investigation


def test_processes_that_start_together_give_the_schema_that_the_code_uses(database_url, launch):
    for process in [launch("worker") for _ in range(3)]:
        process.ready()

    with closing(Database(database_url)) as database, database.write() as connection:
        config = alembic_config(connection)
        config.stdout = io.StringIO()
        command.check(config)
    assert "No new upgrade operations" in config.stdout.getvalue()


def test_a_newer_database_is_refused_and_left_alone(database_url, story):
    with closing(Database(database_url)) as database:
        database.migrate()
        database.at_once(sa.text("update alembic_version set version_num = '9999'"))

        refusal = story.cli.refusal("investigate", f"{story.pipeline.url}/sandbox/ci/builds/101")

        assert "is from a newer memsheriff (revision 9999)" in refusal
        assert database.read(sa.text("select * from alembic_version")) == [{"version_num": "9999"}]


def on_postgresql(path, url):
    """Copies a SQLite database's own tables, at the revision that it has."""
    with closing(Database(f"sqlite:///{path}")) as source, closing(Database(url)) as target:
        ((revision,),) = (row.values() for row in source.read(sa.text("select * from alembic_version")))
        with target.write() as connection:
            command.upgrade(alembic_config(connection), revision)
            (ours := sa.MetaData()).reflect(connection, only=lambda name, _: name != "alembic_version")
            for table in ours.sorted_tables:
                rows = source.read(sa.Table(table.name, sa.MetaData(), autoload_with=source.engine).select())
                for row in rows:
                    connection.execute(table.insert().values({k: v for k, v in row.items() if v is not None}))
                if rows and table.autoincrement_column is not None:
                    sequence = sa.func.pg_get_serial_sequence(table.name, "id")
                    connection.execute(sa.select(sa.func.setval(sequence, sa.func.max(table.c.id))))


@pytest.mark.parametrize("kept", sorted(release.RELEASES.iterdir()), ids=lambda kept: kept.stem)
def test_an_investigation_that_an_earlier_release_began_is_finished(
    database_url, story, launch, tmp_path, kept
):
    culprit = release.tell(story)
    release.restore(kept, story, tmp_path / "test.db")
    if not database_url.startswith("sqlite"):
        on_postgresql(tmp_path / "test.db", database_url)

    launch("worker").ready()

    investigation = ended(database_url)
    assert (investigation.id, investigation.confirmed) == (1, [culprit])
    assert (investigation.state.phase, len(story.github.opened)) == ("in_review", 1)
    assert not any(status == 400 for _, status in story.buildkite.traffic.seen)  # no gate was asked for twice


def refusal(rule, detail):
    return {"refusal": json.dumps({"rule": rule, "detail": detail})}


BUDGET = "The budget of 20 reruns is spent. `/memsheriff retry` or a higher `max_runs` resumes it."
MINUTES = "The next run takes about 90 GPU minutes, and 1,400 of the day's 1,440 are spent. It goes on when there is room."
CONFLICT = "The revert conflicts, and memsheriff resolves no conflicts."
PROVED = {"verdict": "confirmed", "reason": "", "culprits": [{"sha": "a", "confidence": 1, "delta": None}]}
CONFIRMED = {"decision": json.dumps(PROVED)}
LEAK = "The card was still in use after an earlier test, `tests/a.py::b[{0}, c.]`."


@pytest.mark.parametrize(
    ("stored", "phase", "resolution", "words"),
    [
        (refusal("budget", BUDGET), "searching", None, BUDGET),
        (refusal("gpu_minutes", MINUTES), "searching", None, MINUTES),
        (CONFIRMED | {"awaiting": "Running the failing jobs on `Cap it`."}, "validating", None, "`Cap it`"),
        (CONFIRMED | {"triage": "drift"}, "monitoring", None, "None"),
        (CONFIRMED | refusal("conflict", CONFLICT) | {"is_open": 0}, "handed_over", None, CONFLICT),
        (refusal("expired", "It was open for 30 days.") | {"is_open": 0}, "closed", "expired", "30 days"),
        (
            {"is_open": 0, "triage": "flake", "reason": "Words of {no} code."},
            "closed",
            "flake",
            "of {no} code",
        ),
        ({"is_open": 0, "triage": "leftover_memory", "reason": LEAK}, "closed", "not_searched", "None"),
    ],
)
def test_what_the_first_release_stored_gets_a_phase_and_keeps_its_words(stored, phase, resolution, words):
    with closing(sqlite3.connect("old.db")) as old, old:
        old.executescript((release.RELEASES / "0.1.0.sql").read_text())
        old.execute(f"update investigations set {', '.join(f'{name} = :{name}' for name in stored)}", stored)
        ((reason,),) = old.execute("select reason from investigations")

    with closing(Database("sqlite:///old.db")) as database:
        database.migrate()
        found = Investigations(database).get(1)

    assert (found.state.phase, found.state.resolution, str(found.reason)) == (phase, resolution, reason)
    assert words in str(found.state.reason)
    assert (found.refusal and vars(found.refusal)) == json.loads(stored.get("refusal", "null"))


def test_an_old_blame_that_timed_out_is_closed_and_its_timeline_keeps_what_was_tried():
    stale = json.dumps({"rule": "taken_over", "detail": "A person has pushed to the branch."})
    with closing(sqlite3.connect("old.db")) as old, old:
        old.executescript((release.RELEASES / "0.1.0.sql").read_text())
        old.execute("update investigations set is_open = 0, decision = :decision", CONFIRMED)
        old.execute(
            "insert into follow_ups (project, culprit, investigations, heads, blamed_at, is_done, has_closed, stale)"
            " values ('sandbox/ci', 'a', '[1]', '[]', '2026-12-25 11:00:00.000000', 1, 0, ?)",
            [stale],
        )
        old.execute("update runs set branch = 'memsheriff/fix', state = 'finished', build = 104")

    with closing(Database("sqlite:///old.db")) as database:
        database.migrate()
        codes = [entry.reason.code for entry in timeline_of(database, 1)]

    assert {Why.VALIDATION_RED, Rule.TAKEN_OVER} <= set(codes)
    assert codes[-1] is Rule.EXPIRED


def test_a_fix_that_was_named_in_the_first_release_is_awaited_and_its_culprit_is_found():
    named = json.dumps({"ground": "fixed", "by": "someone", "pull_request": 7})
    with closing(sqlite3.connect("old.db")) as old, old:
        old.executescript((release.RELEASES / "0.1.0.sql").read_text())
        ((commits,),) = old.execute('select "range" from investigations')
        culprit = json.loads(commits)[0]
        decision = PROVED | {"culprits": [PROVED["culprits"][0] | {"sha": culprit["sha"]}]}
        old.execute("update investigations set is_open = 0, decision = ?", [json.dumps(decision)])
        old.execute("insert into directions values (1, '[]', 0, null, ?)", [named])

    with closing(Database("sqlite:///old.db")) as database:
        database.migrate()
        found = Investigations(database).get(1)
        assert listings.numbers(database, listings.Wanted(search=culprit["subject"])) == [1]

    assert (found.state.phase, found.named_fix, found.begun_at) == ("awaiting_fix", 7, found.opened_at)
    assert str(found.state.reason) == "`someone` named #7 as the fix."


def copy_of(url):
    """As docs/operations.md says."""
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as live:
            live.execute("VACUUM INTO 'backup.db'")
        return "sqlite:///backup.db"
    subprocess.run(["pg_dump", "--format=custom", "--file=backup.dump", url], check=True)
    empty = new_postgresql_database()
    subprocess.run(["pg_restore", "--no-owner", f"--dbname={empty}", "backup.dump"], check=True)
    return empty


def test_a_backup_taken_in_flight_catches_up_and_does_nothing_twice(database_url, story, launch):
    culprit = release.tell(story)
    story.pipeline.agent_is_free.clear()
    original = launch("worker")
    eventually(lambda: story.requests_to_run)
    restored = copy_of(database_url)
    story.pipeline.agent_is_free.set()
    draft = ended(database_url).proposal.pull_request
    original.kill()
    jobs_run = set(story.pipeline.logs)

    launch("worker", database_url=restored).ready()  # with no mirror either

    investigation = ended(restored)
    assert (investigation.proposal.culprit, investigation.proposal.pull_request) == (culprit, draft)
    assert len(story.github.opened) == len(story.github.comments) == 1
    assert set(story.pipeline.logs) == jobs_run
