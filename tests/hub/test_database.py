import hashlib
from contextlib import closing
from importlib.resources import files

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect, text

from hub.feeding import feed, lived, summary_of
from trapwatch_core.errors import TrapwatchError
from trapwatch_hub.database import Database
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
