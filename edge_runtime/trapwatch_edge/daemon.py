"""Runs a trap over a source of frames, and between frames does all else: delivery, commands, a new model."""

import logging
import math
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from trapwatch_core.errors import PhotoError, TrapwatchError
from trapwatch_core.protocol.broker import BrokerAddress, BrokerError
from trapwatch_core.protocol.messages import (
    Command,
    ModelPiece,
    PhotoReceipt,
    Resend,
    SignedOrder,
    State,
    TakePhoto,
    TakeSnapshot,
    list_counts,
)
from trapwatch_edge.capture.cameras.address import CameraAddress
from trapwatch_edge.capture.cameras.capture import Camera
from trapwatch_edge.capture.cameras.settings import seconds_in
from trapwatch_edge.capture.sources import Frame, Frames, Missed, is_video, replay
from trapwatch_edge.capture.watched_folder import WatchedFolder
from trapwatch_edge.card_photos import CardPhotos
from trapwatch_edge.inference.recogniser import Recogniser
from trapwatch_edge.mqtt.publisher import Publisher
from trapwatch_edge.pipeline import Pipeline
from trapwatch_edge.settings import WATCH, Settings
from trapwatch_edge.storage import Ledger, open_ledger
from trapwatch_edge.storage.coverage import Coverage
from trapwatch_edge.updates.updater import Updater
from trapwatch_edge.watchdog import Watchdog

log = logging.getLogger(__name__)

Report = Callable[[object], None]

_TICK_SECONDS = 60.0
_STATE_SECONDS = 5.0  # after a frame that brought no news
_FIRST_CONNECTION_SECONDS = 1.0
_DISK_RETRY_SECONDS = 2.0
_HUB_SECONDS = 3.0  # that a replay waits for a hub to answer
_CARDS_SECONDS = 7 * 24 * 3600.0  # between photos of cards


@dataclass
class Outcome:
    """What one run did."""

    frames: int = 0
    blind: int = 0
    seen_before: int = 0
    bad: int = 0
    caught: Counter[str] = field(default_factory=Counter)
    delivery_failed: bool = False

    @property
    def exit_code(self) -> int:
        return 1 if self.bad or self.delivery_failed else 0

    def __str__(self) -> str:
        others = {"blind": self.blind, "seen before": self.seen_before, "unreadable": self.bad}
        frames = [f"{self.frames} counted", *(f"{count} {what}" for what, count in others.items() if count)]
        return f"Frames: {', '.join(frames)}. New catches: {list_counts(+self.caught)}"


def frames_of(settings: Settings) -> Frames:
    if settings.source is None:
        raise TrapwatchError("no source: give --source, or set source in the settings file")
    path, address = Path(settings.source.removeprefix(WATCH)), CameraAddress.parse(settings.source)
    if settings.mode == "cards" and (address or is_video(path)):
        raise TrapwatchError(f"{address or path}: mode 'cards' takes photos; it would count every frame anew")
    if address:
        return Camera(address, settings.camera, settings.mode, settings.zone)
    if not settings.source.startswith(WATCH):
        return replay(path, settings.zone)
    if not path.is_dir():
        raise TrapwatchError(f"{path}: no such folder to watch")
    return WatchedFolder(path, settings.zone)


def run_daemon(
    settings: Settings, frames: Frames, recogniser: Recogniser, report: Report, config: Path | None = None
) -> Outcome:
    """Count until the frames end, then drain the outbox. Problems that do not stop it go to `report`.

    The rules are read again from `config` when it changes.
    """
    with ExitStack() as stack:
        ledger = stack.enter_context(open_ledger(settings.state_folder, settings.trap_id))
        daemon = _Daemon(
            settings, ledger, recogniser, frames if isinstance(frames, Camera) else None, report, config
        )
        stack.enter_context(closing(daemon))
        log.info(
            "trap %s, mode %s, model %s on %s, state in %s",
            *(ledger.outbox.trap, settings.mode, recogniser.model_id, recogniser.backend_name),
            settings.state_folder,
        )
        daemon.start()
        for item in frames:
            daemon.take(item)
        daemon.finish()
    return daemon.outcome


