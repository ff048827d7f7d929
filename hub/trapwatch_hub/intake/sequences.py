"""Knows which `seq` numbers of each trap's ledger have not arrived, and when to ask for them."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from sqlalchemy import Connection, select, update

from trapwatch_core.protocol.messages import Resend
from trapwatch_hub import commands
from trapwatch_hub.database import AnyRow, among, upsert
from trapwatch_hub.schema import epochs, traps

Ranges = list[list[int]]  # [first, last], in order
_GRACE = timedelta(seconds=2)  # most gaps close by themselves: alerts go ahead, and hubs share the work
_MOST_RANGES = 10
_ASKS_FOR_AN_OLD_LEDGER = 3


def without(ranges: Ranges, arrived: Iterable[int]) -> Ranges:
    seqs, left = sorted(arrived), []
    for first, last in ranges:
        for seq in seqs[bisect_left(seqs, first) : bisect_right(seqs, last)]:
            if seq > first:
                left.append([first, seq - 1])
            first = seq + 1
        if first <= last:
            left.append([first, last])
    return left


def size_of(ranges: Ranges) -> int:
    return sum(last - first + 1 for first, last in ranges)


@dataclass
class Epoch:
    trap: str
    name: str
    ordinal: int
    first_heard: datetime
    last_seq: int = 0
    missing: Ranges = field(default_factory=list)
    ask_at: datetime | None = None
    asks: int = 0

    def go_back_to(self, last_seq: int) -> None:
        """The ledger was restored from a backup, and will use the numbers after this one again."""
        self.last_seq = last_seq
        self.missing = [[first, min(last, last_seq)] for first, last in self.missing if first <= last_seq]

    def note(self, arrived: Collection[int], last_seq: int, now: datetime) -> None:
        before, expected = self.missing, [list(gap) for gap in self.missing]
        if last_seq > self.last_seq:
            joins = expected and expected[-1][1] == self.last_seq
            expected.append([expected.pop()[0] if joins else self.last_seq + 1, last_seq])
            self.last_seq = last_seq
        self.missing = without(expected, arrived)
        if not self.missing:
            self.ask_at, self.asks = None, 0
        elif not before or self.missing[0][0] != before[0][0]:  # a new gap, or one that is being filled
            self.ask_at, self.asks = now + _GRACE, 0
        elif size_of(self.missing) > size_of(before):
            self.ask_at, self.asks = min(self.ask_at or now + _GRACE, now + _GRACE), 0


class Sequences:
    """The epochs of some locked traps, during one transaction."""

    def __init__(self, db: Connection, names: Collection[str], now: datetime) -> None:
        rows = db.execute(select(epochs).where(among(db, epochs.c.trap, names)))
        self._epochs = {(row.trap, row.name): Epoch(*row) for row in rows}
        self._how_many = Counter(trap for trap, _ in self._epochs)
        self._now = now
        self._arrived: dict[tuple[str, str], list[int]] = {}
        self._claimed: Counter[tuple[str, str]] = Counter()

    def epoch(self, trap: str, name: str) -> Epoch:
        if (trap, name) not in self._epochs:
            self._how_many[trap] += 1
            self._epochs[trap, name] = Epoch(trap, name, self._how_many[trap], self._now)
        self._arrived.setdefault((trap, name), [])
        return self._epochs[trap, name]

    def expect(self, trap: str, epoch: str, last_seq: int) -> None:
        self.epoch(trap, epoch)
        self._claimed[trap, epoch] = max(self._claimed[trap, epoch], last_seq)

    def arrive(self, trap: str, epoch: str, seq: int) -> None:
        self.expect(trap, epoch, seq)
        self._arrived[trap, epoch].append(seq)

    def write(self, db: Connection) -> None:
        for key, arrived in self._arrived.items():
            self._epochs[key].note(arrived, self._claimed[key], self._now)
        upsert(db, epochs, [vars(self._epochs[key]) for key in self._arrived])


def due(db: Connection, now: datetime) -> list[AnyRow]:
    """The epochs to ask about. A trap no longer has its old ledgers, so those are soon given up."""
    query = select(epochs).join(traps).where(epochs.c.ask_at <= now, commands.worth_trying(epochs.c.asks))
    worth_it = (epochs.c.name == traps.c.epoch) | (epochs.c.asks < _ASKS_FOR_AN_OLD_LEDGER)
    return list(db.execute(query.where(worth_it).limit(100)))


def requests_for(epoch: AnyRow) -> list[Resend]:
    ranges = epoch.missing[:_MOST_RANGES]
    ranges[-1] = [ranges[-1][0], epoch.missing[-1][1]]  # the rest as one: a repeat costs little
    return [
        commands.new(Resend, epoch.trap, epoch=epoch.name, from_seq=first, to_seq=last)
        for first, last in ranges
    ]


def note_asked(db: Connection, rows: Sequence[AnyRow], now: datetime) -> None:
    for row in rows:
        same = epochs.c.trap == row.trap, epochs.c.name == row.name, epochs.c.ask_at.is_not(None)
        later = now + commands.pause_after(row.asks)
        db.execute(update(epochs).where(*same).values(asks=row.asks + 1, ask_at=later))


def hurry(db: Connection, names: Collection[str], now: datetime) -> None:
    """For traps that have just come online."""
    waiting = among(db, epochs.c.trap, names), epochs.c.asks > 0
    db.execute(update(epochs).where(*waiting).values(ask_at=now, asks=0))
