"""Signs what each trap is to run and which of the hub's rules it has, and sees that it gets there."""

import base64
import json
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cache

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sqlalchemy import Connection, select

from trapwatch_core.model.labels import label_key
from trapwatch_core.protocol.messages import SignedOrder, State
from trapwatch_hub import commands, schema, settings, traps
from trapwatch_hub.database import Database, among, insert_missing, upsert
from trapwatch_hub.models import store
from trapwatch_hub.schema import orders, thresholds, trap_details

_KEY = "signing_key"


def make_key(database: Database) -> None:
    """Once for each database, so that hubs that share it sign alike."""
    with database.writing() as db:
        new = Ed25519PrivateKey.generate().private_bytes_raw().hex()
        insert_missing(db, schema.settings, [{"name": _KEY, "value": new}])


def _private_key(db: Connection) -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(settings.read(db, _KEY) or ""))


def public_key(db: Connection) -> str:
    return base64.b64encode(_private_key(db).public_key().public_bytes_raw()).decode()


def roll_out(db: Connection, model: str | None, names: Collection[str]) -> None:
    """None is the model in each trap's own settings."""
    model_id = store.find(db, model).id if model else None
    issue(db, names, dict.fromkeys(names, model_id))


def roll_back(db: Connection, names: Collection[str]) -> None:
    before = dict(
        db.execute(select(orders.c.trap, orders.c.previous).where(among(db, orders.c.trap, names))).all()
    )
    issue(db, names, before)


def issue(db: Connection, names: Collection[str], models: Mapping[str, str | None] | None = None) -> None:
    """A new order for each trap, with its rules as they are now. One that `models` lacks keeps its model."""
    if strangers := set(names) - {row.name for row in traps.lock(db, [x for x in names if x.isprintable()])}:
        raise traps.NotFoundError(f"No trap is named '{min(strangers)}'.")
    before = {row.trap: row for row in db.execute(select(orders).where(among(db, orders.c.trap, names)))}
    key, rules, rows = _private_key(db), _rules_of(db, names), []
    describe = cache(lambda model: store.order_for(store.find(db, model)).model_dump())
    for trap in sorted(set(names)):
        serial, old, previous = (
            (x.serial, x.model, x.previous) if (x := before.get(trap)) else (0, None, None)
        )
        model = (models or {}).get(trap, old)
        # By the clock, so that it also rises over those of a database that was restored.
        serial = max(serial + 1, time.time_ns() // 10**6)
        text = json.dumps(
            {"trap": trap, "serial": serial, "model": model and describe(model), "rules": rules[trap]}
        )
        signed = {"text": text, "signature": base64.b64encode(key.sign(text.encode())).decode()}
        rows.append(
            {
                "trap": trap,
                "serial": serial,
                "model": model,
                "previous": previous if model == old else old,
                **signed,
            }
        )
    upsert(db, orders, rows)
    states = map(
        traps.state_of, db.execute(select(schema.traps.c.state).where(among(db, schema.traps.c.name, names)))
    )
    able = {state.trap for state in states if state and state.orders}  # an older trap would never answer
    commands.replace(db, [_command(row) for row in rows if row["trap"] in able])


def catch_up(db: Connection, states: Iterable[State]) -> None:
    """For a trap that has only now been given the key, or has lost its ledger."""
    said = {x.trap: x.orders for x in states if x.orders and x.orders.key and not x.orders.refusal}
    serials = select(*orders.c["trap", "serial"]).where(among(db, orders.c.trap, said))
    if said and (
        behind := {trap for trap, serial in db.execute(serials).all() if said[trap].serial < serial}
    ):
        behind -= commands.traps_waiting_for(db, "order")
        rows = db.execute(select(orders).where(among(db, orders.c.trap, behind))).mappings()
        commands.queue(db, [_command(dict(row)) for row in rows])


def hindrance(state: State | None, key: str) -> str | None:
    """Why this trap takes no order of this hub, if so."""
    if not state or not state.orders:
        return "Its trapwatch is too old to take models and thresholds from the hub."
    if state.orders.key != key:
        return f"Its settings have {'the hub_key of another hub' if state.orders.key else 'no hub_key'}."
    return None


def _command(row: Mapping[str, object]) -> SignedOrder:
    return commands.new(SignedOrder, str(row["trap"]), order=row["text"], signature=row["signature"])


def subject_of(rule: Mapping[str, object]) -> tuple[object, ...]:
    return rule.get("type", "count"), label_key(str(rule.get("label") or "")), rule.get("role")


def _rules_of(db: Connection, names: Collection[str]) -> dict[str, list[object]]:
    """A trap's own replace those of its block that have the same type and subject."""
    blocks, rows = (
        dict(db.execute(select(trap_details.c.trap, trap_details.c.block)).all()),
        db.execute(select(thresholds)).all(),
    )
    by_owner = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.number):
        by_owner[row.trap, row.block].append(row.rule)

    def of(trap: str) -> list[object]:
        own = by_owner[trap, None]
        taken = set(map(subject_of, own))
        return [*(rule for rule in by_owner[None, blocks.get(trap)] if subject_of(rule) not in taken), *own]

    return {trap: of(trap) for trap in names}
