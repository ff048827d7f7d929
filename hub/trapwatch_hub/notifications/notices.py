"""Decides who is told of what, and queues it in the transaction that brought the news."""

from collections.abc import Sequence
from datetime import datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from sqlalchemy import Connection, select, update

from trapwatch_core.protocol.messages import Alert
from trapwatch_hub import overview
from trapwatch_hub.database import AnyRow, among, insert_missing, utc_now
from trapwatch_hub.farm import blocks
from trapwatch_hub.farm.report import in_words, report_of
from trapwatch_hub.findings import allowed_silence
from trapwatch_hub.schema import destinations, notices, trap_details, traps
from trapwatch_hub.summary import WEEK
from trapwatch_hub.tallies import DAY, monday_of
from trapwatch_hub.traps import usual_zone
from trapwatch_hub.wording import link, local, trap_link

KEPT = timedelta(days=60)
_REPORT_HOUR = time(7)


class Notice(NamedTuple):
    key: str  # the same for the same news, so that it is told once
    time: datetime
    kind: str
    title: str
    body: str
    link: str
    trap: str | None = None


def of_alerts(db: Connection, alerts: Sequence[Alert]) -> None:
    if not alerts or not (everyone := db.execute(select(destinations)).all()):
        return
    query = select(traps.c.name, traps.c.timezone, *trap_details.c["display_name", "block"]).outerjoin(
        trap_details
    )
    known = {
        row.name: row for row in db.execute(query.where(among(db, traps.c.name, (x.trap for x in alerts))))
    }
    for alert in alerts:
        trap = known[alert.trap]
        subject, body = alert.label or f"{alert.role} insects", alert.message
        if alert.type == "service":
            kind, headline = "trouble" if alert.rule == "blind" else "service", alert.message
        else:
            verb = "has reached" if alert.state == "raised" else "is back under"
            kind, headline = "pest", f"{subject} {verb} its threshold"
            body += "" if alert.type == "count" else f" (count {alert.count}, threshold {alert.threshold})"
        name = trap.display_name or trap.name
        place, time = f", in {trap.block}" if trap.block else "", local(alert.time, ZoneInfo(trap.timezone))
        body = f"{name}{place}: {body}. {time}."
        kind = kind if alert.state == "raised" else "cleared"
        notice = Notice(
            f"alert {alert.trap} {alert.id}",
            alert.time,
            kind,
            f"{name}: {headline}",
            body,
            trap_link(alert.trap),
            alert.trap,
        )
        _queue(db, notice, _who_want(everyone, kind, trap.block))


def of_silence(db: Connection, now: datetime) -> None:
    everyone = db.execute(select(destinations)).all()
    quiet = ~traps.c.retired & traps.c.last_heard.between(now - KEPT / 2, now - timedelta(minutes=15))
    for trap in overview.outline(db, now, quiet):
        if now - (heard := trap.row.last_heard) > allowed_silence(trap):
            body = f"{trap.title} has not been heard since {local(heard, trap.zone)}, so it cannot alert you."
            title, key = f"{trap.title} has gone silent", f"silent {trap.name} {heard.timestamp()}"
            notice = Notice(key, now, "trouble", title, body, trap_link(trap.name), trap.name)
            _queue(db, notice, _who_want(everyone, "trouble", trap.block))


def of_report(db: Connection, now: datetime) -> None:
    """On Monday morning, or in the next two days if no hub ran then."""
    monday = monday_of(now.astimezone(zone := usual_zone(db)).date())
    if not timedelta(0) <= now - datetime.combine(monday, _REPORT_HOUR, zone) < 3 * DAY:
        return
    for one in db.execute(select(destinations)).all():
        for block in [x for x in blocks.names(db) if x in one.blocks] if one.blocks else [""]:
            key, page = f"report {monday} {block}", link("/report", block=block, week=monday - WEEK)
            is_made = select(notices.c.number).where(notices.c.destination == one.key, notices.c.key == key)
            if "report" in one.kinds and not db.scalar(is_made):
                report = report_of(db, block, monday - WEEK, now)
                _queue(db, Notice(key, now, "report", report.title, in_words(report), page), [one.key])


def of_test(db: Connection, destination: str) -> None:
    now = utc_now()
    notice = Notice(
        f"test {now.timestamp()}", now, "test", "A test from trapwatch", "Alerts will reach you here.", "/"
    )
    _queue(db, notice, [destination])
    failing = destinations.c.key == destination, destinations.c.tries > 0
    db.execute(update(destinations).where(*failing).values(send_at=now))


def _who_want(everyone: Sequence[AnyRow], kind: str, block: str | None) -> list[str]:
    return [one.key for one in everyone if kind in one.kinds and (not one.blocks or block in one.blocks)]


def _queue(db: Connection, notice: Notice, keys: Sequence[str]) -> None:
    insert_missing(db, notices, [notice._asdict() | {"destination": key, "made": utc_now()} for key in keys])
