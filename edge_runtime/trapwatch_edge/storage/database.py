"""Opens a trap's SQLite file: for one daemon at a time, for its owner alone, and at the present version."""

import fcntl
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime, timedelta, timezone
from importlib.resources import files
from pathlib import Path

from trapwatch_core.errors import TrapwatchError
from trapwatch_edge.storage.migrations import MIGRATIONS

_VERSION = max(MIGRATIONS) + 1
_START = datetime(1970, 1, 1, tzinfo=timezone.utc)
TICK = timedelta(microseconds=1)


class DamagedError(Exception):
    """The file cannot be trusted as a ledger."""


def ticks(time: datetime) -> int:
    return (time - _START) // TICK


def time_of(ticks: int) -> datetime:
    return _START + ticks * TICK


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    if folder.exists() and not folder.is_dir():
        raise TrapwatchError(f"{folder}: the state needs a folder, and this is a file")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    # The system drops this lock when the process dies, so none is left behind by a crash.
    with _private(folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TrapwatchError(f"{folder}: another trapwatch is already running on this state") from None
        yield


def _private(path: Path) -> Path:
    path.touch(0o600)
    with suppress(PermissionError):  # a FAT card has no modes
        path.chmod(0o600)
    return path


@contextmanager
def open_database(path: Path) -> Iterator[sqlite3.Connection]:
    """Raises DamagedError. SQLite's errors in the block, such as a full disk, become TrapwatchError."""
    for file in (path, *path.parent.glob("ledger*.sqlite*")):  # SQLite gives its other files the same mode
        _private(file)
    try:
        with closing(sqlite3.connect(path)) as database:
            _check(database)
            database.execute("PRAGMA journal_mode = WAL")
            database.execute("PRAGMA synchronous = FULL")  # traps lose power without warning
            _upgrade(database, path)
            yield database
    except sqlite3.DatabaseError as error:
        raise TrapwatchError(f"{path}: {error}") from error


def _check(database: sqlite3.Connection) -> None:
    try:
        (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.OperationalError:  # the disk's fault, and not the file's
        raise
    except sqlite3.DatabaseError as error:
        raise DamagedError(str(error)) from error
    if verdict != "ok":
        raise DamagedError("database disk image is malformed")


def _upgrade(database: sqlite3.Connection, path: Path) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > _VERSION:
        raise TrapwatchError(
            f"{path}: written by a newer trapwatch (ledger version {version}; "
            f"this one reads up to {_VERSION}). Upgrade trapwatch"
        )
    if version == 0:
        script = files("trapwatch_edge.storage").joinpath("schema.sql").read_text(encoding="utf-8")
        database.executescript(f"BEGIN; {script}; PRAGMA user_version = {_VERSION}; COMMIT;")
        return
    for old in range(version, _VERSION):
        with database:  # a power cut leaves the old version whole
            database.execute("BEGIN")
            MIGRATIONS[old](database)
            database.execute(f"PRAGMA user_version = {old + 1}")
