"""Opens a trap's SQLite file: for one daemon at a time, and only at a version that it knows."""

import fcntl
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.resources import files
from pathlib import Path

from trapwatch_core.errors import TrapwatchError

# Script n takes a ledger from version n to n + 1. To change the schema, add a script.
_MIGRATIONS = ("schema.sql",)


@contextmanager
def open_database(folder: Path) -> Iterator[sqlite3.Connection]:
    """SQLite's errors inside the block, such as a full disk, come out as TrapwatchError."""
    if folder.exists() and not folder.is_dir():
        raise TrapwatchError(f"{folder}: the state needs a folder, and this is a file")
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "ledger.sqlite"
    # The system drops this lock when the process dies, so none is left behind by a crash.
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TrapwatchError(f"{folder}: another trapwatch is already running on this state") from None
        try:
            with closing(sqlite3.connect(path)) as database:
                _migrate(database, path)
                database.execute("PRAGMA journal_mode = WAL")
                database.execute("PRAGMA synchronous = FULL")  # traps lose power without warning
                database.execute("PRAGMA foreign_keys = ON")
                yield database
        except sqlite3.DatabaseError as error:
            raise TrapwatchError(f"{path}: {error}") from error


def _migrate(database: sqlite3.Connection, path: Path) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > len(_MIGRATIONS):
        raise TrapwatchError(
            f"{path}: written by a newer trapwatch (ledger version {version}; "
            f"this one reads up to {len(_MIGRATIONS)}). Upgrade trapwatch"
        )
    for number, name in enumerate(_MIGRATIONS[version:], start=version + 1):
        script = files("trapwatch_edge").joinpath(name).read_text(encoding="utf-8")
        database.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT;")
