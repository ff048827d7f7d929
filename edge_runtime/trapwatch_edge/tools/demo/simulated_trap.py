"""A trap with no camera and no model: it is told what it caught, and speaks MQTT as a real one does."""

import base64
import uuid
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from typing import Literal, TypeVar

from trapwatch_core.model.bundle import checksum
from trapwatch_core.protocol import messages as m
from trapwatch_core.protocol.card_photo import CardFacts, CardPhoto
from trapwatch_core.protocol.mqtt import Publication
from trapwatch_core.protocol.orders import Order, open_order
from trapwatch_core.protocol.windows import is_in_window
from trapwatch_edge.tracking.state import STILL

SomeEvent = TypeVar("SomeEvent", bound=m.Event)
MODEL = "simulated"
ROLES = {"whitefly": "pest", "Macrolophus": "beneficial", "other insect": "other", "unknown": "other"}
_WEEK = timedelta(days=7)


class SimulatedTrap:
    """Its one rule is `threshold` whiteflies in 7 days."""

    def __init__(self, name: str, threshold: int = 20, zone: str = "UTC", key: str | None = None) -> None:
        """Without a hub's `key`, it is a trap from before hubs signed orders."""
        self.orders = m.Orders(key=key) if key else None
        self._source: Literal["file", "hub"] = "file"
        self._own_threshold = threshold
        self._lure_since: datetime | None = None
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
        elif isinstance(command, m.Correct) and (command.catch in self.catches or command.added):
            self._correct(command)
        elif isinstance(command, m.LureChanged):
            self._lure_since = command.time
        elif isinstance(command, m.SignedOrder) and self.orders:
            self._follow(open_order(command, self.orders.key, self.name), command.time)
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
            model_labels=list(ROLES),
            lure_since=self._lure_since,
            orders=self.orders,
            commands_done=self._done[-50:],
        )

    def photo(self, time: datetime, jpeg: bytes, width: int, height: int) -> list[m.PhotoPiece]:
        """Of the liner that is in it, as that was at this time."""
        boxes = {id: x.box for id, x in self.catches.items() if x.liner == self.liner and x.time <= time}
        facts = CardFacts(
            epoch=self.epoch,
            liner=self.liner,
            time=time,
            width=width,
            height=height,
            boxes=boxes,
            pose=list(STILL),
        )
        content = CardPhoto(facts, jpeg).to_bytes()
        same = {"trap": self.name, "time": time, "file": checksum(content), "size": len(content)}
        return [
            m.PhotoPiece.model_validate(
                same | {"offset": at, "data": base64.b64encode(content[at : at + m.PIECE_BYTES])}
            )
            for at in range(0, len(content), m.PIECE_BYTES)
        ]

    def availability(self, word: str) -> Publication:
        return Publication(m.topic_for(m.DEFAULT_PREFIX, self.name, m.AVAILABILITY), word, retain=True)

    def _follow(self, order: Order, time: datetime) -> None:
        assert self.orders
        refusal = "This trap is simulated, and runs no model" if order.model else None
        self.orders = m.Orders(key=self.orders.key, serial=order.serial, refusal=refusal)
        counts = [rule.count for rule in order.rules if (rule.label, rule.window) == ("whitefly", "7d")]
        self.threshold, self._source = (counts[-1], "hub") if counts else (self._own_threshold, "file")
        self._apply_rule(time)

    def _correct(self, command: m.Correct) -> None:
        if (added := command.added) and command.catch not in self.catches:
            self.catch(
                added.time,
                id=command.catch,
                box=added.box,
                liner=added.liner,
                model=m.PERSON,
                arrived_after=None,
            )
        if command.version > self._versions[command.catch]:
            self._versions[command.catch] = command.version
            named = {"label": command.label, "role": ROLES.get(command.label, command.role)}
            self.catches[command.catch] = self.catches[command.catch].model_copy(update=named)
            self.add(m.Revision, command.time, catch=command.catch, version=command.version, **named)
            self._apply_rule(command.time)

    def _last_week(self) -> Counter[str]:
        end = self._last_seen or datetime.now(timezone.utc)
        return Counter(x.label for x in self.counted() if is_in_window(x.time, x.arrived_after, _WEEK, end))

    def _rule(self) -> m.RuleState:
        return m.RuleState(
            rule=f"whitefly: {self.threshold} in 7d",
            label="whitefly",
            role="pest",
            count=self._last_week()["whitefly"],
            threshold=self.threshold,
            window="7d",
            raised=self._raised,
            source=self._source,
        )

    def _apply_rule(self, time: datetime) -> None:
        rule = self._rule()
        if (rule.count >= rule.threshold) != self._raised:
            self._raised = not self._raised
            state, verdict = ("raised", "reaching") if self._raised else ("cleared", "under")
            message = f"whitefly: {rule.count} caught in 7d, {verdict} the threshold of {rule.threshold}"
            self.add(
                m.Alert,
                time,
                state=state,
                message=message,
                **rule.model_dump(exclude={"raised", "source", "idle"}),
            )


def publication_of(message: m.Message) -> Publication:
    topic = m.topic_for(m.DEFAULT_PREFIX, message.trap, message.kind)
    return Publication(topic, message.to_json(), retain=isinstance(message, m.State | m.Snapshot))
