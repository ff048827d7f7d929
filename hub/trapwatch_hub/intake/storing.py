"""Stores a batch of deliveries in one transaction. Each is either stored or set aside."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from sqlalchemy import Connection, select, update

from trapwatch_core.protocol.messages import (
    Event,
    Message,
    ModelPiece,
    PhotoPiece,
    Revision,
    Snapshot,
    State,
    Transfer,
)
from trapwatch_hub import commands, orders, schema, tallies, traps
from trapwatch_hub.database import Database, among, describe, insert_missing, upsert, utc_now
from trapwatch_hub.intake import photos, senders, sequences, set_aside
from trapwatch_hub.intake.events import store_events
from trapwatch_hub.intake.reading import Availability, Delivery, jpeg_of, read
from trapwatch_hub.models.store import pieces_for
from trapwatch_hub.review import labels

log = logging.getLogger(__name__)
_HEARD_EVERY = timedelta(seconds=30)  # saves a write for each message
_known_zones = cache(available_timezones)


@dataclass
class _Trap:
    """A locked row of `traps`, less its state."""

    name: str
    timezone: str
    last_heard: datetime
    retired: bool = False
    online: bool | None = None
    epoch: str | None = None
    state_time: datetime | None = None
    state_seq: int = 0


def store(database: Database, deliveries: Sequence[Delivery], *, last_try: bool = False) -> list[Transfer]:
    """When this returns, all may be acknowledged. It raises if the database cannot be written.

    Returns answers for the traps. One that is lost is made again from the next state.
    """
    readable, refused = [], []
    for delivery in deliveries:
        try:
            if message := read(delivery):
                readable.append((delivery, message))
        except ValueError as error:
            refused.append((delivery, str(error)))
    try:
        with database.writing() as db:
            answers = _store_messages(db, readable)
            set_aside.add(db, refused)
        return answers
    except Exception as error:
        # Either the database is in trouble, or one message is. That one must not hold up the rest.
        with database.writing() as db:
            db.execute(update(schema.identity).values(id=schema.identity.c.id))
        if len(deliveries) > 1:
            half = len(deliveries) // 2
            return store(database, deliveries[:half]) + store(database, deliveries[half:])
        if not last_try:  # the database may have recovered just now
            return store(database, deliveries, last_try=True)
        with database.writing() as db:
            set_aside.add(db, [(deliveries[0], f"could not be stored: {describe(error)}")])
        return []


def retry_set_aside(database: Database) -> None:
    """After an update, this hub may read what the last one could not."""
    with database.reading() as db:
        digests = db.scalars(select(schema.set_aside.c.digest).order_by(schema.set_aside.c.time)).all()
    for digest in digests:
        try:
            with database.writing() as db:
                if (delivery := set_aside.take(db, digest)) and (message := read(delivery)):
                    _store_messages(db, [(delivery, message)])
        except Exception as error:  # rolled back, so it stays set aside
            log.debug("still set aside: %s", describe(error))


def _store_messages(
    db: Connection, messages: Sequence[tuple[Delivery, Message | Availability]]
) -> list[Transfer]:
    if not messages:
        return []
    now = utc_now()
    locked = _lock(db, {message.trap for _, message in messages}, now)
    before = {name: dict(vars(trap)) for name, trap in locked.items()}
    ledgers = sequences.Sequences(db, locked, now)
    events, snapshots, states, came_online = [], {}, {}, set()
    live_states = [one for delivery, one in messages if isinstance(one, State) and not delivery.retained]
    for restored in senders.hear(db, live_states, now):
        ledgers.epoch(restored.trap, restored.epoch).go_back_to(restored.last_seq)
    done: defaultdict[str, set[str]] = defaultdict(set)
    for delivery, message in messages:
        trap = locked[message.trap]
        is_will = isinstance(message, Availability) and not message.online
        if not (delivery.retained or is_will) and (trap.retired or now - trap.last_heard > _HEARD_EVERY):
            trap.last_heard, trap.retired = now, False
        if isinstance(message, Event):
            ledgers.arrive(trap.name, message.epoch, message.seq)
            trap.epoch = trap.epoch or message.epoch
            events.append(message)
            if isinstance(message, Revision):
                done[trap.name].add(commands.correction_id(message.catch, message.answers))
        elif isinstance(message, State):
            ledgers.expect(trap.name, message.epoch, message.last_seq)
            done[trap.name].update(message.commands_done)
            if not _is_stale(message, trap, ledgers):
                _adopt(message, trap)
                states[trap.name] = message
        elif isinstance(message, Snapshot):
            snapshots[trap.name] = _snapshot_row(message)
        elif isinstance(message, Availability):
            trap.online = message.online
            if message.online:
                came_online.add(trap.name)

    zones = {name: ZoneInfo(trap.timezone) for name, trap in locked.items()}
    for name, trap in locked.items():
        if trap.timezone != before[name]["timezone"]:
            tallies.count_again(db, name, zones[name])
    store_events(db, events, zones)
    ledgers.write(db)
    upsert(db, schema.snapshots, list(snapshots.values()))
    changed = [
        vars(trap) for name, trap in locked.items() if name not in states and vars(trap) != before[name]
    ]
    upsert(db, schema.traps, changed)
    upsert(
        db,
        schema.traps,
        [vars(locked[name]) | {"state": _as_stored(state)} for name, state in states.items()],
    )
    if done:
        commands.note_done(db, done)
    if came_online:
        commands.hurry(db, came_online, now)
        sequences.hurry(db, came_online, now)
    pieces = [(delivery, one) for delivery, one in messages if isinstance(one, PhotoPiece)]
    latest = {one.trap: one for _, one in messages if isinstance(one, State)}
    return [*photos.store_pieces(db, pieces, list(latest.values())), *_answer(db, list(states.values()))]


def _answer(db: Connection, states: Sequence[State]) -> list[ModelPiece]:
    """Sees to it that each trap gets what its state shows it to lack."""
    if states:
        labels.catch_up(db, states)
        orders.catch_up(db, states)
    wanted = [(state.trap, state.orders.wanted) for state in states if state.orders and state.orders.wanted]
    return [piece for trap, first in wanted for piece in pieces_for(db, trap, first)]


def _as_stored(state: State) -> str:
    return state.model_copy(update={"commands_done": [], "photos_sent": []}).to_json()


def _lock(db: Connection, names: Collection[str], now: datetime) -> dict[str, _Trap]:
    known = select(schema.traps.c.name).where(among(db, schema.traps.c.name, names))
    new = sorted(set(names).difference(db.scalars(known).all()))
    insert_missing(db, schema.traps, [vars(_Trap(name, "UTC", now)) for name in new])
    return {row.name: _Trap(*row) for row in traps.lock(db, names)}


def _is_stale(state: State, trap: _Trap, ledgers: sequences.Sequences) -> bool:
    """Only when both its clock and its ledger say so, since either can be set back."""
    if trap.state_time is None or trap.epoch is None or state.time >= trap.state_time:
        return False
    place = ledgers.epoch(trap.name, state.epoch).ordinal, state.last_seq
    return place <= (ledgers.epoch(trap.name, trap.epoch).ordinal, trap.state_seq)


def _adopt(state: State, trap: _Trap) -> None:
    trap.epoch, trap.state_time, trap.state_seq = state.epoch, state.time, state.last_seq
    if state.timezone in _known_zones():
        trap.timezone = state.timezone


def _snapshot_row(snapshot: Snapshot) -> dict[str, object]:
    row = snapshot.model_dump(include={"trap", "time", "width", "height", "boxes"})
    return row | {"jpeg": jpeg_of(snapshot.image)}
