import hashlib
from contextlib import closing
from datetime import date, datetime, timedelta, timezone
from importlib.resources import files

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine, insert, inspect, select, text

from hub.feeding import feed, lived, summary_of
from support import unpack_released
from trapwatch_core.errors import TrapwatchError
from trapwatch_edge.storage import open_ledger
from trapwatch_hub import schema
from trapwatch_hub.database import Database, migration_config
from trapwatch_hub.intake.reading import Delivery
from trapwatch_hub.schema import metadata

RELEASED = {"0001_first_schema.py": "c6aec613d13aaf09"}


def layout(db):
    found = inspect(db)
    parts = found.get_pk_constraint, found.get_indexes, found.get_unique_constraints, found.get_foreign_keys

    def describe(table):
        columns = [(one["name"], str(one["type"]), one["nullable"]) for one in found.get_columns(table)]
        indexes = [
            str(one.get("dialect_options", {}).get("sqlite_where")) for one in found.get_indexes(table)
        ]
        keys = [part(table) for part in parts]
        for index in keys[1]:
            index.get("dialect_options", {}).pop("sqlite_where", None)
        return columns, indexes, [sorted(map(str, one)) if isinstance(one, list) else one for one in keys]

    return {table: describe(table) for table in found.get_table_names() if table != "alembic_version"}


def test_the_migrations_give_the_schema_of_the_models(database):
    with database.writing() as db:
        assert compare_metadata(MigrationContext.configure(db), metadata) == []
        migrated = layout(db)  # Alembic compares neither primary keys nor names
        metadata.drop_all(db)
        metadata.create_all(db)
        assert migrated == layout(db) and len(migrated) == len(metadata.tables)


def test_no_released_migration_was_edited():
    folder = files("trapwatch_hub") / "migrations" / "versions"
    for name, digest in RELEASED.items():
        assert hashlib.sha256((folder / name).read_text().encode()).hexdigest()[:16] == digest


def test_a_database_of_the_first_release_opens_whole_and_takes_its_traps_outbox(location, tmp_path):
    old = create_engine(f"sqlite:///{unpack_released('hub-0001.sqlite', tmp_path / 'old.db')}")
    columns = {
        name: [one["name"] for one in inspect(old).get_columns(name)]
        for name in inspect(old).get_table_names()
    }
    tables = [table for table in metadata.sorted_tables if table.name in columns]
    with old.connect() as db:
        rows = {table: db.execute(select(*table.c[tuple(columns[table.name])])).all() for table in tables}
    old.dispose()
    if location.startswith("postgresql"):
        with closing(Database(location)) as server, server.writing() as db:
            metadata.drop_all(db)
            db.execute(text("DROP TABLE alembic_version"))
            command.upgrade(migration_config(db), "0001")
            db.execute(text("DELETE FROM identity"))
            for table in filter(rows.get, tables):
                db.execute(insert(table), [row._asdict() for row in rows[table]])
                if "number" in table.c:
                    db.execute(text(f"SELECT setval('{table.name}_number_seq', 1000)"))
    else:
        location = str(tmp_path / "old.db")

    with closing(Database(location)) as database:
        with database.reading() as db:
            assert {
                table: db.execute(select(*table.c[tuple(columns[table.name])])).all() for table in tables
            } == rows
        assert (summary_of(database, "old").missing, summary_of(database, "old").status) == (
            2,
            "over threshold",
        )
        unpack_released("ledger-1.sqlite", tmp_path / "ledger.sqlite")
        with open_ledger(tmp_path, "old") as ledger:
            waiting = ledger.outbox.waiting(10, [], [])
            feed(database, *(Delivery(f"trapwatch/old/{row.kind}", row.payload.encode()) for row in waiting))
            assert (summary_of(database, "old").totals, summary_of(database, "old").missing) == (
                ledger.catches.totals(),
                0,
            )


def test_the_days_between_weekly_photos_are_marked_by_the_migration(location):
    with closing(Database(location)) as database, database.writing() as db:
        metadata.drop_all(db)
        db.execute(text("DROP TABLE alembic_version"))
        command.upgrade(migration_config(db), "0002")
        start, days = (
            datetime(2026, 6, 1, 23, tzinfo=timezone.utc),
            [date(2026, 6, day) for day in range(2, 6)],
        )
        trap = {
            "name": "a",
            "timezone": "Europe/Amsterdam",
            "last_heard": start,
            "retired": False,
            "state_seq": 0,
        }
        db.execute(insert(schema.traps), trap)
        span = {"trap": "a", "id": "1", "epoch": "e", "seq": 1, "time": start, "model": "m", "start": start}
        db.execute(insert(schema.observations), span | {"end": start + timedelta(days=3)})
        db.execute(
            insert(schema.daily_effort), [{"trap": "a", "day": x, "model": "m", "seconds": 9} for x in days]
        )
    with closing(Database(location)) as database, database.reading() as db:
        assert list(db.scalars(select(schema.daily_effort.c.photos).order_by("day"))) == [1, 0, 0, 1]


def test_opening_it_again_keeps_everything(database, location):
    trap = lived("a", [2, 3])
    feed(database, *trap.events)
    with closing(Database(location)) as again:
        assert again.id == database.id
        assert summary_of(again, "a").totals == {"whitefly": 5}


def test_a_database_from_a_newer_hub_is_refused(database, location):
    with database.writing() as db:
        db.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(TrapwatchError, match="newer trapwatch"):
        Database(location)


def test_a_file_that_is_no_database_is_left_alone(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("spray on Monday\n" * 100)
    with pytest.raises(TrapwatchError, match="not a database"):
        Database(str(notes))
    assert notes.read_text() == "spray on Monday\n" * 100


@pytest.mark.parametrize("url", ["mysql://me:s3cret@127.0.0.1/x", "postgresql://me:s3cret@127.0.0.1:x/y", ""])
def test_a_bad_location_is_explained_without_its_password(url):
    with pytest.raises(TrapwatchError, match="postgresql://USER@HOST/NAME") as error:
        Database(url)
    assert "s3cret" not in str(error.value)


def test_a_server_that_refuses_is_explained_without_the_password(empty_postgres):
    with pytest.raises(TrapwatchError, match='role "nobody" does not exist') as error:
        Database(empty_postgres().replace("hub@", "nobody:s3cret@"))
    assert "s3cret" not in str(error.value)


def test_a_url_that_demands_tls_never_gets_plain_text(empty_postgres):
    url = empty_postgres()  # this server has no TLS
    for mode in ("require", "verify-full"):
        with pytest.raises(TrapwatchError, match="refuses SSL"):
            Database(f"{url}?sslmode={mode}")
    with closing(Database(f"{url}?sslmode=disable")) as database, database.reading() as db:
        assert db.scalar(text("SHOW jit")) == "off"
