"""Everything between a frame and its outbox rows. Each call is one transaction in the ledger."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from trapwatch_core.model.labels import known_spelling
from trapwatch_core.protocol.messages import (
    Command,
    Correct,
    Health,
    LinerChanged,
    LureChanged,
    Snapshot,
    State,
)
from trapwatch_edge.alerts.episodes import Alarm
from trapwatch_edge.alerts.maintenance import MEGABYTE, Lure, Service
from trapwatch_edge.alerts.rules import resolve_roles
from trapwatch_edge.capture.clock import Jump, system_clock
from trapwatch_edge.capture.frame_check import why_blind
from trapwatch_edge.capture.sources import Frame
from trapwatch_edge.counting.cards import Cards
from trapwatch_edge.counting.mode import CannotSeeError, Caught, Mode
from trapwatch_edge.counting.naming import Model
from trapwatch_edge.counting.sticky import Sticky
from trapwatch_edge.counting.visits import Visits
from trapwatch_edge.counting.whole_frame import WholeFrame
from trapwatch_edge.inference.recogniser import Recogniser
from trapwatch_edge.mqtt.snapshots import snapshot_of
from trapwatch_edge.observation import Watch
from trapwatch_edge.seeing.shot import Glimpse, Shot
from trapwatch_edge.storage import Ledger
from trapwatch_edge.timekeeper import Timekeeper
from trapwatch_edge.trap_settings import TrapSettings

log = logging.getLogger(__name__)

_MODES: dict[str, Callable[[TrapSettings, Model, Ledger], Mode]] = {
    "sticky": Sticky,
    "visits": Visits,
    "cards": Cards,
    "whole-frame": WholeFrame,
}
# Between two frames, a liner keeps what lands on it. A visitor comes and goes unseen.
_LONGEST_GAP = {"sticky": timedelta(days=8), "cards": timedelta(days=8)}
_LONGEST_GAP_FOR_VISITS = timedelta(hours=1)
_WRONG_DATE = timedelta(days=1)  # ahead of the clock
_SAME_CHANGE = timedelta(hours=1)  # a liner change that was noticed this long before its command
_SPARE_BYTES = 4 * MEGABYTE  # kept free inside the ledger for counts, when the disk is low


class Trap:
    """What it holds in memory is only a copy of the ledger, and is dropped when a transaction fails."""

    def __init__(
        self,
        settings: TrapSettings,
        recogniser: Recogniser,
        ledger: Ledger,
        clock: Callable[[], tuple[datetime, float]] = system_clock,
    ) -> None:
        self._settings = settings
        self._zone_name = settings.zone_name
        self._ledger = ledger
        self._service = Service(settings.service, ledger)
        self._time = Timekeeper(ledger, clock)
        self._last_frame: Glimpse | None = None
        self._last_arrival = clock()[1]
        self._loaded_mode: Mode | None = None
        self.swap(recogniser)

    def swap(self, recogniser: Recogniser) -> None:
        """Go on with another model. Raises TrapwatchError if the roles or rules do not fit it."""
        roles = resolve_roles(recogniser.roles, self._settings.roles)
        self._alarm = Alarm(self._settings, roles, self._ledger)
        self._model = Model(recogniser, roles, self._settings.min_score or recogniser.min_score)
        self._loaded_mode = None

    def look_at(self, frame: Frame) -> Counter[str] | None:
        """Returns the new catches by label, or None if the trap could not see."""
        photo = frame.load()
        with self._transaction():
            time = self._date(frame)
            watch = self._ledger.note(Watch)
            watch.disregard_after(max(time, self._time.read_system()[0]) + _WRONG_DATE, self._ledger.outbox)
            before = watch.last_seen
            shot = Shot.of(photo, self._settings.region, time, before if before and before <= time else None)
            try:
                caught, blind = self._see(shot), None
            except CannotSeeError as error:
                caught, blind = [], str(error)
                if blind != watch.blind or frame.uptime is None:  # a camera would say so all night
                    log.info("%s: not counted: %s", frame.name, blind)
            self._ledger.add_frame(frame)
            watch.last_frame = time
            self._observe(watch, time, blind, frame.expect_next)
            if watch.last_seen and not blind:
                self._record(caught, shot, before, watch.last_seen)
                self._service.check_liner(time, self._mode.covered() / shot.area)
        self._last_frame, self._last_arrival = shot.glimpse(), self._time.read_system()[1]
        return None if blind else _by_label(caught)

    def miss(self, time: datetime, reason: str) -> None:
        """The camera gave no frame."""
        with self._transaction():
            time += self._now() - self._time.read_system()[0]
            watch = self._ledger.note(Watch)
            self._observe(watch, time, reason, watch.expect_next)

    def tick(self) -> None:
        """For a live source, about once a minute."""
        with self._transaction():
            now, watch = self._now(), self._ledger.note(Watch)
            watch.send_if_due(now, self._ledger.outbox)
            self._ledger.keep(watch)
            silence = timedelta(seconds=self._time.read_system()[1] - self._last_arrival)
            self._service.check_sight(
                now, watch, overdue_since=now - silence + (watch.expect_next or timedelta(0))
            )
            self._service.check_ages(now)
            if (
                self._service.check_disk(now)
                and (lack := _SPARE_BYTES - self._ledger.catches.spare_bytes()) > 0
            ):
                self._ledger.catches.prune_pictures(self._ledger.catches.picture_bytes() - lack)

    def finish(self) -> Counter[str]:
        """A replay has ended. Returns the catches that had no second frame."""
        with self._transaction():
            caught = self._mode.finish()
            self._add(caught)
            self._check_rules()
            watch = self._ledger.note(Watch)
            watch.send(self._ledger.outbox)
            self._ledger.keep(watch)
        return _by_label(caught)

    def apply_rules(self) -> None:
        """Bring the alerts in line with rules that were edited since the last frame."""
        with self._transaction():
            self._check_rules()

    def obey(self, command: Command) -> None:
        """Acts once for each id."""
        with self._transaction():
            now = self._now()
            if not self._ledger.add_command(command.id):
                return
            if isinstance(command, Correct):
                self._correct(command, now)
            elif isinstance(command, LinerChanged):
                self._change_liner(min(command.time, now))
            elif isinstance(command, LureChanged):
                self._service.change_lure(min(command.time, now))
                self._service.check_ages(now)
            self._check_rules()

    def snapshot(self) -> Snapshot | None:
        if not self._last_frame:
            return None
        boxes = [] if self._ledger.note(Watch).blind else self._mode.boxes()
        return snapshot_of(self._ledger.outbox.trap, self._last_frame, boxes)

    def state(self, bad_frames: int) -> State:
        ledger, settings, recogniser = self._ledger, self._settings, self._model.recogniser
        watch, liner, now = ledger.note(Watch), ledger.liners.current(), self._time.peek()
        rules_time = watch.last_seen or now
        return State(
            trap=ledger.outbox.trap,
            time=now,
            mode=settings.mode,
            model=recogniser.model_id,
            backend=recogniser.backend_name,
            liner=liner.number if liner else None,
            totals=ledger.catches.totals(),
            on_liner=ledger.catches.on_liner(liner.number) if liner else {},
            last_7_days=ledger.catches.between(rules_time - timedelta(days=7), rules_time),
            roles=self._alarm.roles(),
            rules=self._alarm.states(rules_time),
            health=Health(
                last_frame=watch.last_frame,
                last_seen=watch.last_seen,
                blind=watch.blind,
                bad_frames=bad_frames,
                service=self._service.raised(),
            ),
            epoch=ledger.outbox.epoch,
            last_seq=ledger.outbox.last_seq(),
            timezone=self._zone_name,
            latitude=settings.latitude,
            longitude=settings.longitude,
            commands_done=ledger.latest_commands(),
        )

    @property
    def _mode(self) -> Mode:
        if self._loaded_mode is None:
            self._loaded_mode = _MODES[self._settings.mode](self._settings, self._model, self._ledger)
        return self._loaded_mode

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        clocks = self._time.clocks
        try:
            with self._ledger.transaction():
                yield
        except BaseException:
            self._loaded_mode, self._time.clocks = None, clocks
            raise

    def _date(self, frame: Frame) -> datetime:
        return self._follow(*self._time.date(frame))

    def _now(self) -> datetime:
        return self._follow(*self._time.now())

    def _follow(self, time: datetime, jump: Jump | None) -> datetime:
        if jump:
            log.warning("the clock jumped by %s; what it dated is moved along", jump.by)
            self._ledger.redate(jump)
            self._ledger.keep(jump.applied_to(self._ledger.note(Lure)))
            self._loaded_mode = None
        return time

    def _see(self, shot: Shot) -> list[Caught]:
        if blind := why_blind(shot.sketch):
            raise CannotSeeError(blind)
        if self._last_frame and shot.glimpse().repeats(self._last_frame):
            raise CannotSeeError("frozen")
        return self._mode.see(shot)

    def _observe(
        self, watch: Watch, time: datetime, blind: str | None, expect_next: timedelta | None
    ) -> None:
        longest_gap = _LONGEST_GAP.get(self._settings.mode, _LONGEST_GAP_FOR_VISITS)
        watch.add(time, blind, self._model.recogniser.model_id, longest_gap, self._ledger.outbox)
        watch.expect_next = expect_next
        self._ledger.keep(watch)
        self._service.check_sight(time, watch)
        self._service.check_ages(time)

    def _record(self, caught: list[Caught], shot: Shot, before: datetime | None, now: datetime) -> None:
        """What this frame confirms is weighed as of the one before, while all its window was still there."""
        earlier = [one for one in caught if one.find.time != shot.time]
        self._add(earlier)
        if earlier and before:
            self._alarm.check(before)
        if len(earlier) < len(caught):
            self._alarm.clear_lapsed(now)
            self._add([one for one in caught if one.find.time == shot.time])
        self._alarm.check(now)

    def _add(self, caught: list[Caught]) -> None:
        for find, liner in caught:
            self._ledger.catches.add(find, liner)
        if caught:
            self._ledger.catches.prune_pictures(int(self._settings.picture_quota_mb * MEGABYTE))

    def _check_rules(self) -> None:
        if now := self._ledger.note(Watch).last_seen:
            self._alarm.check(now)

    def _correct(self, command: Correct, now: datetime) -> None:
        """The trap's own spelling and role hold for a label that it knows."""
        label = known_spelling(command.label, self._alarm.roles()) or command.label
        role = self._model.roles.get(label, command.role)
        try:
            self._ledger.catches.correct(command.catch, label, role, command.version, now)
        except KeyError:
            log.warning("cannot correct catch %r: it is not in this ledger", command.catch)

    def _change_liner(self, time: datetime) -> None:
        current = self._ledger.liners.current()
        if current and current.since >= time - (
            _SAME_CHANGE if current.reason == "changed" else timedelta(0)
        ):
            return  # the frames have shown it already
        self._add(self._mode.change_liner(time))
        self._service.check_liner(time, 0)
        self._service.check_ages(time)


def _by_label(caught: list[Caught]) -> Counter[str]:
    return Counter(one.find.label for one in caught)
