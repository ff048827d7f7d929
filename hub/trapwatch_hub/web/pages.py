"""The pages. Templates escape every value."""

import base64
from collections import Counter
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from itertools import groupby
from typing import Annotated, Literal
from urllib.parse import quote, urlencode
from zoneinfo import ZoneInfo

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from sqlalchemy import Connection, Table, select

from trapwatch_core.model.bundle import UNKNOWN
from trapwatch_hub import commands, history, overview, review_queue, schema, traps, wording
from trapwatch_hub.database import AnyRow, utc_now
from trapwatch_hub.exports.selection import EARLIEST, LATEST
from trapwatch_hub.intake import set_aside
from trapwatch_hub.tallies import DAY, DEBRIS, midnight, monday_of
from trapwatch_hub.web import chart
from trapwatch_hub.web.access import Reading, collector_of

router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)
Skip = Annotated[int, Query(ge=0, le=100_000)]
Text = Annotated[str, Query(pattern="^[^\\x00]*$")]
_TRAPS_PER_PAGE = 100
_CROPS_PER_PAGE = 60
_SPARK_DAYS = 21
_CHART_DAYS = {"day": 6 * 7, "week": 26 * 7}
_LATEST_EVENTS = 50


def _link(path: str, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value})
    return f"{path}?{given}" if given else path


def _local(time: datetime, zone: ZoneInfo) -> str:
    local = time.astimezone(zone)
    return f"{local.day} {local:%b %Y, %H:%M}"


_templates = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_templates.globals.update(link=_link, plural=wording.plural, statuses=overview.STATUSES)
_templates.filters.update(base64=lambda data: base64.b64encode(data).decode())
_templates.filters.update(ago=wording.ago, local=_local, segment=lambda name: quote(name, safe=""))


def render(template: str, status: int, /, **values: object) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(template).render(now=utc_now(), **values), status)


def _page(request: Request, db: Connection, template: str, **values: object) -> HTMLResponse:
    return render(template, 200, collector=collector_of(request), set_aside=set_aside.count(db), **values)


@router.get("/")
def today(
    request: Request, db: Reading, status: overview.Status | None = None, find: str = "", skip: Skip = 0
) -> HTMLResponse:
    """A retired trap shows only when it is searched for."""
    summaries = [
        summary
        for summary in overview.summarise(db, utc_now())
        if (find.strip().casefold() in summary.name.casefold() if find else not summary.row.retired)
    ]
    matching = [summary for summary in summaries if status in (None, summary.status)]
    shown = matching[skip : skip + _TRAPS_PER_PAGE]
    return _page(
        *(request, db, "today.html"),
        how_many=Counter(summary.status for summary in summaries),
        traps=shown,
        sparks=overview.pests_by_day(db, shown, _SPARK_DAYS),
        chosen=status,
        find=find,
        next_skip=skip + len(shown) if skip + len(shown) < len(matching) else None,
    )


@router.get("/traps/{name}")
def trap(
    request: Request,
    db: Reading,
    name: str,
    label: str = "",
    by: Literal["day", "week"] = "day",
    until: Annotated[date | None, Query(ge=EARLIEST, le=LATEST)] = None,
) -> HTMLResponse:
    summary = overview.summarise_one(db, name, utc_now())
    with_data, length = history.days_with_data(db, name), _CHART_DAYS[by] * DAY
    last = until or _last_day(with_data, summary.today, length)
    first = monday_of(last - length + 7 * DAY)
    if by == "week" and (in_view := [day for day in with_data if first <= day <= last]):
        first = max(first, min(monday_of(in_view[0]), monday_of(last) - 7 * 7 * DAY))
    days = history.every_day(db, summary.row, first - chart.LONGEST_WINDOW * DAY, last)
    liners, snapshots = schema.liners.c, schema.snapshots.c
    changes = select(liners.time).where(liners.trap == name, liners.time >= midnight(first, summary.zone))
    changes = changes.where(liners.reason != "first")
    liner_days = {time.astimezone(summary.zone).date() for time in db.scalars(changes)}
    subjects = chart.subjects_of(summary)
    subject = next((one for one in subjects if one.name == label), subjects[0] if subjects else None)
    later = min((day for day in with_data if day > last), default=None)
    snapshot = select(snapshots.time, snapshots.width, snapshots.height, snapshots.boxes)
    return _page(
        *(request, db, "trap.html"),
        trap=summary,
        subjects=subjects,
        subject=subject,
        labels=chart.labels_of(summary),
        chart=subject and chart.chart_of(subject, days, first, by == "week", liner_days),
        weeks=history.by_week(day for day in days if day.start >= first),
        by=by,
        until=until,
        first=first,
        last=last,
        earlier=max((day for day in with_data if day < first), default=None),
        later=later and min(later + length - 7 * DAY, max(summary.today, with_data[-1])),
        snapshot=db.execute(snapshot.where(snapshots.trap == name)).first(),
        alerts=_latest(db, schema.alerts, name),
        liners=_latest(db, schema.liners, name),
        ledgers=db.execute(select(schema.epochs).where(schema.epochs.c.trap == name)).all(),
        waiting=commands.waiting(db, name),
    )


def _last_day(with_data: Sequence[date], today: date, length: timedelta) -> date:
    """Today, unless that would show an empty chart, as for photos of last season."""
    if not with_data or any(today - length + 7 * DAY <= day <= today for day in with_data):
        return today
    return max((day for day in with_data if day <= today), default=with_data[-1])


def _latest(db: Connection, table: Table, name: str) -> Sequence[AnyRow]:
    query = select(table).where(table.c.trap == name).order_by(table.c.time.desc(), table.c.seq.desc())
    return db.execute(query.limit(_LATEST_EVENTS)).all()


@router.get("/review")
def review(
    request: Request, db: Reading, trap: Text = "", label: Text = "", reviewed: bool = False, skip: Skip = 0
) -> HTMLResponse:
    now = utc_now()
    chosen = overview.outline(db, now, schema.traps.c.name == trap if trap else overview.ALL)
    wanted = review_queue.Wanted(trap or None, label or None, reviewed)
    items = review_queue.queue(db, chosen, wanted, now, skip, _CROPS_PER_PAGE + 1)
    # The keys stay the same from page to page.
    roles = {label: summary.roles[label] for summary in chosen for label in summary.labels}
    choices = sorted(roles.keys() - {DEBRIS}, key=lambda one: (one == UNKNOWN, roles[one] != "pest", one))
    return _page(
        *(request, db, "review.html"),
        sections=[
            (reason, [item.catch for item in section])
            for reason, section in groupby(items[:_CROPS_PER_PAGE], lambda item: item.reason)
        ],
        more=len(items) > _CROPS_PER_PAGE,
        choices=[(one, roles[one]) for one in choices],
        zones=traps.zones_of(db.execute(select(schema.traps.c.name, schema.traps.c.timezone))),
        wanted=wanted,
        skip=skip,
    )


@router.get("/exports")
def exports(request: Request, db: Reading) -> HTMLResponse:
    return _page(request, db, "exports.html", names=sorted(db.scalars(select(schema.traps.c.name))))


@router.get("/set-aside")
def messages_set_aside(request: Request, db: Reading) -> HTMLResponse:
    return _page(request, db, "set_aside.html", messages=set_aside.latest(db, set_aside.MOST_KEPT))
