"""Opens SQLite or PostgreSQL, and brings its schema up to date."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, Row, Table, create_engine, event, func, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError

from trapwatch_core.errors import TrapwatchError
from trapwatch_hub import schema

AnyRow = Row[Any]
_MIGRATION_LOCK = 0x7472_6170  # any number, as long as every hub takes the same
# FULL: a message is acknowledged after its commit, which must therefore survive a power cut.
_PRAGMAS = ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", "cache_size = -65536")


def utc_now() -> datetime:
    return datetime.now(timezone.utc)


def default_location() -> str:
    home = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
    return str(home / "trapwatch" / "hub.db")


class Database:
    def __init__(self, location: str) -> None:
        """`location` is a file's path, or a sqlite:// or postgresql:// URL."""
        url = _url_of(location)
        self.name = url.database if url.drivername == "sqlite" else f"PostgreSQL's {url.database}"
        self.engine = _open_sqlite(url) if url.drivername == "sqlite" else _open_postgresql(url)
        try:
            with self.writing() as db:
                if db.dialect.name == "postgresql":  # hubs that start together migrate one at a time
                    db.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
                command.upgrade(migration_config(db), "head")
                self.id: str = db.execute(select(schema.identity.c.id)).scalar_one()
        except DBAPIError as error:
            raise TrapwatchError(f"cannot open {self.name}: {describe(error)}") from None
        except CommandError as error:
            raise TrapwatchError(f"{self.name} is from a newer trapwatch, or another program") from error

    def reading(self) -> AbstractContextManager[Connection]:
        return self.engine.connect()

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction."""
        with self.engine.connect().execution_options(writing=True) as db, db.begin():
            yield db

    def close(self) -> None:
        self.engine.dispose()


def migration_config(db: Connection) -> Config:
    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", "trapwatch_hub:migrations")
    return config


def describe(error: Exception) -> str:
    """Without the statement and its values, which SQLAlchemy adds."""
    cause = error.orig if isinstance(error, DBAPIError) and error.orig else error
    fields = cause.args[0] if cause.args else None
    return str(fields["M"] if isinstance(fields, dict) else cause)  # pg8000 gives the server's fields


def insert_into(db: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An insert that can say what to do on a conflict."""
    return postgresql.insert(table) if db.dialect.name == "postgresql" else sqlite.insert(table)


def upsert(db: Connection, table: Table, rows: Sequence[Mapping[str, Any]], add: Sequence[str] = ()) -> None:
    """Insert rows, or update those with the same key. The columns in `add` are added to instead."""
    if rows:
        insert = insert_into(db, table)
        changes: dict[str, Any] = {
            name: insert.excluded[name] for name in rows[0] if not table.c[name].primary_key
        }
        changes |= {name: table.c[name] + insert.excluded[name] for name in add}
        db.execute(insert.on_conflict_do_update(index_elements=table.primary_key, set_=changes), rows)


def _url_of(location: str) -> URL:
    problem = TrapwatchError("the database is a file, sqlite:///FILE or postgresql://USER@HOST/NAME")
    try:
        url = make_url(location) if "://" in location else URL.create("sqlite", database=location)
    except (ArgumentError, ValueError):
        raise problem from None  # not quoted back, since it may hold a password
    backend = url.get_backend_name()
    if backend in ("postgres", "postgresql") and url.username and url.database:
        return url.set(drivername="postgresql+pg8000")
    if backend == "sqlite" and url.database and url.database != ":memory:":
        return URL.create("sqlite", database=str(Path(url.database).expanduser()))
    raise problem


def _open_postgresql(url: URL) -> Engine:
    if unknown := sorted(url.query.keys() - {"unix_sock"}):
        raise TrapwatchError(f"the database's URL takes no option '{unknown[0]}'")
    engine = create_engine(url, pool_pre_ping=True, max_overflow=-1, connect_args={"timeout": 120})
    engine.dialect.use_insertmanyvalues_wo_returning = True  # else pg8000 makes a round trip for each row
    return engine


def _open_sqlite(url: URL) -> Engine:
    Path(str(url.database)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    engine = create_engine(url, max_overflow=-1, connect_args={"timeout": 30, "isolation_level": None})

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _record: object) -> None:
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def begin(db: Connection) -> None:
        # A writer that begins as a reader fails, instead of waiting, when another writes first.
        db.exec_driver_sql("BEGIN IMMEDIATE" if db.get_execution_options().get("writing") else "BEGIN")

    return engine
