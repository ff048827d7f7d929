"""Sends the notices that wait for one destination: alone, or as one summary if they are many."""

import logging
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from sqlalchemy import Connection, func, select, update

from trapwatch_hub.database import AnyRow, Database, utc_now
from trapwatch_hub.notifications.destinations import Destination
from trapwatch_hub.schema import destinations, notices, snapshots
from trapwatch_hub.wording import plural

log = logging.getLogger(__name__)

_LULL = timedelta(seconds=1)  # with no more news, before it is sent
_BACKLOG_LULL, _LONGEST_WAIT = timedelta(seconds=15), timedelta(minutes=2)
_OLD = timedelta(hours=1)  # news that was this late is part of a backlog, and more may follow
_MOST_ALONE = 3  # in a minute
_MINUTE = timedelta(minutes=1)
_MOST_LINES = 30
_CLAIM = timedelta(minutes=3)  # for which other hubs keep off, longer than Apprise waits


class Message(NamedTuple):
    numbers: list[int]
    title: str
    body: str
    picture: bytes | None = None


def pause_after(tries: int) -> timedelta:
    """From 2 s, doubling, to about eight minutes."""
    return timedelta(seconds=2 ** min(tries, 9))


def send_due(database: Database, destination: Destination, url: str) -> bool:
    """Returns whether one was sent. `url` is the hub's own, for links."""
    own = destinations.c.key == destination.key
    with database.reading() as db:
        if not _next_message(db, destination.key, url, utc_now()):
            return False
    with database.writing() as db:
        now = utc_now()
        state = db.execute(select(destinations).where(own).with_for_update()).one()
        if not (message := _next_message(db, destination.key, url, now)):  # another hub was first
            return False
        db.execute(update(destinations).where(own).values(send_at=now + _CLAIM))
    is_sent = _deliver(destination, message)
    with database.writing() as db:
        now = utc_now()
        if is_sent:
            db.execute(update(destinations).where(own).values(send_at=now, tries=0, last_sent=now))
            for start in range(0, len(message.numbers), 1000):
                sent = notices.c.number.in_(message.numbers[start : start + 1000])
                db.execute(update(notices).where(sent).values(sent=now))
        else:
            tries = state.tries + 1
            db.execute(update(destinations).where(own).values(send_at=now + pause_after(tries), tries=tries))
    if not is_sent and not state.tries:
        log.warning("cannot notify %s; trying again", destination.name)
    return is_sent


def _next_message(db: Connection, key: str, url: str, now: datetime) -> Message | None:
    if not db.scalar(
        select(destinations.c.key).where(destinations.c.key == key, destinations.c.send_at <= now)
    ):
        return None
    own = notices.c.destination == key
    waiting = db.execute(
        select(notices).where(own, notices.c.sent.is_(None)).order_by(notices.c.time, notices.c.number)
    ).all()
    if news := [one for one in waiting if one.trap]:
        is_backlog = any(one.made - one.time > _OLD for one in news)
        lately = own, notices.c.sent > now - _MINUTE, notices.c.trap.is_not(None)
        told, sends = db.execute(
            select(func.count(), func.count(notices.c.sent.distinct())).where(*lately)
        ).one()
        has_settled = now - max(one.made for one in news) >= (_BACKLOG_LULL if is_backlog else _LULL)
        if sends < _MOST_ALONE and (has_settled or now - min(one.made for one in news) >= _LONGEST_WAIT):
            is_storm = told + len(news) > _MOST_ALONE or is_backlog
            return _summary(news, url) if is_storm and len(news) > 1 else _single(db, news[0], url)
    return next((_single(db, one, url) for one in waiting if not one.trap), None)


def _single(db: Connection, notice: AnyRow, url: str) -> Message:
    picture = (
        db.scalar(select(snapshots.c.jpeg).where(snapshots.c.trap == notice.trap)) if notice.trap else None
    )
    return Message([notice.number], notice.title, f"{notice.body}\n{url}{notice.link}", picture)


def _summary(news: Sequence[AnyRow], url: str) -> Message:
    """The latest of each alert, pests first."""
    latest = sorted(
        {one.title: one for one in news}.values(), key=lambda one: (one.kind != "pest", -one.time.timestamp())
    )
    lines = [one.body for one in latest[:_MOST_LINES]]
    lines += [f"And {len(latest) - _MOST_LINES} more."] * (len(latest) > _MOST_LINES)
    traps = {one.trap for one in news}
    title = f"{plural(len(news), 'alert')} from {plural(len(traps), 'trap')}"
    return Message(
        [one.number for one in news],
        title,
        "\n".join([*lines, url + (news[0].link if len(traps) == 1 else "/")]),
    )


def _deliver(destination: Destination, message: Message) -> bool:
    import apprise

    sender = apprise.Apprise()
    sender.add(destination.service)
    with TemporaryDirectory(prefix="trapwatch-") as folder:
        attach = None
        if message.picture and destination.service.attachment_support:
            Path(attach := f"{folder}/trap.jpg").write_bytes(message.picture)
        # As plain text, which Apprise escapes for the services that read markup.
        title = " ".join(message.title.split())[:200]
        return bool(sender.notify(message.body, title, body_format=apprise.NotifyFormat.TEXT, attach=attach))
