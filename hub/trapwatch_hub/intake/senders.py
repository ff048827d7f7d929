"""Who sends under each trap's name. This shows two traps with one id, and a ledger that was restored."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import Connection, func, select

from trapwatch_core.protocol.messages import State
from trapwatch_hub.database import AnyRow, among, upsert
from trapwatch_hub.schema import senders

_REMEMBERED = timedelta(days=2)  # longer than a trap that sends once a day is quiet


def client_of(state: State) -> str:
    return state.client or state.epoch


def hear(db: Connection, states: Sequence[State], now: datetime) -> list[State]:
    """Returns the states that are later than their sender's last one, and yet number fewer messages."""
    if not states:
        return []
    known = select(senders).where(among(db, senders.c.trap, (state.trap for state in states)))
    rows, restored = {(row.trap, row.client): row._asdict() for row in db.execute(known)}, []
    for state in states:
        key = state.trap, client_of(state)
        row = rows.setdefault(key, {"trap": state.trap, "client": key[1], "first_heard": now})
        if state.last_seq < row.get("last_seq", 0):
            if state.time <= row["state_time"]:  # it was only overtaken on its way
                continue
            restored.append(state)
        raised = [rule.model_dump() for rule in state.rules if rule.raised]
        row.update(host=state.host or key[1], last_heard=now, raised=raised)
        row.update(state_time=state.time, last_seq=state.last_seq)
    upsert(db, senders, list(rows.values()))
    return restored


def sharing_a_name(db: Connection, now: datetime) -> dict[str, list[AnyRow]]:
    """By trap, where more than one was heard lately."""
    recent = senders.c.last_heard > now - _REMEMBERED
    shared = select(senders.c.trap).where(recent).group_by(senders.c.trap).having(func.count() > 1)
    found = defaultdict(list)
    for row in db.execute(select(senders).where(recent, senders.c.trap.in_(shared)).order_by("first_heard")):
        found[row.trap].append(row)
    return found


def take_turns(one: AnyRow, other: AnyRow) -> bool:
    """A trap that replaces another is first heard after the other's last word."""
    return bool(
        one is not other and min(one.last_heard, other.last_heard) > max(one.first_heard, other.first_heard)
    )
