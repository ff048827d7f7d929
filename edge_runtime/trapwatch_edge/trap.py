"""The way of one frame: check it, find insects, keep the new ones, name those, apply the rules."""

import logging
import secrets
from collections import Counter
from datetime import datetime, timedelta, timezone

from trapwatch_core.messages import Catch, Command, Correct, Health, Liner, Revision, Snapshot, State
from trapwatch_core.photos import Photo
from trapwatch_edge import counting
from trapwatch_edge.frame_check import why_blind
from trapwatch_edge.ledger import Ledger
from trapwatch_edge.recogniser import Recogniser
from trapwatch_edge.rules import Alarm, resolve_roles, resolve_rules
from trapwatch_edge.sources import Frame
from trapwatch_edge.thumbnails import small_jpeg, thumbnail
from trapwatch_edge.trap_settings import TrapSettings

log = logging.getLogger(__name__)


class Trap:
    """Keeps nothing between frames but what is in the ledger, so a restart is like any other frame."""

    def __init__(self, settings: TrapSettings, recogniser: Recogniser, ledger: Ledger) -> None:
        self._settings = settings
        self._mode = settings.mode
        self._ledger = ledger
        self._latest: tuple[datetime, Photo] | None = None
        self.swap(recogniser)

    def swap(self, recogniser: Recogniser) -> None:
        """Go on with another model. Raises TrapwatchError if the roles or rules do not fit it."""
        roles = resolve_roles(recogniser.roles, self._settings.roles)
        self._alarm = Alarm(resolve_rules(self._settings.rules, roles), self._ledger)
        self._recogniser, self._roles = recogniser, roles
        self._min_score = self._settings.min_score or recogniser.min_score

    def miss(self, time: datetime, reason: str) -> None:
        """The camera gave no frame."""
        with self._ledger.transaction():
            self._ledger.add_blind_frame(time, f"missed {secrets.token_hex(8)}", reason)

    def tick(self) -> None:
        self.apply_rules()

    def finish(self) -> Counter[str]:
        """A replay has ended. Returns the catches that were still unconfirmed."""
        return Counter()

    def obey(self, command: Command) -> None:
        with self._ledger.transaction():
            if self._ledger.add_command(command.id) and isinstance(command, Correct):
                seq = command.catch.rpartition("-")[2]
                if seq.isdecimal() and self._ledger.correct(int(seq), command.label):
                    fields = command.model_dump(include={"catch", "label", "role", "version"})
                    self._ledger.outbox.add(Revision, datetime.now(timezone.utc), **fields)

    def snapshot(self) -> Snapshot | None:
        if self._latest is None:
            return None
        time, photo = self._latest
        return Snapshot(
            trap=self._ledger.outbox.trap,
            time=time,
            image=small_jpeg(photo.pixels(2), 640),
            width=photo.width,
            height=photo.height,
            boxes=[],
        )

    def look_at(self, frame: Frame) -> Counter[str] | None:
        """Record a frame and all that follows from it in one transaction.

        Returns the new catches by label, or None if the trap could not see.
        """
        photo = frame.load()
        blind = why_blind(photo)
        self._latest = frame.time, photo
        sighting = None if blind else self._sight(photo)
        with self._ledger.transaction():
            if sighting is None:
                blind = blind or "no insects in view where there were some"
                log.info("%s: not counted: %s", frame.name, blind)
                self._ledger.add_blind_frame(frame.time, frame.digest, blind)
                return None
            # A frame that turns up late does not set the rules' clock back.
            now = max(frame.time, self._last_seen() or frame.time)
            self._alarm.clear_lapsed(now)
            caught = self._record(frame, photo, sighting)
            self._alarm.check(now)
        return caught

    def apply_rules(self) -> None:
        """Bring the alerts in line with rules that were edited since the last frame."""
        if now := self._rules_time():
            with self._ledger.transaction():
                self._alarm.check(now)

    def state(self, bad_frames: int) -> State:
        ledger = self._ledger
        now = datetime.now(timezone.utc)
        rules_time = self._rules_time() or now
        last_frame, blind = ledger.last_frame() or (None, None)
        liner = ledger.current_liner()
        return State(
            trap=ledger.outbox.trap,
            time=now,
            mode=self._mode,
            model=self._recogniser.model_id,
            backend=self._recogniser.backend_name,
            liner=liner,
            totals=ledger.totals(),
            on_liner=ledger.counts_on(liner),
            last_7_days=ledger.counts_within(timedelta(days=7), rules_time),
            roles=self._roles,
            rules=self._alarm.states(rules_time),
            health=Health(
                last_frame=last_frame, last_seen=self._rules_time(), blind=blind, bad_frames=bad_frames
            ),
            epoch=ledger.outbox.epoch,
            last_seq=ledger.outbox.last_seq(),
            commands_done=ledger.latest_commands(),
        )

    def _last_seen(self) -> datetime | None:
        """Frames dated in the future are passed over, or one wrong date would silence the rules for good."""
        return self._ledger.last_seen(before=datetime.now(timezone.utc) + timedelta(days=1))

    def _rules_time(self) -> datetime | None:
        """The moment for which the rules were last applied."""
        times = (self._ledger.last_looked_at(), self._last_seen())
        return max(filter(None, times), default=None)

    def _sight(self, photo: Photo) -> counting.Sighting | None:
        if self._mode == "cards":
            return counting.see_another_card(self._recogniser.find(photo, self._min_score))
        found = self._recogniser.find(photo, self._min_score * counting.FAINT_SHARE)
        size = counting.frame_size(photo)
        return counting.see_sticky_liner(found, self._min_score, size, self._ledger.recent_liners())

    def _record(self, frame: Frame, photo: Photo, sighting: counting.Sighting) -> Counter[str]:
        ledger = self._ledger
        previous = ledger.current_liner()
        liner = sighting.liner or ledger.add_liner(frame.time)
        if liner != previous:
            reason = "first" if previous is None else "returned" if sighting.liner else "changed"
            ledger.outbox.add(Liner, frame.time, liner=liner, reason=reason)
            if previous and self._mode == "sticky":
                log.info("%s: the liner was changed; this is liner %d", frame.name, liner)
        ledger.add_frame(frame, counting.KnownLiner(liner, counting.frame_size(photo), sighting.marks))

        # What is on a liner when it first comes into view may have been there for any length of time.
        arrived_after = ledger.last_seen(before=frame.time) if liner == previous else None
        namings = self._recogniser.name(photo, sighting.new)
        caught: Counter[str] = Counter()
        for box, naming in zip(sighting.new.boxes, namings, strict=True):
            role = self._roles[naming.label]
            if role != "debris":
                catch = ledger.outbox.add(
                    Catch,
                    frame.time,
                    label=naming.label,
                    role=role,
                    confidence=round(float(naming.confidence), 3),
                    box=[round(edge) for edge in box.tolist()],
                    liner=liner,
                    model=self._recogniser.model_id,
                    crop=thumbnail(photo, box),
                    arrived_after=arrived_after,
                )
                ledger.add_catch(catch)
                caught[naming.label] += 1
        return caught
