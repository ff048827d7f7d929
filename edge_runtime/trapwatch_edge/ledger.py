"""The trap's memory: frames seen, liners and their marks, catches and alerts."""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime, timedelta, timezone
from pathlib import Path

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.messages import Alert, Catch
from trapwatch_edge.counting import KnownLiner
from trapwatch_edge.database import open_database
from trapwatch_edge.marks import MARK_COLUMNS, Marks
from trapwatch_edge.outbox import Outbox
from trapwatch_edge.sources import Frame

_LINERS_REMEMBERED = 6
_START = datetime(1970, 1, 1, tzinfo=timezone.utc)
_TICK = timedelta(microseconds=1)


def _ticks(time: datetime) -> int:
    return (time - _START) // _TICK


def _time(ticks: int) -> datetime:
    return _START + ticks * _TICK


@contextmanager
def open_ledger(folder: Path, trap_id: str | None) -> Iterator["Ledger"]:
    """Without `trap_id`, a new ledger makes one up and an old one keeps its own."""
    with open_database(folder) as database:
        with database:
            database.execute(
                "INSERT INTO trap SELECT ?, ? WHERE NOT EXISTS (SELECT * FROM trap)",
                (trap_id or f"trap-{secrets.token_hex(3)}", secrets.token_hex(8)),
            )
        owner, epoch = database.execute("SELECT id, epoch FROM trap").fetchone()
        if trap_id not in (None, owner):
            raise TrapwatchError(
                f"{folder} holds the counts of trap {owner!r}; give trap {trap_id!r} its own --state-dir"
            )
        yield Ledger(database, Outbox(database, owner, epoch))


class Ledger:
    def __init__(self, database: sqlite3.Connection, outbox: Outbox) -> None:
        self._database = database
        self.outbox = outbox

    def transaction(self) -> AbstractContextManager[object]:
        """All that is written in the block is kept, or none of it."""
        return self._database

    # Frames

    def has_seen(self, frame: Frame) -> bool:
        query = "SELECT 1 FROM frames WHERE digest = ?"
        return self._database.execute(query, (frame.digest,)).fetchone() is not None

    def add_blind_frame(self, time: datetime, digest: str, why: str) -> None:
        self._database.execute(
            "INSERT INTO frames (digest, time, blind) VALUES (?, ?, ?)",
            (digest, _ticks(time), why),
        )

    def add_frame(self, frame: Frame, liner: KnownLiner) -> None:
        """Record a frame, and the liner as it now is."""
        run = self._database.execute
        frame_id = run(
            "INSERT INTO frames (digest, time, liner) VALUES (?, ?, ?)",
            (frame.digest, _ticks(frame.time), liner.number),
        ).lastrowid
        run(
            "UPDATE liners SET last_frame = ?, frame_size = ? WHERE number = ?",
            (frame_id, liner.frame_size, liner.number),
        )
        run("DELETE FROM marks WHERE liner = ?", (liner.number,))
        self._database.executemany(
            f"INSERT INTO marks (liner, {', '.join(MARK_COLUMNS)}) VALUES (?{', ?' * len(MARK_COLUMNS)})",
            ((liner.number, *row) for row in liner.marks.table().tolist()),
        )

    def last_frame(self) -> tuple[datetime, str | None] | None:
        """Its time, and why it was blind if it was."""
        row = self._database.execute("SELECT time, blind FROM frames ORDER BY id DESC LIMIT 1").fetchone()
        return (_time(row[0]), row[1]) if row else None

    def last_seen(self, before: datetime) -> datetime | None:
        """The time of the latest frame before then in which the trap could see."""
        query = "SELECT time FROM frames WHERE blind IS NULL AND time < ? ORDER BY time DESC LIMIT 1"
        row = self._database.execute(query, (_ticks(before),)).fetchone()
        return _time(row[0]) if row else None

    def last_looked_at(self) -> datetime | None:
        """The time of the frame that was counted last, which need not be the latest."""
        query = "SELECT time FROM frames WHERE blind IS NULL ORDER BY id DESC LIMIT 1"
        row = self._database.execute(query).fetchone()
        return _time(row[0]) if row else None

    # Liners

    def add_liner(self, time: datetime) -> int:
        cursor = self._database.execute("INSERT INTO liners (first_seen) VALUES (?)", (_ticks(time),))
        return int(cursor.lastrowid or 0)

    def current_liner(self) -> int | None:
        query = "SELECT liner FROM frames WHERE liner IS NOT NULL ORDER BY id DESC LIMIT 1"
        row = self._database.execute(query).fetchone()
        return int(row[0]) if row else None

    def recent_liners(self) -> Iterator[KnownLiner]:
        """The current liner, then those before it. Marks are read only when their liner is reached."""
        liners = "SELECT number, frame_size FROM liners ORDER BY last_frame DESC LIMIT ?"
        marks = f"SELECT {', '.join(MARK_COLUMNS)} FROM marks WHERE liner = ? ORDER BY rowid"
        for number, frame_size in self._database.execute(liners, (_LINERS_REMEMBERED,)).fetchall():
            rows = self._database.execute(marks, (number,)).fetchall()
            yield KnownLiner(number, frame_size, Marks.from_table(rows))

    # Catches

    def add_catch(self, catch: Catch) -> None:
        self._database.execute(
            "INSERT INTO catches VALUES (?, ?, ?, ?)",
            (catch.seq, catch.liner, _ticks(catch.time), catch.label),
        )

    def totals(self) -> dict[str, int]:
        return self._count_labels("TRUE")

    def counts_on(self, liner: int | None) -> dict[str, int]:
        return self._count_labels("liner = ?", liner)

    def counts_within(self, window: timedelta, end: datetime) -> dict[str, int]:
        return self._count_labels("time > ? AND time <= ?", _ticks(end - window), _ticks(end))

    def _count_labels(self, condition: str, *values: int | None) -> dict[str, int]:
        query = f"SELECT label, count(*) FROM catches WHERE {condition} GROUP BY label"
        return dict(self._database.execute(query, values))

    # Alerts

    def open_alerts(self) -> dict[str, Alert]:
        """The message that raised each alert that has not been cleared, by the key of its rule."""
        query = "SELECT rule, payload FROM alerts JOIN outbox ON seq = raised_seq WHERE cleared_seq IS NULL"
        return {rule: Alert.model_validate_json(payload) for rule, payload in self._database.execute(query)}

    def add_alert(self, rule: str, alert: Alert) -> None:
        if alert.state == "raised":
            query = "INSERT INTO alerts (raised_seq, rule) VALUES (?, ?)"
        else:
            query = "UPDATE alerts SET cleared_seq = ? WHERE rule = ? AND cleared_seq IS NULL"
        self._database.execute(query, (alert.seq, rule))

    # Commands

    def add_command(self, command_id: str) -> bool:
        """False if it has been here before."""
        query = "INSERT OR IGNORE INTO commands (id) VALUES (?)"
        return self._database.execute(query, (command_id,)).rowcount > 0

    def latest_commands(self) -> list[str]:
        query = "SELECT id FROM commands ORDER BY number DESC LIMIT 100"
        return [command_id for (command_id,) in self._database.execute(query)][::-1]

    def correct(self, seq: int, label: str) -> bool:
        return self._database.execute("UPDATE catches SET label = ? WHERE seq = ?", (label, seq)).rowcount > 0
