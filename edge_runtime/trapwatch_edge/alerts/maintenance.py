"""Service alerts: the trap needs a visit. All of it is in the caller's transaction."""

from datetime import datetime, timedelta
from typing import ClassVar

from pydantic import BaseModel

from trapwatch_core.protocol.windows import parse_window
from trapwatch_edge.storage import Ledger
from trapwatch_edge.storage.coverage import Coverage
from trapwatch_edge.storage.ledger import LostLedger
from trapwatch_edge.trap_settings import ServiceSettings

_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)
_RELIEF = 0.8  # a measured value must get this far back from its limit, or noise would repeat the alert
_MEGABYTE = 1_000_000
_SPARE_BYTES = 4 * _MEGABYTE  # kept free inside the ledger for counts, when the disk is low


class Lure(BaseModel):
    key: ClassVar[str] = "lure"

    since: datetime | None = None


class Maintenance:
    def __init__(self, settings: ServiceSettings, ledger: Ledger) -> None:
        self._settings = settings
        self._ledger = ledger

    def check_sight(self, now: datetime, coverage: Coverage, overdue_since: datetime | None = None) -> None:
        """`overdue_since` is when the next frame should have come."""
        since = min(filter(None, (coverage.blind_since, overdue_since)), default=now)
        blind_for, limit = max(now - since, timedelta(0)), parse_window(self._settings.blind_after)
        # Only a frame in which it can see ends this; a restart does not.
        is_seeing = coverage.blind is None and overdue_since is None
        is_blind = blind_for >= limit or (self._ledger.is_raised("blind") and not is_seeing)
        problem = f"the trap has not seen for {_spelt(blind_for)}: {coverage.blind or 'no frames arrive'}"
        message = problem if is_blind else "the trap can see again"
        self._set(
            "blind", now, is_blind, blind_for // _HOUR, limit // _HOUR, message, self._settings.blind_after
        )

    def check_liner(self, now: datetime, covered: float) -> None:
        """`covered` is the share of the region that insects take up."""
        percent, limit = int(100 * covered), self._settings.liner_full
        is_full = percent >= limit * (_RELIEF if self._ledger.is_raised("liner-full") else 1)
        message = f"insects cover {percent}% of the liner" + (": change it" if is_full else "")
        self._set("liner-full", now, is_full, percent, limit, message)

    def check_ages(self, now: datetime) -> None:
        liner, lure = self._ledger.liners.current(), self._ledger.note(Lure)
        self.check_ledger(now)
        if liner:
            self._check_age("liner", now, liner.since, self._settings.liner_every)
        if liner and not lure.since:  # the first lure goes in with the first liner
            self.change_lure(liner.since)
        if since := lure.since or (liner and liner.since):
            self._check_age("lure", now, since, self._settings.lure_every)

    def change_lure(self, time: datetime) -> None:
        self._ledger.keep(Lure(since=time))

    def check_disk(self, now: datetime) -> None:
        free, limit = self._ledger.free_disk_bytes() // _MEGABYTE, self._settings.disk_low_mb
        is_low = free * (_RELIEF if self._ledger.is_raised("disk-low") else 1) < limit
        message = f"{free} MB of the disk is free" + (": counting stops when it is full" if is_low else "")
        self._set("disk-low", now, is_low, free, limit, message)
        catches = self._ledger.catches
        if is_low and (lack := _SPARE_BYTES - catches.spare_bytes()) > 0:
            catches.prune_pictures(catches.picture_bytes() - lack)

    def check_ledger(self, now: datetime) -> None:
        """After a ledger was lost, what is on the liner is counted again. The next liner puts that right."""
        reason, liner = self._ledger.note(LostLedger).reason, self._ledger.liners.current()
        is_lost = bool(reason) and (liner is None or liner.number == 1)
        problem = (
            f"the ledger was damaged ({reason}) and a new one was started: the liner may be counted again"
        )
        self._set("ledger-lost", now, is_lost, 0, 0, problem if is_lost else "the counts are whole again")

    def _check_age(self, part: str, now: datetime, since: datetime, every: str | None) -> None:
        alert = self._ledger.open_alerts().get(f"{part}-due") if every else None
        # Photos may be dated behind the clock by which it was raised, and must not clear it.
        age = max(now, since, alert.time if alert else now) - since
        limit = parse_window(every) if every else timedelta(0)
        is_due = bool(every) and age >= limit
        message = f"the {part} is {_spelt(age)} old" + (": change it" if is_due else "")
        self._set(f"{part}-due", now, is_due, age // _DAY, limit // _DAY, message, every or "")

    def _set(
        self,
        name: str,
        now: datetime,
        is_on: bool,
        count: int,
        threshold: int,
        message: str,
        window: str = "",
    ) -> None:
        if is_on != self._ledger.is_raised(name):
            fields = {"count": count, "threshold": threshold, "window": window, "message": message}
            state = "raised" if is_on else "cleared"
            self._ledger.add_alert(
                name, now, type="service", rule=name, label=None, role=None, state=state, **fields
            )


def _spelt(span: timedelta) -> str:
    if span < 2 * _HOUR:
        return f"{span // timedelta(minutes=1)} minutes"
    return f"{span // _HOUR} hours" if span < 2 * _DAY else f"{span // _DAY} days"
