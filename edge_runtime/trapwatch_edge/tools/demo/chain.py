"""Runs the daemon, and a subscriber that prints what it publishes."""

import threading
from collections import Counter
from contextlib import closing

from trapwatch_core.protocol.broker import BrokerAddress
from trapwatch_core.protocol.messages import AVAILABILITY, OFFLINE, Alert, Catch, Revision, list_counts
from trapwatch_core.protocol.mqtt import Connection
from trapwatch_edge.capture.sources import Frames
from trapwatch_edge.daemon import Outcome, Report, run_daemon
from trapwatch_edge.inference.recogniser import Recogniser
from trapwatch_edge.mqtt.subscriber import Narrator, subscribe
from trapwatch_edge.settings import Settings

_PATIENCE_SECONDS = 60


class _Audience(threading.Thread):
    """Prints and tallies what arrives over MQTT, until the trap goes offline."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(name="subscriber", daemon=True)
        self._connection = connection
        self.labels: dict[str, str | None] = {}  # by catch; None for one that no longer counts
        self.alerts = 0

    def run(self) -> None:
        narrator = Narrator()
        for message in self._connection.messages():
            if line := narrator.describe(message):
                try:
                    print(line, flush=True)
                except BrokenPipeError:  # the main thread meets it too, and ends quietly
                    return
                kind = message.topic.rpartition("/")[2]
                if kind == Catch.kind:
                    catch = Catch.model_validate_json(message.payload)
                    self.labels[catch.id] = catch.label
                elif kind == Revision.kind:
                    revision = Revision.model_validate_json(message.payload)
                    self.labels[revision.catch] = None if revision.role == "debris" else revision.label
                elif kind == Alert.kind:
                    self.alerts += Alert.model_validate_json(message.payload).state == "raised"
                elif kind == AVAILABILITY and message.payload.decode() == OFFLINE:
                    return


def run_chain(settings: Settings, frames: Frames, recogniser: Recogniser, report: Report) -> Outcome:
    with closing(subscribe(BrokerAddress.parse(str(settings.broker)), settings.topic_prefix)) as connection:
        audience = _Audience(connection)
        audience.start()
        outcome = run_daemon(settings, frames, recogniser, report)
        audience.join(_PATIENCE_SECONDS)
    print(f"\n{outcome}")
    counts = Counter(filter(None, audience.labels.values()))
    print(f"Received over MQTT: {list_counts(counts)}. Alerts raised: {audience.alerts}")
    return outcome
