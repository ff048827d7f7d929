"""Opens SQLite or PostgreSQL, and brings its schema up to date."""

import json
import os
import ssl
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import date, datetime, timezone
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from pydantic import TypeAdapter
from sqlalchemy import (
    JSON,
    URL,
    Column,
    ColumnElement,
    Connection,
    Engine,
    Row,
    Select,
    Table,
    any_,
    cast,
    column,
    create_engine,
    event,
    func,
    literal,
    make_url,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError
from typing_extensions import Unpack

from trapwatch_core.errors import TrapwatchError
from trapwatch_hub import schema

AnyRow = Row[Unpack[tuple[Any, ...]]]
Rows = Sequence[Mapping[str, Any]]  # each with the same keys
_MIGRATION_LOCK = 0x7472_6170  # any number, as long as every hub takes the same
_DATE_TYPE, _TIME_TYPE = 1082, 1184  # PostgreSQL's numbers for date and timestamptz
_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",  # a message is acknowledged after its commit, which must survive a power cut
    "foreign_keys = ON",
    "cache_size = -65536",  # KiB
    "wal_autocheckpoint = 20000",  # pages; one batch from a thousand traps changes several thousand
)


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


def among(db: Connection, key: ColumnElement[str], texts: Iterable[str]) -> ColumnElement[bool]:
    """IN, for a list that can be long."""
    if db.dialect.name == "sqlite":
        return key.in_(list(texts))
    return key == any_(
        func.array(select(func.json_array_elements_text(_as_json([*texts]))).scalar_subquery())
    )


def rows_of(db: Connection, query: Select[Any]) -> Sequence[Sequence[Any]]:
    """For many rows of text and numbers, in no order. pg8000 reads them much faster as one value."""
    if db.dialect.name == "sqlite":
        return db.execute(query).all()
    return db.scalar(select(func.json_agg(func.json_build_array(*query.subquery().c), type_=JSON))) or []


def insert_rows(
    db: Connection, table: Table, rows: Rows, returning: Sequence[Column[Any]]
) -> Sequence[AnyRow]:
    insert, values = _insert(db, table, rows)
    return db.execute(insert.returning(*returning), values).all()


def insert_missing(db: Connection, table: Table, rows: Rows) -> None:
    """Leaves the rows that are there already as they are."""
    if rows:
        insert, values = _insert(db, table, rows)
        db.execute(insert.on_conflict_do_nothing(), values)


def upsert(db: Connection, table: Table, rows: Rows, add: Sequence[str] = ()) -> None:
    """Insert rows, or update those with the same key. The columns in `add` are added to instead."""
    if rows:
        insert, values = _insert(db, table, rows)
        new = insert.excluded
        changes: dict[str, Any] = {name: new[name] for name in rows[0] if not table.c[name].primary_key}
        changes |= {name: table.c[name] + new[name] for name in add}
        db.execute(insert.on_conflict_do_update(index_elements=table.primary_key, set_=changes), values)


def _insert(
    db: Connection, table: Table, rows: Rows
) -> tuple[postgresql.Insert | sqlite.Insert, Rows | None]:
    if db.dialect.name == "sqlite":
        return sqlite.insert(table), rows
    records = func.json_to_recordset(_as_json(rows))
    columns = records.table_valued(*(column(name, table.c[name].type) for name in rows[0]))
    source = select(columns.render_derived(with_types=True))
    return postgresql.insert(table).from_select(list(rows[0]), source), None


def _as_json(values: Sequence[object]) -> ColumnElement[Any]:
    """As one parameter: pg8000 spends more time on each than the server does on each row."""
    return cast(literal(json.dumps(values, default=_as_text)), JSON)


def _as_text(value: bytes | date) -> str:
    return f"\\x{value.hex()}" if isinstance(value, bytes) else value.isoformat()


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
    if unknown := sorted(url.query.keys() - {"unix_sock", "sslmode", "sslrootcert"}):
        raise TrapwatchError(f"the database's URL takes no option '{unknown[0]}'")
    one_form_of_time = {"TimeZone": "UTC", "DateStyle": "ISO"}
    options = {"timeout": 120, "startup_params": one_form_of_time, "ssl_context": _tls_of(url)}
    url = url.difference_update_query(["sslmode", "sslrootcert"])
    engine = create_engine(url, pool_pre_ping=True, max_overflow=-1, connect_args=options)
    parse_time = TypeAdapter(datetime).validate_python  # Python 3.10's own wants 3 or 6 decimals

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _record: object) -> None:
        # Compiling a page's query would take longer than running it. PgBouncer refuses this at start-up.
        connection.execute_unnamed("SET jit = off")
        # pg8000 parses these with strptime, which takes longer than all the rest of a row.
        connection.register_in_adapter(_DATE_TYPE, date.fromisoformat)
        connection.register_in_adapter(_TIME_TYPE, lambda text: parse_time(f"{text}:00"))

    return engine


def _tls_of(url: URL) -> ssl.SSLContext | bool | None:
    """By libpq's options, as pg8000 takes it."""
    mode, authority = str(url.query.get("sslmode", "prefer")), url.query.get("sslrootcert")
    unverified = {"disable": False, "prefer": None, "require": True}
    if mode in unverified and not authority:
        return unverified[mode]
    if mode not in ("require", "verify-ca", "verify-full"):
        raise TrapwatchError(
            "sslmode is require, verify-ca, verify-full or, with no sslrootcert, disable or prefer"
        )
    context = ssl.create_default_context(cafile=str(authority) if authority else None)
    context.check_hostname = mode == "verify-full"
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # as libpq
    return context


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
