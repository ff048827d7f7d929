"""Runs a trap over a source of frames, and delivers what it counts."""

import logging
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

from trapwatch_core.errors import PhotoError, TrapwatchError
from trapwatch_core.messages import list_counts
from trapwatch_core.mqtt import BrokerAddress, BrokerError
from trapwatch_edge.courier import Courier
from trapwatch_edge.ledger import Ledger, open_ledger
from trapwatch_edge.recogniser import Recogniser
from trapwatch_edge.settings import Settings
from trapwatch_edge.sources import Frame, Frames, is_video, replay
from trapwatch_edge.trap import Trap

log = logging.getLogger(__name__)

Report = Callable[[object], None]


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
        return f"Frames: {', '.join(frames)}. New catches: {list_counts(self.caught)}"


def frames_of(settings: Settings) -> Frames:
    if settings.source is None:
        raise TrapwatchError("no source: give --source FOLDER_OR_VIDEO, or set source in the settings file")
    source = Path(settings.source)
    if settings.mode == "cards" and is_video(source):
        raise TrapwatchError(
            f"{source}: mode 'cards' takes photos; it would count a video's every frame anew"
        )
    return replay(source, settings.zone)


def run_daemon(settings: Settings, frames: Frames, recogniser: Recogniser, report: Report) -> Outcome:
    """Count until the frames end, then drain the outbox. Problems that do not stop it go to `report`."""
    outcome = Outcome()
    with ExitStack() as stack:
        ledger = stack.enter_context(open_ledger(settings.state_folder, settings.trap_id))
        trap = Trap(settings, recogniser, ledger)
        log.info(
            "trap %s, mode %s, model %s on %s, state in %s",
            *(ledger.outbox.trap, settings.mode, recogniser.model_id, recogniser.backend_name),
            settings.state_folder,
        )
        courier = None
        if settings.broker:
            courier = Courier(BrokerAddress.parse(settings.broker), settings.topic_prefix, ledger.outbox)
            stack.enter_context(closing(courier))

        trap.apply_rules()
        for frame in frames:
            try:
                if isinstance(frame, PhotoError):
                    raise frame
                is_new = _take(frame, trap, ledger, outcome)
            except PhotoError as error:
                outcome.bad += 1
                report(error)
            else:
                if is_new and courier:
                    courier.deliver_if_possible(trap.state(outcome.bad))
        # An emptied folder is normal later on. At the start it is more likely the wrong folder.
        if ledger.last_frame() is None and not outcome.bad:
            raise TrapwatchError(f"{settings.source}: no photos in this folder")

        try:
            if courier:
                courier.deliver(trap.state(outcome.bad))
            else:
                log.info("no broker is set: %d messages wait in the outbox", ledger.outbox.count_waiting())
        except BrokerError as error:
            outcome.delivery_failed = True
            report(f"{error}; {ledger.outbox.count_waiting()} messages are kept for the next run")
    return outcome


def _take(frame: Frame, trap: Trap, ledger: Ledger, outcome: Outcome) -> bool:
    """Show a frame to the trap, unless it has seen it before."""
    if ledger.has_seen(frame):
        outcome.seen_before += 1
        return False
    caught = trap.look_at(frame)
    if caught is None:
        outcome.blind += 1
    else:
        outcome.frames += 1
        outcome.caught += caught
    return True
