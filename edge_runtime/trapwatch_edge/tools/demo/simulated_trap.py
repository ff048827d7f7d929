"""A trap with no camera and no model: it is told what it caught, and speaks MQTT as a real one does."""

import uuid
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from typing import TypeVar

from trapwatch_core.protocol import messages as m
from trapwatch_core.protocol.mqtt import Publication

SomeEvent = TypeVar("SomeEvent", bound=m.Event)
MODEL = "simulated"
ROLES = {"whitefly": "pest", "Macrolophus": "beneficial", "other insect": "other", "unknown": "other"}
_WEEK = timedelta(days=7)


class SimulatedTrap:
    """Its one rule is `threshold` whiteflies in 7 days."""

    def __init__(self, name: str, threshold: int = 20, zone: str = "UTC") -> None:
        self.name, self.threshold, self.zone = name, threshold, zone
        self.epoch = uuid.uuid4().hex[:16]
        self.events: list[m.Event] = []
        self.catches: dict[str, m.Catch] = {}  # with the labels that hold now
        self.liner = 0
        self.blind: str | None = None
        self.service: list[str] = []
        self._versions: Counter[str] = Counter()
        self._done: list[str] = []
        self._last_seen: datetime | None = None
        self._raised = False

    def add(self, kind: type[SomeEvent], time: datetime, **fields: object) -> SomeEvent:
        seq = len(self.events) + 1
        stamp = {
            "trap": self.name,
            "time": time,
            "id": f"{self.epoch}-{seq}",
            "epoch": self.epoch,
            "seq": seq,
        }
        self.events.append(event := kind.model_validate(stamp | fields))
        return event

    def catch(self, time: datetime, label: str = "whitefly", **fields: object) -> m.Catch:
        usual = {"role": ROLES.get(label, "pest"), "confidence": 0.9, "box": (0, 0, 20, 20), "crop": ""}
        usual |= {"label": label, "liner": self.liner, "model": MODEL, "arrived_after": self._last_seen}
        catch = self.add(m.Catch, time, **usual | fields)
        self.catches[catch.id] = catch
        return catch

    def watch(self, start: datetime, end: datetime, blind: str | None = None) -> None:
        self.add(m.Observation, end, start=start, end=end, blind=blind, model=MODEL)
        self.blind = blind
        if not blind:
            self._last_seen = end
            self._apply_rule(end)

    def change_liner(self, time: datetime, reason: str = "changed") -> None:
        self.liner += 1
        self.add(m.Liner, time, liner=self.liner, reason=reason if self.liner > 1 else "first")
        self.service = []

    def obey(self, command: m.AnyCommand) -> Sequence[m.Event]:
        """Returns the events to publish."""
        known = len(self.events)
        if command.id in self._done:
            return []
        self._done.append(command.id)
        if isinstance(command, m.Resend) and command.epoch == self.epoch:
            return self.events[command.from_seq - 1 : command.to_seq]
        if isinstance(command, m.LinerChanged):
            self.change_liner(command.time, "commanded")
        elif isinstance(command, m.Correct) and command.catch in self.catches:
            self._correct(command)
        return self.events[known:]

    def counted(self) -> list[m.Catch]:
        return [catch for catch in self.catches.values() if catch.role != "debris"]

    def state(self) -> m.State:
        counted = self.counted()
        return m.State(
            trap=self.name,
            time=datetime.now(timezone.utc),
            mode="sticky",
            model=MODEL,
            backend="none",
            liner=self.liner,
            totals=Counter(catch.label for catch in counted),
            on_liner=Counter(catch.label for catch in counted if catch.liner == self.liner),
            last_7_days=self._last_week(),
            roles=ROLES,
            rules=[self._rule()],
            health=m.Health(
                last_frame=self._last_seen,
                last_seen=self._last_seen,
                blind=self.blind,
                bad_frames=0,
                service=self.service,
            ),
            epoch=self.epoch,
            last_seq=len(self.events),
            timezone=self.zone,
            latitude=52.0,
            longitude=4.2,
            commands_done=self._done[-50:],
        )

    def availability(self, word: str) -> Publication:
        return Publication(m.topic_for(m.DEFAULT_PREFIX, self.name, m.AVAILABILITY), word, retain=True)

    def _correct(self, command: m.Correct) -> None:
        if command.version > self._versions[command.catch]:
            self._versions[command.catch] = command.version
            named = {"label": command.label, "role": ROLES.get(command.label, command.role)}
            self.catches[command.catch] = self.catches[command.catch].model_copy(update=named)
            self.add(m.Revision, command.time, catch=command.catch, version=command.version, **named)
            self._apply_rule(command.time)

    def _last_week(self) -> Counter[str]:
        since = (self._last_seen or datetime.now(timezone.utc)) - _WEEK
        return Counter(catch.label for catch in self.counted() if catch.time > since)

    def _rule(self) -> m.RuleState:
        return m.RuleState(
            rule=f"whitefly: {self.threshold} in 7d",
            label="whitefly",
            role="pest",
            count=self._last_week()["whitefly"],
            threshold=self.threshold,
            window="7d",
            raised=self._raised,
        )

    def _apply_rule(self, time: datetime) -> None:
        rule = self._rule()
        if (rule.count >= rule.threshold) != self._raised:
            self._raised = not self._raised
            state, verdict = ("raised", "reaching") if self._raised else ("cleared", "under")
            message = f"whitefly: {rule.count} caught in 7d, {verdict} the threshold of {rule.threshold}"
            self.add(m.Alert, time, state=state, message=message, **rule.model_dump(exclude={"raised"}))


def publication_of(message: m.Message) -> Publication:
    topic = m.topic_for(m.DEFAULT_PREFIX, message.trap, message.kind)
    return Publication(topic, message.to_json(), retain=not isinstance(message, m.Event))
