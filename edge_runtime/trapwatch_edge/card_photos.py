"""Chooses the frames that travel at full resolution: one a day, the last of each liner, and on request."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import ClassVar, NamedTuple

from pydantic import BaseModel

from trapwatch_core.errors import PhotoError
from trapwatch_core.protocol.card_photo import CardFacts, CardPhoto
from trapwatch_core.protocol.windows import parse_window
from trapwatch_core.vision.detail import full_jpeg
from trapwatch_core.vision.photos import Photo
from trapwatch_edge.capture.region import Region
from trapwatch_edge.settings import Settings
from trapwatch_edge.storage import Ledger
from trapwatch_edge.storage.photos import PhotoOutbox

_LATEST = "latest.zip"


class View(NamedTuple):
    facts: CardFacts
    load: Callable[[], Photo]


class _LastPhoto(BaseModel):
    key: ClassVar[str] = "last_photo"

    liner: int = 0
    time: datetime | None = None


class CardPhotos:
    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        limits = 1e6 * settings.picture_quota_mb, 1e6 * settings.service.disk_low_mb
        self.outbox = PhotoOutbox(ledger.folder / "photos", *limits)
        self._ledger, self._is_live = ledger, settings.is_live
        self._region: Sequence[float] = settings.region
        self._every = None if settings.photo_every == "never" else parse_window(settings.photo_every)
        self._is_wanted = False
        self.latest: View | None = None
        with suppress(OSError, ValueError):
            kept = CardPhoto.from_bytes((self.outbox.folder / _LATEST).read_bytes())
            if kept.facts.epoch == ledger.outbox.epoch:
                self.latest = View(kept.facts, lambda: Photo.from_bytes(kept.jpeg, "the last frame"))
        self._on_disk = self.latest and self.latest.facts

    def see(self, view: View | None, is_final: bool = False) -> None:
        """A replay has its next frames at hand, so it waits for the last of each day."""
        before, self.latest = self.latest, view or self.latest
        is_new = bool(view and (not before or view.facts.time != before.facts.time))
        if (before and view and self._every and before.facts.liner != view.facts.liner) or (
            before and view and self._is_due(before) and self._turn(before) != self._turn(view)
        ):
            self._send(before)
        if self.latest and (
            (self._is_wanted and is_new) or ((self._is_live or is_final) and self._is_due(self.latest))
        ):
            self._send(self.latest)
        self._is_wanted &= not is_new

    def request(self) -> None:
        """The latest frame goes, and then the next."""
        self._is_wanted = True
        if self.latest:
            self._send(self.latest, again=True)

    def close(self) -> None:
        """Only the next run can tell whether the latest frame was its liner's last."""
        if self.latest and self.latest.facts != self._on_disk and (content := self._packed(self.latest)):
            self.outbox.write(_LATEST, content)

    def _turn(self, view: View | _LastPhoto) -> tuple[int, float] | None:
        facts = view.facts if isinstance(view, View) else view
        if self._every is None or facts.time is None:
            return None
        return facts.liner, facts.time.timestamp() // self._every.total_seconds()

    def _is_due(self, view: View) -> bool:
        return self._turn(view) != self._turn(self._ledger.note(_LastPhoto))

    def _send(self, view: View, again: bool = False) -> None:
        last = _LastPhoto(liner=view.facts.liner, time=view.facts.time)
        if (again or last != self._ledger.note(_LastPhoto)) and (content := self._packed(view)):
            self.outbox.add(content)
        with self._ledger.transaction():
            self._ledger.keep(last)

    def _packed(self, view: View) -> bytes | None:
        with suppress(PhotoError):
            photo = view.load()
            return CardPhoto(view.facts, full_jpeg(photo, Region.of(photo, self._region).edges)).to_bytes()
        return None
