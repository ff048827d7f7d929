"""A block, the weekly report, notifications, exports, and the messages that were set aside."""

from datetime import date
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse
from sqlalchemy import func, select

from trapwatch_hub import orders, overview, schema, traps
from trapwatch_hub.database import utc_now
from trapwatch_hub.exports.selection import LATEST
from trapwatch_hub.farm import blocks, report, thresholds, treatments
from trapwatch_hub.intake import set_aside
from trapwatch_hub.notifications.destinations import KINDS
from trapwatch_hub.summary import WEEK
from trapwatch_hub.tallies import DAY, monday_of
from trapwatch_hub.web.access import Hub, Reading
from trapwatch_hub.web.rendering import page

router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)


@router.get("/block")
def block(request: Request, db: Reading, name: str) -> HTMLResponse:
    name, key = blocks.find(db, name), orders.public_key(db)
    own = overview.summarise(db, utc_now(), report.in_use(db, name))
    return page(
        request,
        db,
        "block.html",
        block=blocks.Block(name, own),
        today=own[0].today if own else utc_now().date(),
        hindrances=[(trap, why) for trap in own if (why := orders.hindrance(trap.state, key))],
        labels=sorted({label for trap in own for label in trap.labels}),
        thresholds=thresholds.of(db, None, name),
        treatments=treatments.of(db, None, name),
    )


@router.get("/report")
def weekly_report(
    request: Request,
    db: Reading,
    block: str = "",
    week: Annotated[date | None, Query(ge=date(1970, 1, 1), le=LATEST)] = None,
) -> HTMLResponse:
    """By default, of the last week that has ended."""
    today = utc_now().astimezone(traps.usual_zone(db)).date()
    monday = monday_of(week or today - WEEK)
    return page(
        request,
        db,
        "report.html",
        report=report.report_of(db, block, monday, utc_now()),
        earlier=monday - WEEK,
        later=monday + WEEK if monday + WEEK <= today else None,
        is_unfinished=monday + 6 * DAY >= today,
        blocks=blocks.names(db),
        titles=dict(traps.titles(db)),
    )


@router.get("/notifications")
def notifications(request: Request, hub: Hub, db: Reading) -> HTMLResponse:
    notice, rows = schema.notices.c, {row.key: row for row in db.execute(select(schema.destinations))}
    unsent = (
        select(notice.destination, func.count()).where(notice.sent.is_(None)).group_by(notice.destination)
    )
    waiting = dict(db.execute(unsent).all())
    own = [(one.name, rows[one.key], waiting.get(one.key, 0)) for one in hub.destinations]
    return page(request, db, "notifications.html", destinations=own, kinds=KINDS, blocks=blocks.names(db))


@router.get("/exports")
def exports(request: Request, db: Reading) -> HTMLResponse:
    rows = db.execute(select(*schema.traps.c["name", "state"])).all()
    unplaced = [
        x.name for x in rows if not (state := traps.state_of(x)) or None in (state.latitude, state.longitude)
    ]
    return page(request, db, "exports.html", names=traps.titles(db), unplaced=sorted(unplaced))


@router.get("/set-aside")
def messages_set_aside(request: Request, db: Reading) -> HTMLResponse:
    return page(request, db, "set_aside.html", messages=set_aside.latest(db, set_aside.MOST_KEPT))
