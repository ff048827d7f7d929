"""Everything between a frame and its outbox rows. Each call is one transaction in the ledger."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta

from trapwatch_core.model.labels import LabelEdits
from trapwatch_core.protocol.messages import Command, Snapshot, State
from trapwatch_core.protocol.rules import RuleSettings
from trapwatch_core.vision.photos import Photo
from trapwatch_edge.alerts.episodes import Alerts
from trapwatch_edge.alerts.maintenance import Lure, Maintenance
from trapwatch_edge.alerts.rules import check_labels, with_overrides
from trapwatch_edge.capture.clock import Jump, system_clock
from trapwatch_edge.capture.frame_check import why_blind
from trapwatch_edge.capture.region import Region
from trapwatch_edge.capture.sources import Frame
from trapwatch_edge.card_photos import View
from trapwatch_edge.commands import carry_out
from trapwatch_edge.counting import Counting, Model
from trapwatch_edge.inference.recogniser import Recogniser
from trapwatch_edge.mqtt.snapshots import snapshot_of
from trapwatch_edge.mqtt.status import state_of
from trapwatch_edge.storage import Ledger
from trapwatch_edge.storage.coverage import Coverage
from trapwatch_edge.storage.timekeeper import Timekeeper
from trapwatch_edge.trap_settings import TrapSettings

log = logging.getLogger(__name__)

_NO_TIME = timedelta(0)


class Pipeline:
    """What it holds in memory is only a copy of the ledger, and is dropped when a transaction fails."""

    def __init__(
        self,
        settings: TrapSettings,
        recogniser: Recogniser,
        ledger: Ledger,
        clock: Callable[[], tuple[datetime, float]] = system_clock,
    ) -> None:
        self._settings = settings
        self._ledger = ledger
        self._maintenance = Maintenance(settings.service, ledger)
        self._time = Timekeeper(ledger, clock, self._redate)
        self._last_frame: tuple[datetime, Region] | None = None
        self._last_arrival = clock()[1]
        self._gaps: deque[timedelta] = deque([_NO_TIME], maxlen=6)  # between the latest frames
        self._loaded: Counting | None = None
        self._last_seen: tuple[datetime, Callable[[], Photo]] | None = None
        self._hub_rules: Sequence[RuleSettings] = ()
        check_labels(settings, ledger.catches.roles_ever() | recogniser.roles)
        self._configure(recogniser)

    def swap(self, recogniser: Recogniser) -> None:
        """Go on with another model. Raises TrapwatchError if the roles or rules do not fit it."""
        check_labels(self._settings, self._ledger.catches.roles_ever() | recogniser.roles)
        before = self._model.recogniser
        try:
            with self._transaction():
                self._configure(recogniser)
                if self._last_seen:
                    self._counting.rename(self._model, self._last_seen[1], self._last_seen[0])
                self._check_rules(self._time.peek())
        except BaseException:
            self._configure(before)
            raise

    def change_rules(self, edited: TrapSettings) -> None:
        """Take the rules and roles of these settings. Raises TrapwatchError if they do not fit the model."""
        settings = self._settings.model_copy(update={"rules": edited.rules, "roles": edited.roles})
        check_labels(settings, self._ledger.catches.roles_ever() | self._model.recogniser.roles)
        self._settings = settings
        self.set_hub_rules(self._hub_rules)

    def set_hub_rules(self, rules: Sequence[RuleSettings], check: bool = True) -> None:
        self._hub_rules = rules
        self._configure(self._model.recogniser)
        if check:
            with self._transaction():
                self._check_rules(self._time.peek())

    def remember(self, view: View) -> None:
        """A frame that was kept from the run before."""
        if view.facts.time == self._ledger.note(Coverage).last_seen:
            self._last_seen = view.facts.time, view.load

    def view(self) -> View | None:
        """The last frame in which the trap could see, if that shows a liner."""
        if self._last_seen and (facts := self._counting.card(self._last_seen[0])):
            return View(facts, self._last_seen[1])
        return None

    def _configure(self, recogniser: Recogniser) -> None:
        roles, settings = with_overrides(recogniser.roles, self._settings.roles), self._settings
        self._alerts = Alerts(settings, self._hub_rules, roles, self._ledger)
        min_score = settings.min_score or recogniser.min_score
        self._model = Model(recogniser, roles, min_score, self._ledger.note(LabelEdits))

    def look_at(self, frame: Frame) -> Counter[str] | None:
        """Returns the change in the totals, or None if the trap could not see."""
        photo = frame.load()
        region = Region.of(photo, self._settings.region)
        with self._transaction() as change:
            time = self._time.date(frame)
            coverage = self._ledger.note(Coverage)
            coverage.disregard_after(time, self._ledger.outbox)
            long_gap = timedelta(seconds=self._counting.parameters.long_gap_seconds)
            if coverage.last_seen and time - coverage.last_seen >= long_gap:
                self._conclude()  # as of the frame before, while all its window was still there

            blind = why_blind(region)
            if not blind and self._last_frame and region.repeats(self._last_frame[1]):
                blind = "frozen"
            blind = blind or self._counting.see(
                self._model, photo, region, frame.digest, time, coverage.last_seen
            )
            if blind and (blind != coverage.blind or frame.uptime is None):  # a camera would say so all night
                log.info("%s: not counted: %s", frame.name, blind)

            gap, coverage.last_frame = time - (coverage.last_frame or time), time
            coverage.gap = gap or coverage.gap
            self._ledger.add_frame(frame)
            self._observe(coverage, time, blind, frame.expect_next)
            if not blind:
                if (gap if frame.expect_next is None else frame.expect_next) >= long_gap:
                    self._counting.conclude(time)
                self._check_rules()
                self._maintenance.check_liner(time, self._counting.covered() / region.area)
            self._maintenance.check_ages(time)
        self._gaps.append(gap)
        self._last_frame, self._last_arrival = (time, region), self._time.read_system()[1]
        self._last_seen = self._last_seen if blind else (time, frame.load)
        return None if blind else change

    def miss(self, time: datetime, reason: str) -> None:
        """The camera gave no frame."""
        with self._transaction():
            time += self._time.now() - self._time.read_system()[0]
            coverage = self._ledger.note(Coverage)
            self._observe(coverage, time, reason, coverage.expect_next)

    def tick(self) -> Counter[str]:
        """For a live source, about once a minute. Returns the change in the totals."""
        with self._transaction() as change:
            now, coverage = self._time.now(), self._ledger.note(Coverage)
            coverage.send_if_due(now, self._ledger.outbox)
            self._ledger.keep(coverage)
            silence = timedelta(seconds=self._time.read_system()[1] - self._last_arrival)
            planned = coverage.expect_next or _NO_TIME
            if silence > 1.5 * max(
                planned, *self._gaps
            ):  # the frame that would confirm a count is not coming
                self._conclude()
            self._maintenance.check_sight(now, coverage, overdue_since=now - silence + planned)
            self._maintenance.check_ages(now)
            self._maintenance.check_disk(now)
        return change

    def finish(self) -> Counter[str]:
        """A replay has ended. Returns the change in the totals."""
        with self._transaction() as change:
            self._conclude()
            coverage = self._ledger.note(Coverage)
            coverage.send(self._ledger.outbox)
            self._ledger.keep(coverage)
        return change

    def start(self) -> None:
        """Bring the alerts in line with rules that were edited, and tell of a ledger that was lost."""
        with self._transaction():
            self._check_rules()
            self._maintenance.check_ledger(self._time.peek())

    def obey(self, command: Command) -> None:
        """Acts once for each id."""
        with self._transaction():
            now = self._time.now()
            if self._ledger.add_command(command.id):
                carry_out(
                    command, now, self._ledger, self._alerts.model_roles, self._maintenance, self._counting
                )
                self._configure(self._model.recogniser)
                self._check_rules(now)

    def snapshot(self) -> Snapshot | None:
        if self._last_frame:
            (time, region), is_blind = self._last_frame, bool(self._ledger.note(Coverage).blind)
        elif self._last_seen:
            time, region, is_blind = (
                self._last_seen[0],
                Region.of(self._last_seen[1](), self._settings.region),
                False,
            )
        else:
            return None
        boxes = [] if is_blind else self._counting.boxes(self._alerts.roles())
        return snapshot_of(self._ledger.outbox.trap, time, region, boxes)

    def state(self, bad_frames: int) -> State:
        recogniser, now = self._model.recogniser, self._time.peek()
        is_unsure = bool(self._loaded and self._loaded.is_unsure)
        return state_of(self._settings, self._ledger, self._alerts, recogniser, now, bad_frames, is_unsure)

    @property
    def _counting(self) -> Counting:
        self._loaded = self._loaded or Counting(self._settings, self._ledger)
        return self._loaded

    @contextmanager
    def _transaction(self) -> Iterator[Counter[str]]:
        """Gives a counter that holds the change in the totals once the block has ended."""
        clock, change = self._time.clock, Counter[str]()
        try:
            with self._ledger.transaction():
                before = self._ledger.catches.totals()
                yield change
                now = self._ledger.catches.totals()
        except BaseException:
            self._loaded, self._time.clock = None, clock
            raise
        for label in before.keys() | now.keys():
            if difference := now.get(label, 0) - before.get(label, 0):
                change[label] = difference

    def _redate(self, jump: Jump) -> None:
        self._ledger.redate(jump)
        self._ledger.keep(jump.applied_to(self._ledger.note(Lure)))
        self._loaded = None

    def _observe(
        self, coverage: Coverage, time: datetime, blind: str | None, expect_next: timedelta | None
    ) -> None:
        # Between two frames, a liner keeps what lands on it. A visitor comes and goes unseen.
        longest_gap = timedelta(days=8) if self._settings.mode in ("sticky", "cards") else timedelta(hours=1)
        coverage.add(time, blind, self._model.recogniser.model_id, longest_gap, self._ledger.outbox)
        coverage.expect_next = expect_next
        self._ledger.keep(coverage)
        self._maintenance.check_sight(time, coverage)

    def _conclude(self) -> None:
        if (time := self._ledger.note(Coverage).last_seen) and self._counting.conclude(time):
            self._check_rules()

    def _check_rules(self, told: datetime | None = None) -> None:
        if time := self._ledger.note(Coverage).last_seen:
            self._alerts.check(time, self._counting.waiting, told)
