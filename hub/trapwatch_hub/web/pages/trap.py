"""One trap: its chart, thresholds, treatments and liners."""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import Annotated, Literal, NamedTuple

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse
from sqlalchemy import Connection, Table, select

from trapwatch_hub import commands, history, orders, overview, schema
from trapwatch_hub.database import AnyRow, among, utc_now
from trapwatch_hub.exports.selection import EARLIEST, LATEST
from trapwatch_hub.farm import blocks, thresholds, treatments
from trapwatch_hub.review import cards
from trapwatch_hub.summary import Summary
from trapwatch_hub.tallies import DAY, DEBRIS, monday_of
from trapwatch_hub.web import chart
from trapwatch_hub.web.access import Reading
from trapwatch_hub.web.rendering import page

router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)
_CHART_DAYS = {"day": 6 * 7, "week": 26 * 7}
_LATEST_EVENTS = 50


class Shown(NamedTuple):
    first: date
    last: date
    earlier: date | None  # the `until` of the nearest view with data
    later: date | None


@router.get("/traps/{name}")
def trap(
    request: Request,
    db: Reading,
    name: str,
    label: str = "",
    against: str = "",
    by: Literal["day", "week"] = "day",
    until: Annotated[date | None, Query(ge=EARLIEST, le=LATEST)] = None,
) -> HTMLResponse:
    summary = overview.summarise_one(db, name, utc_now())
    shown = _shown(history.days_with_data(db, name), summary.today, until, by)
    days, done = (
        history.every_day(db, summary.row, shown.first, shown.last),
        treatments.of(db, name, summary.block),
    )
    subjects = chart.subjects_of(summary)
    subject = next((one for one in subjects if one.name == label), subjects[0] if subjects else None)
    other = next((one for one in subjects if one.name == against and one != subject), None)
    checked, photos = cards.checked_counts(db, name), cards.of_trap(db, name)
    labels = {label for own, true in checked for label in (*own, *true)}
    return page(
        request,
        db,
        "trap.html",
        trap=summary,
        subjects=subjects,
        subject=subject,
        other=other,
        labels=chart.labels_of(summary),
        chart=subject and chart.chart_of(db, summary, subject, other, days, by == "week", done),
        weeks=history.by_week(days),
        by=by,
        until=until,
        shown=shown,
        **_snapshot(db, summary),
        alerts=_latest(db, schema.alerts, name),
        liners=_latest(db, schema.liners, name),
        photos={(row.epoch, row.liner): row for row in photos},
        latest_photo=photos[-1] if photos else None,
        ledgers=db.execute(select(schema.epochs).where(schema.epochs.c.trap == name)).all(),
        waiting=commands.waiting(db, name),
        errors=[cards.count_error(checked, summary.counted_by(rule, labels)) for rule in summary.rules],
        error=cards.count_error(checked, labels),
        thresholds=thresholds.of(db, name, summary.block),
        hindrance=orders.hindrance(summary.state, orders.public_key(db)),
        treatments=done,
        blocks=blocks.names(db),
    )


def _shown(with_data: Sequence[date], today: date, until: date | None, by: str) -> Shown:
    """Views are whole weeks, counted back from the first view, so that Earlier and Later undo each other."""
    length = _CHART_DAYS[by] * DAY
    home = _last_day(with_data, today, length)
    sunday = monday_of(home) + 6 * DAY

    def view_of(day: date) -> date:
        end = sunday - (sunday - day) // length * length
        return min(end, max([today, *with_data[-1:]]))

    last = view_of(until or home)
    first = sunday - ((sunday - last) // length + 1) * length + DAY
    earlier = max((day for day in with_data if day < first), default=None)
    later = min((day for day in (*with_data, home) if day > last), default=None)
    if by == "week" and (in_view := [day for day in with_data if first <= day <= last]):
        first = max(first, min(monday_of(in_view[0]), monday_of(last) - 7 * 7 * DAY))
    return Shown(min(first, monday_of(last)), last, earlier and view_of(earlier), later and view_of(later))


def _last_day(with_data: Sequence[date], today: date, length: timedelta) -> date:
    """Today, unless that would show an empty chart, as for photos of last season."""
    if not with_data or any(today - length + 7 * DAY <= day <= today for day in with_data):
        return today
    return max((day for day in with_data if day <= today), default=with_data[-1])


def _snapshot(db: Connection, trap: Summary) -> dict[str, object]:
    """With its boxes under the labels that hold now."""
    snapshots, catch = schema.snapshots.c, schema.catches.c
    row = db.execute(
        select(*snapshots["time", "width", "height", "boxes"]).where(snapshots.trap == trap.name)
    ).first()
    boxes = row.boxes if row else []
    own = among(db, catch.id, (one["catch"] for one in boxes if one.get("catch"))), catch.trap == trap.name
    now = {
        x.id: {"label": x.label, "role": x.role}
        for x in db.execute(select(*catch["id", "label", "role"]).where(*own))
    }
    boxes = [one | now.get(one.get("catch"), {}) for one in boxes]
    return {"snapshot": row, "boxes": [one for one in boxes if one["role"] != DEBRIS]}


def _latest(db: Connection, table: Table, name: str) -> Sequence[AnyRow]:
    query = select(table).where(table.c.trap == name).order_by(table.c.time.desc(), table.c.seq.desc())
    rows = db.execute(query.limit(_LATEST_EVENTS)).all()
    # An alert is dated by its photo, which may be older than the command that cleared the one before.
    by_seq = sorted(rows, key=lambda row: -row.seq)
    of_epoch = {epoch: iter([x for x in by_seq if x.epoch == epoch]) for epoch in {x.epoch for x in rows}}
    return [next(of_epoch[row.epoch]) for row in rows]
