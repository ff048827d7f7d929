"""Opens a trap's SQLite file: for one daemon at a time, and only at a version that it knows."""

import fcntl
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, timedelta, timezone
from importlib.resources import files
from pathlib import Path

from trapwatch_core.errors import TrapwatchError

_VERSION = 1
_START = datetime(1970, 1, 1, tzinfo=timezone.utc)
TICK = timedelta(microseconds=1)


def ticks(time: datetime) -> int:
    return (time - _START) // TICK


def time_of(ticks: int) -> datetime:
    return _START + ticks * TICK


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    if folder.exists() and not folder.is_dir():
        raise TrapwatchError(f"{folder}: the state needs a folder, and this is a file")
    folder.mkdir(parents=True, exist_ok=True)
    # The system drops this lock when the process dies, so none is left behind by a crash.
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TrapwatchError(f"{folder}: another trapwatch is already running on this state") from None
        yield


@contextmanager
def open_database(path: Path) -> Iterator[sqlite3.Connection]:
    """SQLite's errors inside the block, such as a full disk, come out as TrapwatchError."""
    try:
        with closing(sqlite3.connect(path)) as database:
            _check_version(database, path)
            database.execute("PRAGMA journal_mode = WAL")
            database.execute("PRAGMA synchronous = FULL")  # traps lose power without warning
            yield database
    except sqlite3.DatabaseError as error:
        raise TrapwatchError(f"{path}: {error}") from error


def _check_version(database: sqlite3.Connection, path: Path) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > _VERSION:
        raise TrapwatchError(
            f"{path}: written by a newer trapwatch (ledger version {version}; "
            f"this one reads up to {_VERSION}). Upgrade trapwatch"
        )
    if version == 0:
        script = files("trapwatch_edge.storage").joinpath("schema.sql").read_text(encoding="utf-8")
        database.executescript(f"BEGIN; {script}; PRAGMA user_version = {_VERSION}; COMMIT;")
