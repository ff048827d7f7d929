"""Stores catches, revisions, observations, alerts and liners once each, in whatever order they come."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from sqlalchemy import Connection, Table, select

from trapwatch_core.model.labels import LabelEdits
from trapwatch_core.protocol.messages import Alert, Catch, Event, Liner, Observation, Revision
from trapwatch_hub import schema
from trapwatch_hub.database import among, insert_missing, insert_rows
from trapwatch_hub.intake.reading import jpeg_of
from trapwatch_hub.notifications import notices
from trapwatch_hub.review import verdicts
from trapwatch_hub.settings import label_edits
from trapwatch_hub.tallies import Tally

SomeEvent = TypeVar("SomeEvent", bound=Event)
_Numbers = dict[tuple[str, str], int]  # the hub's number, by trap and id


def store_events(db: Connection, events: Sequence[Event], zones: Mapping[str, ZoneInfo]) -> None:
    if not events:
        return
    edits = label_edits(db)
    catches, numbers = _insert_new(db, schema.catches, Catch, events, edits)
    revisions, _ = _insert_new(db, schema.revisions, Revision, events)
    spans, _ = _insert_new(db, schema.observations, Observation, events)
    notices.of_alerts(db, _insert_new(db, schema.alerts, Alert, events)[0])
    _insert_new(db, schema.liners, Liner, events)

    # From repeats too: the copy that came first may have had no picture. A bad picture loses no count.
    crops = [
        {"catch": numbers[event.trap, event.id], "jpeg": jpeg, "box": event.crop_box}
        for event in events
        if isinstance(event, Catch) and (jpeg := jpeg_of(event.crop))
    ]
    insert_missing(db, schema.crops, crops)

    tally = Tally(zones)
    for catch in catches:
        tally.count(catch, *edits.apply(catch.label, catch.role))
    for span in spans:
        tally.observe(span)
    tally.write(db)
    if ids := {catch.id for catch in catches} | {revision.catch for revision in revisions}:
        verdicts.apply_revisions(db, ids, zones)


def _insert_new(
    db: Connection,
    table: Table,
    kind: type[SomeEvent],
    events: Sequence[Event],
    edits: LabelEdits | None = None,
) -> tuple[list[SomeEvent], _Numbers]:
    """Returns the events of this kind that were new, and the numbers of all of them."""
    chosen = [event for event in events if type(event) is kind]
    if not chosen:
        return [], {}
    key = table.c.trap, table.c.id, table.c.number
    same_id = among(db, table.c.id, (event.id for event in chosen))
    known = db.execute(select(*key, table.c.time).where(same_id)).all()
    numbers = {(row.trap, row.id): row.number for row in known}
    times, new = {(row.trap, row.id): row.time for row in known}, []
    for event in chosen:
        if (event.trap, event.id) not in times:
            times[event.trap, event.id] = event.time
            new.append(event)
        elif times[event.trap, event.id] != event.time:  # not a repeat, so not to be dropped in silence
            raise ValueError("another message has this id. Was the trap's ledger restored from a backup?")
    if new:
        columns = set(table.columns.keys())
        inserted = insert_rows(db, table, [_row_of(event, columns, edits) for event in new], returning=key)
        numbers |= {(trap, id): number for trap, id, number in inserted}
    return new, numbers


def _row_of(event: Event, columns: set[str], edits: LabelEdits | None) -> dict[str, Any]:
    row = {name: value for name, value in vars(event).items() if name in columns}
    if isinstance(event, Catch) and edits:
        row["label"], row["role"] = edits.apply(event.label, event.role)
        row |= {"model_label": event.label, "model_role": event.role, "version": 0}
    elif isinstance(event, Revision):  # so that a person's label outranks all of the trap's own
        row["version"] = event.answers
    return row
