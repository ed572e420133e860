import os
import tempfile
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

import economy
import preloaded
import scripted
from driver import ACCESS_TOKEN, Cli, Story
from fleet import Launcher, new_postgresql_database
from maintainer import Bot
from memsheriff.edges import clock
from memsheriff.sandbox.origin import Origin
from memsheriff.sandbox.world import new_world
from memsheriff.store.database import Database
from pages import dashboard

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

SHARED = Path(__file__).parents[2] / "shared" / "data"


def pytest_collection_finish():
    economy.spare_the_collector()
    economy.share_compiled_sql()
    economy.spare_sqlite_its_flushes()


def skip_outside_ci(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI must run this test, but {reason}")
    pytest.skip(reason)


@pytest.fixture
def shared():
    """Public logs, which are read in place and never copied into the project."""
    if not SHARED.is_dir():
        skip_outside_ci("../shared/data is not beside the checkout")
    return SHARED


@pytest.fixture(autouse=True, scope="session")
def light_git(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        economy.spare_git_its_upkeep(tmp_path_factory.mktemp("git"), monkeypatch)
        yield


@pytest.fixture(autouse=True)
def clean_surroundings(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("MEMSHERIFF_")]:
        monkeypatch.delenv(name)
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    # Should a test forget its stand-ins, it still reaches nothing outside this machine.
    for name in ("BUILDKITE_API_URL", "GITHUB_API_URL", "GIT_URL"):
        monkeypatch.setenv(f"MEMSHERIFF_{name}", "http://127.0.0.1:1")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    return Cli(capsys)


@pytest.fixture
def origin(tmp_path):
    return Origin(tmp_path / "plain", "plain/project")


@pytest.fixture
def story(tmp_path, cli, launcher, monkeypatch):
    monkeypatch.setattr(Database, "migrate", economy.migrate_by_copy)
    economy.load_no_certificates(tmp_path, monkeypatch)
    with new_world(tmp_path / "world") as world:
        world.pipeline.execute = scripted.execute
        for name, value in world.settings.items():
            monkeypatch.setenv(f"MEMSHERIFF_{name.upper()}", value)
        for limit in world.buildkite.limits.values():
            limit.requests = 10_000
        story = Story(world, cli, launcher, economy.fetch_from_the_folder(world, tmp_path, monkeypatch))
        with clock.using(story.clock):
            yield story
        story.stop_services()


@pytest.fixture
def postgresql(monkeypatch):
    if not os.environ.get("TEST_POSTGRES_URL"):
        skip_outside_ci("there is no PostgreSQL server; run the tests under .ci/with-postgres")
    monkeypatch.setenv("MEMSHERIFF_DATABASE_URL", url := new_postgresql_database())
    return url


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path, monkeypatch):
    """Runs a test on each database. It must come before `bot` among the test's arguments."""
    if request.param == "postgresql":
        return request.getfixturevalue("postgresql")
    monkeypatch.setenv("MEMSHERIFF_DATABASE_URL", url := f"sqlite:///{tmp_path}/test.db")
    return url


@pytest.fixture(scope="session")
def launcher():
    with closing(Launcher()) as launcher:
        yield launcher


@pytest.fixture(scope="session")
def warm_python(tmp_path_factory):
    """For a probe's `--python`."""
    if not find_spec("torch"):
        skip_outside_ci("torch is not installed; `make test` installs it")
    with preloaded.started(tmp_path_factory.mktemp("warm")) as python:
        yield python


@pytest.fixture
def launch(launcher, story):
    """Starts `memsheriff serve` or `worker`, with a data folder of its own."""
    story.fetch_over_http()
    yield launcher.start
    launcher.kill_all()


@pytest.fixture
def bot(story):
    with closing(Bot(story)) as bot:
        yield bot


@pytest.fixture
def site(bot, monkeypatch):
    """The bot's pages and API."""
    monkeypatch.setenv("MEMSHERIFF_ACCESS_TOKEN", ACCESS_TOKEN)
    with dashboard() as served:
        yield served
