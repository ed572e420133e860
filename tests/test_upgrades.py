import io
import sqlite3
import subprocess
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic import command

import release
from driver import eventually
from fleet import new_postgresql_database
from memsheriff.store.database import Database, alembic_config
from memsheriff.store.investigations import Investigations


def ended(url):
    with closing(Database(url)) as database:
        store = Investigations(database)
        (investigation,) = eventually(lambda: [one for one in store.newest(9) if not one.is_open])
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


@pytest.mark.parametrize("kept", sorted(release.RELEASES.iterdir()), ids=lambda kept: kept.stem)
def test_an_investigation_that_an_earlier_release_began_is_finished(story, launch, tmp_path, kept):
    culprit = release.tell(story)
    release.restore(kept, story, tmp_path / "kept.db")

    launch("worker", database_url=(url := f"sqlite:///{tmp_path}/kept.db")).ready()

    investigation = ended(url)
    assert (investigation.id, [found.sha for found in investigation.decision.culprits]) == (1, [culprit])
    assert len(story.github.opened) == 1
    assert not any(status == 400 for _, status in story.buildkite.traffic.seen)  # no gate was asked for twice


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
