"""Opens and migrates the database."""

import json
import re
import stat
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import quote

import sqlalchemy as sa
from alembic import command
from alembic.config import Config as AlembicConfig
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock
from pydantic import TypeAdapter
from sqlalchemy.dialects import postgresql, sqlite

import memsheriff
from memsheriff.model.errors import BadInputError, StoreError
from memsheriff.text.inert import encodable

T = TypeVar("T")

_NO_TRANSACTION: dict[str, Any] = {"isolation_level": "AUTOCOMMIT"}
_WRITERS_LOCK = 0x6D656D73  # any number that nothing else in the database takes as an advisory lock


class Database:
    def __init__(self, url: str, lease_seconds: float = 30) -> None:
        try:
            self.url = _with_driver(sa.make_url(url))
        except (sa.exc.ArgumentError, ValueError) as error:
            raise BadInputError(
                "MEMSHERIFF_DATABASE_URL: expected sqlite:///FILE or postgresql://..."
            ) from error
        self.lease_seconds = lease_seconds
        self.closed = threading.Event()
        # Opens every transaction that writes, and raises if its thread has lost a lock.
        self.fence: Callable[[sa.Connection], None] = lambda _connection: None
        # A writer that SQLite keeps waiting sleeps for up to 100 ms at a time, and others overtake it.
        self._turn: AbstractContextManager[object] = threading.RLock() if self.is_sqlite else nullcontext()
        if self.is_sqlite:
            self.engine = sa.create_engine(self.url, hide_parameters=True, pool_size=15, max_overflow=50)
            _tune_sqlite(self.engine)
        else:
            self.engine = _postgresql_engine(self.url, lease_seconds)

    def close(self) -> None:
        self.closed.set()
        self.engine.dispose()

    @property
    def clock(self) -> sa.ColumnElement[float]:
        """Seconds since 1970 by the database, so that hosts need not agree on the time."""
        if self.is_sqlite:
            return sa.literal_column("((julianday('now') - 2440587.5) * 86400)", sa.Double)
        return sa.literal_column("date_part('epoch', clock_timestamp())", sa.Double)

    @property
    def is_sqlite(self) -> bool:
        return self.url.get_backend_name() == "sqlite"

    def migrate(self) -> None:
        """Of several processes that start together, one migrates and the others wait for it."""
        name = self.url.set(query={})  # a query may hold a password too
        try:
            if self.is_sqlite:
                _make_private(str(self.url.database))
            # SQLite's switch to WAL, on the first connection, does not wait for its turn.
            with self.file_lock("migrate") if self.is_sqlite else nullcontext(), self.write() as connection:
                config = alembic_config(connection)
                known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
                if unknown := set(MigrationContext.configure(connection).get_current_heads()) - known:
                    raise BadInputError(
                        f"the database {name} is from a newer memsheriff (revision {min(unknown)}); "
                        "upgrade memsheriff, or restore a backup from before the upgrade"
                    )
                command.upgrade(config, "head")
        except (StoreError, sa.exc.DBAPIError, OSError) as error:
            raise BadInputError(f"cannot open the database {name}: {_cause(error)}") from error

    @contextmanager
    def write(self, *, alone: bool = True) -> Iterator[sa.Connection]:
        """One transaction. Never hold it over a network call, since it keeps out every other writer.

        SQLite leaves no choice in that, and PostgreSQL is made to match, so that code which reads and then
        writes is right on both. Statements that are safe beside any others pass `alone=False`.
        """
        with self._turn, self._connect() as connection, connection.execution_options(writes=True).begin():
            if alone and not self.is_sqlite:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK})")
            self.fence(connection)
            yield connection

    def execute(self, *statements: sa.Executable) -> None:
        """In one transaction."""
        with self.write() as connection:
            for statement in statements:
                connection.execute(statement)

    def at_once(self, statement: sa.Executable) -> Sequence[sa.RowMapping]:
        """One statement, with no fence. On PostgreSQL a process that is paused in it holds up nobody."""
        with self._turn, self._connect() as connection:
            connection.execution_options(**{"writes": True} if self.is_sqlite else _NO_TRANSACTION)
            with connection.begin():
                result = connection.execute(statement)
                return result.mappings().all() if result.returns_rows else []

    def read(self, query: sa.Executable) -> Sequence[sa.RowMapping]:
        with self._connect() as connection:
            return connection.execute(query).mappings().all()

    def column(self, query: sa.Executable) -> list[Any]:
        with self._connect() as connection:
            return list(connection.scalars(query))

    def file_lock(self, name: str, *, wait: bool = True) -> AbstractContextManager[object]:
        """Beside a SQLite file, so that every process that uses the file meets the same lock."""
        folder = Path(f"{self.url.database}-locks")
        folder.mkdir(mode=0o700, exist_ok=True)
        return FileLock(folder / quote(name, safe=""), timeout=-1 if wait else 0)

    @contextmanager
    def _connect(self) -> Iterator[sa.Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            if is_outage(error):
                raise failure_of(error) from error
            raise

    def load(self, kind: type[T], query: sa.Executable) -> list[T]:
        return [adapter_of(kind).validate_python(dict(row)) for row in self.read(query)]

    def putting(self, table: sa.Table, row: dict[str, Any]) -> sa.Executable:
        """Inserts the row, or replaces the one with its primary key."""
        return (
            self.upsert(table).values(row).on_conflict_do_update(index_elements=table.primary_key, set_=row)
        )

    def upsert(self, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)


def row_of(value: object, table: sa.Table, **extras: object) -> dict[str, Any]:
    """The fields of a dataclass that `table` has columns for."""
    adapter = adapter_of(type(value))
    plain = adapter.dump_python(value, mode="json", include=set(table.c.keys()))
    times = {name: getattr(value, name) for name in plain if isinstance(table.c[name].type, sa.TypeDecorator)}
    return {**plain, **times, **extras}


def alembic_config(connection: sa.Connection) -> AlembicConfig:
    installed = Path(memsheriff.__file__).parent / "_migrations"
    scripts = installed if installed.exists() else Path(memsheriff.__file__).parents[2] / "migrations"
    config = AlembicConfig(attributes={"connection": connection})
    config.set_main_option("script_location", str(scripts).replace("%", "%%"))
    return config


def adapter_of(kind: type[T]) -> TypeAdapter[T]:
    return cast("TypeAdapter[T]", _cached_adapter(cast("Any", kind)))


_cached_adapter = cache(TypeAdapter)


def is_outage(error: BaseException) -> bool:
    """As opposed to a fault in our SQL."""
    is_cut_off = isinstance(error, sa.exc.DBAPIError) and error.connection_invalidated
    return is_cut_off or isinstance(error, sa.exc.OperationalError | sa.exc.TimeoutError)


def failure_of(outage: BaseException) -> StoreError:
    return StoreError(f"the database failed: {_cause(outage)}")


def _cause(error: BaseException) -> str:
    if isinstance(error, StoreError) and error.__cause__:
        return _cause(error.__cause__)
    return str(getattr(error, "orig", error)).partition("\n")[0]


def _make_private(database: str) -> None:
    """SQLite gives its other files the database's mode. One that only a group may share stays so."""
    if not (file := Path(database).resolve()).exists():
        file.touch(mode=0o600)
    for part in (Path(f"{file}{suffix}") for suffix in ("", "-wal", "-shm")):
        with suppress(FileNotFoundError, PermissionError):  # it may be another user's
            if part.is_file() and part.stat().st_mode & stat.S_IRWXO:
                part.chmod(0o600)


def _with_driver(url: sa.URL) -> sa.URL:
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise ValueError("neither a SQLite file nor PostgreSQL")
    return url


def _searchable_json(value: object) -> str:
    """PostgreSQL would store a NUL, or a path that is not UTF-8, and then fail each query into that JSON."""
    text = encodable(json.dumps(value, ensure_ascii=False))
    return re.sub(r"(\\\\)|\\u0000", lambda found: found[1] or "\N{REPLACEMENT CHARACTER}", text)


def _postgresql_engine(url: sa.URL, lease_seconds: float) -> sa.Engine:
    from psycopg.types.string import StrDumperUnknown

    class TextDumper(StrDumperUnknown):
        """A log or a job's name can hold NUL, which PostgreSQL's text cannot."""

        def dump(self, obj: str) -> Any:
            return super().dump(obj.replace("\0", "\N{REPLACEMENT CHARACTER}"))

    # Without these, a server that has vanished would hold a thread for a quarter of an hour.
    patience = {"connect_timeout": 10, "keepalives_idle": 30, "tcp_user_timeout": 60_000}
    engine = sa.create_engine(
        url,
        hide_parameters=True,
        pool_pre_ping=True,
        json_serializer=_searchable_json,
        pool_size=10,
        max_overflow=10,
        connect_args={name: value for name, value in patience.items() if name not in url.query},
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _record: object) -> None:
        connection.adapters.register_dumper(str, TextDumper)
        # The server ends the transaction of a process that is paused, which frees its rows.
        connection.execute(f"SET idle_in_transaction_session_timeout = {round(lease_seconds * 1000)}")
        connection.commit()

    return engine


def _tune_sqlite(engine: sa.Engine) -> None:
    """A transaction that reads and then writes fails at once under load, unless it locks first."""

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _record: object) -> None:
        connection.isolation_level = None
        for pragma in ("busy_timeout=30000", "journal_mode=WAL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        # A reader asks one statement, which is a transaction by itself.
        if connection.get_execution_options().get("writes"):
            connection.exec_driver_sql("BEGIN IMMEDIATE")