class _Daemon:
    def __init__(
        self,
        settings: Settings,
        ledger: Ledger,
        recogniser: Recogniser,
        camera: Camera | None,
        report: Report,
        config: Path | None,
    ) -> None:
        self.outcome = Outcome()
        self._settings = settings
        self._is_live = settings.is_live
        self._ledger = ledger
        self._pipeline = Pipeline(settings, recogniser, ledger)
        self._camera = camera
        self._report = report
        self._updater = Updater(settings, config, ledger, self._pipeline, recogniser)
        self._photos = CardPhotos(settings, ledger)
        self._is_first_run = not ledger.outbox.last_seq()
        self._publisher = None
        if settings.broker:
            self._publisher = Publisher(
                BrokerAddress.parse(settings.broker),
                settings,
                ledger.outbox,
                self._photos.outbox,
                self._state,
            )
        self._watchdog = Watchdog()
        self._next_tick = 0.0
        every = settings.snapshot_every
        self._snapshot_seconds = math.inf if every == "never" else seconds_in(every)
        self._snapshot_due = math.inf if every == "never" else 0.0
        self._has_new_view = False
        self._disk_problem: str | None = None
        self._broker_problem: str | None = None

    def start(self) -> None:
        with self._writing():
            if self._photos.latest:
                self._pipeline.remember(self._photos.latest)
            self._updater.orders.start()
            self._pipeline.start()
        if self._publisher:  # commands that wait at the broker go before the first frame
            self._publisher.deliver_some(patience=_FIRST_CONNECTION_SECONDS)
        elif self._is_live:
            log.info("no broker is set: messages wait in the outbox")
        self._do_chores()

    def take(self, item: Frame | PhotoError | Missed | None) -> None:
        if item is None:
            if time.monotonic() >= self._next_tick:
                self._next_tick = time.monotonic() + _TICK_SECONDS
                with self._writing():
                    self._photos.outbox.make_room()
                    self._note("while waiting for a frame", self._pipeline.tick())
                    self._photos.see(self._pipeline.view())
        else:
            while not self._store(item):  # held, since a watched folder offers each photo only once
                self._do_chores()
                time.sleep(_DISK_RETRY_SECONDS)
            with self._writing():
                self._photos.see(self._pipeline.view())
        self._do_chores()

    def finish(self) -> None:
        # An emptied folder is normal later on. At the start it is more likely the wrong folder.
        if self._ledger.last_frame() is None and not self.outcome.bad:
            raise TrapwatchError(f"{self._settings.source}: no photos in this folder")
        self.outcome.caught.update(self._pipeline.finish())
        self._photos.see(self._pipeline.view(), is_final=True)
        waiting = self._ledger.outbox.count_waiting
        if not (publisher := self._publisher):
            log.info("no broker is set: %d messages wait in the outbox", waiting())
            return
        if self._has_new_view and self._snapshot_due < math.inf:
            self._send_snapshot(publisher)
        try:
            publisher.refresh_state()
            publisher.deliver_all()
            # A broker that has forgotten this trap has no commands for it, until a hub sends them again.
            patience = 0 if publisher.has_session or self._is_first_run else _HUB_SECONDS
            while self._obey_commands(
                publisher, _HUB_SECONDS if self._updater.orders.state().wanted else patience
            ):
                publisher.deliver_all()
                patience = min(patience, _HUB_SECONDS / 6)
            problem = publisher.problem
        except BrokerError as error:
            problem = str(error)
        if problem:
            self.outcome.delivery_failed = True
            self._report(f"{problem}; {waiting()} messages are kept for the next run")

    def close(self) -> None:
        with ExitStack() as stack:  # the camera and its lamp go first, and a failure skips none
            for part in (self._photos, self._updater, self._publisher, self._camera):
                if part:
                    stack.callback(part.close)

    def _store(self, item: Frame | PhotoError | Missed) -> bool:
        """False if the disk would not take it."""
        with self._writing():
            try:
                if isinstance(item, PhotoError):
                    raise item
                if isinstance(item, Missed):
                    self._pipeline.miss(item.time, item.reason)
                elif self._ledger.has_seen(item):
                    self.outcome.seen_before += 1
                    return True
                else:
                    self._look_at(item)
                if self._disk_problem:
                    log.info("the ledger can be written again")
                    self._disk_problem = None
            except PhotoError as error:
                self.outcome.bad += 1
                self._report(error)
            if self._publisher:
                self._publisher.refresh_state(within=_STATE_SECONDS)
            return True
        return False

    def _look_at(self, frame: Frame) -> None:
        caught = self._pipeline.look_at(frame)
        self._has_new_view = True
        if caught is None:
            self.outcome.blind += 1
        else:
            self.outcome.frames += 1
            self._note(frame.name, caught)

    def _note(self, when: str, change: Counter[str]) -> None:
        self.outcome.caught.update(change)
        if +change and self._is_live:
            log.info("%s: caught %s", when, list_counts(+change))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """A full disk ends a replay, which can be run again. A live trap says so and waits."""
        try:
            yield
        except sqlite3.OperationalError as error:
            if not self._is_live:
                raise
            if not self._disk_problem:
                self._disk_problem = f"cannot write the ledger: {error}"
                self._report(f"{self._disk_problem}; counting waits until there is room")
                if self._publisher:
                    self._publisher.refresh_state()

    def _do_chores(self) -> None:
        self._watchdog.feed()
        has_news = False
        try:
            with self._writing():
                has_news = self._updater.look_at_files()
        except TrapwatchError as error:
            has_news = True
            self._report(error)
        if not (publisher := self._publisher):
            return
        if has_news:
            publisher.refresh_state()
        with self._writing():
            self._obey_commands(publisher)
        if self._has_new_view and time.monotonic() >= self._snapshot_due:
            self._send_snapshot(publisher)
        publisher.deliver_some()
        if self._is_live and publisher.problem != self._broker_problem:
            self._broker_problem = publisher.problem
            log.warning("%s", publisher.problem or "the broker takes our messages again")

    def _obey_commands(self, publisher: Publisher, patience: float = 0) -> bool:
        """Whether there were any within so many seconds."""
        were_any = False
        for command in publisher.commands(patience):
            were_any = True
            if isinstance(command, PhotoReceipt):
                self._photos.outbox.go_on_from(command.file, command.resend_from)
            elif isinstance(command, ModelPiece):
                if self._updater.orders.take_piece(command):
                    publisher.refresh_state()
            else:
                publisher.refresh_state()
                if command.id not in self._ledger.latest_commands():
                    self._carry_out(command, publisher)
                self._pipeline.obey(command)
        return were_any

    def _carry_out(self, command: Command, publisher: Publisher) -> None:
        """The commands that do not act on the counts. The others are the pipeline's."""
        if isinstance(command, Resend) and command.epoch == self._ledger.outbox.epoch:
            publisher.send_again(command.from_seq, command.to_seq)
        elif isinstance(command, SignedOrder):
            self._updater.orders.take(command)
        elif isinstance(command, TakePhoto):
            self._photos.request()
        elif isinstance(command, TakeSnapshot):
            self._send_snapshot(publisher)
            self._snapshot_due = 0.0  # the next frame goes too
        if self._camera and isinstance(command, TakePhoto | TakeSnapshot):
            self._camera.capture_soon()

    def _send_snapshot(self, publisher: Publisher) -> None:
        self._has_new_view = False
        self._snapshot_due = time.monotonic() + self._snapshot_seconds
        if snapshot := self._pipeline.snapshot():
            publisher.retain(snapshot)

    def _state(self) -> State:
        state = self._pipeline.state(self.outcome.bad)
        health = {
            "blind": self._disk_problem or state.health.blind,
            "delivery": self._publisher.refused if self._publisher else [],
            "camera_restarts": self._camera.restarts if self._camera else 0,
            "rules_problem": self._updater.rules_problem,
        }
        more = {"orders": self._updater.orders.state(), "photos_sent": self._photos.outbox.sent_in_full()}
        return state.model_copy(
            update={
                "health": state.health.model_copy(update=health),
                "quiet_seconds": self._quiet_seconds(),
                **more,
            }
        )

    def _quiet_seconds(self) -> float | None:
        """A replay is run again when there are more photos."""
        if self._is_live:
            return None
        gap = self._ledger.note(Coverage).gap
        return _CARDS_SECONDS if self._settings.mode == "cards" or not gap else abs(gap.total_seconds())
