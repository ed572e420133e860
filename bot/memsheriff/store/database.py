"""Opens and migrates the database."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import sqlalchemy as sa
from alembic import command
from alembic.config import Config as AlembicConfig
from alembic.util import CommandError
from pydantic import TypeAdapter
from sqlalchemy.dialects import postgresql, sqlite

import memsheriff
from memsheriff.errors import BadInputError

T = TypeVar("T")


class Database:
    def __init__(self, url: str) -> None:
        try:
            self.url = _with_driver(sa.make_url(url))
        except (sa.exc.ArgumentError, ValueError) as error:
            raise BadInputError(
                "MEMSHERIFF_DATABASE_URL: expected sqlite:///FILE or postgresql://..."
            ) from error
        self.engine = sa.create_engine(self.url, hide_parameters=True, pool_pre_ping=True, max_overflow=60)
        if self.is_sqlite:
            _tune_sqlite(self.engine)

    @property
    def is_sqlite(self) -> bool:
        return self.url.get_backend_name() == "sqlite"

    def migrate(self) -> None:
        try:
            with self.write() as connection:
                command.upgrade(alembic_config(connection), "head")
        except sa.exc.DBAPIError as error:
            raise BadInputError(
                f"cannot open the database {self.url}: {str(error.orig).splitlines()[0]}"
            ) from error
        except CommandError as error:
            raise BadInputError(f"the database {self.url} is from a newer memsheriff: {error}") from error

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """One transaction. Never hold it over a network call: on SQLite it locks out every other writer."""
        with self.engine.connect().execution_options(writes=True) as connection, connection.begin():
            yield connection

    def read(self, query: sa.Executable) -> Sequence[sa.RowMapping]:
        with self.engine.connect() as connection:
            return connection.execute(query).mappings().all()

    def load(self, kind: type[T], query: sa.Executable) -> list[T]:
        return [adapter_of(kind).validate_python(dict(row)) for row in self.read(query)]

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


def _with_driver(url: sa.URL) -> sa.URL:
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise ValueError("neither a SQLite file nor PostgreSQL")
    return url


def _tune_sqlite(engine: sa.Engine) -> None:
    """A transaction that reads and then writes fails at once under load, unless it locks first."""

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _record: object) -> None:
        connection.isolation_level = None
        for pragma in ("busy_timeout=30000", "journal_mode=WAL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        connection.exec_driver_sql(
            "BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN"
        )
