"""Spares each test the work that a service does once in its life. None of it changes a result."""

import gc
import sqlite3
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

import sqlalchemy as sa

from memsheriff.store.database import Database

_MIGRATE = Database.migrate
_GIT_CONFIG = """
[core]
fsync = none
[maintenance]
auto = false
"""


def spare_the_collector():
    """What the imports made lives to the end, so the garbage collector need not visit it."""
    gc.freeze()
    gc.set_threshold(20_000)


def share_compiled_sql():
    """SQLAlchemy compiles a statement once for each engine's dialect, and every test has new engines."""
    dialects, compiled = {}, {}

    @sa.event.listens_for(sa.Engine, "engine_connect")
    def share(connection):
        if connection.dialect.name == "sqlite":
            connection.dialect = dialects.setdefault("sqlite", connection.dialect)
            connection.execution_options(compiled_cache=compiled)


def spare_sqlite_its_flushes():
    """No test cuts the power."""

    @sa.event.listens_for(sa.Pool, "connect")
    def configure(connection, _record):
        if isinstance(connection, sqlite3.Connection):
            connection.execute("PRAGMA synchronous=OFF")


def spare_git_its_upkeep(folder, monkeypatch):
    (folder / "gitconfig").write_text(_GIT_CONFIG)
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", str(folder / "gitconfig"))


def fetch_from_the_folder(world, folder, monkeypatch):
    """A fetch over HTTP takes three times as long. Gives the function that undoes this.

    Pushes still go over HTTP, and so count as writes.
    """
    url, file = f"{world.github.url}/", folder / "gitconfig-of-the-story"
    file.write_text(
        f'{_GIT_CONFIG}[url "{world.origin.root}/"]\ninsteadOf = {url}\n[url "{url}"]\npushInsteadOf = {url}\n'
    )
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", str(file))
    return lambda: file.write_text(_GIT_CONFIG)


def load_no_certificates(folder, monkeypatch):
    """Each new HTTP client would read them all, though the stand-ins speak plain HTTP."""
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(folder))


@cache
def _migrated():
    with tempfile.TemporaryDirectory() as folder:
        with closing(Database(f"sqlite:///{folder}/new.db")) as database:
            _MIGRATE(database)
        return Path(folder, "new.db").read_bytes()


def migrate_by_copy(database):
    """A new SQLite file is a copy of one that the migrations made. Any other database is migrated."""
    if database.is_sqlite and (file := Path(database.url.database)).parent.is_dir() and not file.exists():
        file.write_bytes(_migrated())
    else:
        _MIGRATE(database)
