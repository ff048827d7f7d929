"""One connection to an MQTT broker, for the daemon and the subscriber alike.

paho's thread only puts what happens on a queue, since an exception in a callback would end that thread
unnoticed. A lost connection is not reopened: paho would resend from memory what the outbox resends too.
"""

import queue
import socket
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode

from trapwatch_core.errors import TrapwatchError

_CONNECT_SECONDS = 3.0
_ACK_SECONDS = 10.0
_KEEPALIVE_SECONDS = 30
_WITH_WILL, _UNSUPPORTED_PROTOCOL = 4, 132  # MQTT 5 reason codes


class BrokerError(TrapwatchError):
    """The broker cannot be reached, or will not take our messages."""


class _NotMqtt5Error(BrokerError):
    """How a broker that only has 3.1.1 answers: it says so, or hangs up."""


@dataclass(frozen=True)
class BrokerAddress:
    host: str
    port: int

    @classmethod
    def parse(cls, url: str) -> "BrokerAddress":
        if "@" in url:  # not quoted back, since it may hold a password
            raise ValueError("user names and passwords are not supported; expected mqtt://HOST:PORT")
        problem = ValueError(f"expected mqtt://HOST:PORT (TLS and WebSockets are not supported), got {url!r}")
        try:
            parts = urlsplit(url if "://" in url else f"mqtt://{url}")
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        except ValueError:
            raise problem from None
        if parts.scheme != "mqtt" or not host or port == 0 or parts.path.strip("/") or parts.query:
            raise problem
        return cls(host, port or 1883)

    def __str__(self) -> str:
        return f"mqtt://[{self.host}]:{self.port}" if ":" in self.host else f"mqtt://{self.host}:{self.port}"


class Publication(NamedTuple):
    topic: str
    payload: str
    retain: bool = False


def connect(address: BrokerAddress, client_id: str, will: Publication | None = None) -> "Connection":
    """MQTT 5 is tried first, because under 3.1.1 a broker acknowledges even the messages it refuses."""
    protocol = MQTTProtocolVersion.MQTTv5
    try:
        # Asked without the will, which amqtt misreads in this version and then never answers.
        Connection(address, client_id, None, protocol).close()
    except _NotMqtt5Error:
        protocol = MQTTProtocolVersion.MQTTv311
    return Connection(address, client_id, will, protocol)


class Connection:
    def __init__(
        self, address: BrokerAddress, client_id: str, will: Publication | None, protocol: MQTTProtocolVersion
    ) -> None:
        self.address = address
        self.protocol_name = "MQTT 5" if protocol == MQTTProtocolVersion.MQTTv5 else "MQTT 3.1.1"
        self._answers: queue.SimpleQueue[Any] = queue.SimpleQueue()  # None: the connection is gone
        self._inbox: queue.SimpleQueue[MQTTMessage | None] = queue.SimpleQueue()
        client = Client(CallbackAPIVersion.VERSION2, client_id, protocol=protocol, reconnect_on_failure=False)
        client.connect_timeout = _CONNECT_SECONDS
        client.on_connect = lambda _client, _data, _flags, reason, _props: self._answers.put(reason)
        client.on_publish = lambda _client, _data, mid, reason, _props: self._answers.put((mid, reason))
        client.on_subscribe = lambda _client, _data, _mid, reasons, _props: self._answers.put(reasons[0])
        client.on_message = lambda _client, _data, message: self._inbox.put(message)
        client.on_disconnect = lambda *_: self._note_loss()
        if will:
            client.will_set(will.topic, will.payload, qos=1, retain=will.retain)
        self._client = client
        try:
            client.connect(address.host, address.port, _KEEPALIVE_SECONDS)
        except OSError as error:
            raise BrokerError(f"cannot reach the broker at {address}: {error.strerror or error}") from error
        if isinstance(link := client.socket(), socket.socket):
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # we wait for each batch's answer
        client.loop_start()
        try:
            self._await_welcome()
        except BrokerError:
            self.close()
            raise

    @property
    def is_open(self) -> bool:
        return self._client.is_connected()

    def _note_loss(self) -> None:
        self._answers.put(None)
        self._inbox.put(None)

    def _await_welcome(self) -> None:
        reason = self._next_answer(_CONNECT_SECONDS, if_lost=_NotMqtt5Error)
        if reason.is_failure:
            error = _NotMqtt5Error if reason == _UNSUPPORTED_PROTOCOL else BrokerError
            raise error(f"the broker at {self.address} refused the connection: {reason}")

    def _next_answer(self, seconds: float, if_lost: type[BrokerError] = BrokerError) -> Any:
        try:
            answer = self._answers.get(timeout=seconds)
        except queue.Empty:
            raise BrokerError(f"the broker at {self.address} did not answer in {seconds:g} s") from None
        if answer is None:
            raise if_lost(f"the broker at {self.address} closed the connection")
        return answer

    def publish(self, batch: Sequence[Publication]) -> Iterator[tuple[int, str | None]]:
        """Send at QoS 1. Yields each index as it is acknowledged, with the reason if it was refused."""
        if not self.is_open:
            raise BrokerError(f"the broker at {self.address} closed the connection")
        unanswered = {
            self._client.publish(topic, payload, qos=1, retain=retain).mid: index
            for index, (topic, payload, retain) in enumerate(batch)
        }
        while unanswered:
            mid, reason = self._next_answer(_ACK_SECONDS)
            if mid in unanswered:  # else it answers a batch that was interrupted
                yield unanswered.pop(mid), str(reason) if reason.is_failure else None

    def subscribe(self, topics: str) -> None:
        self._client.subscribe(topics, qos=1)
        reason = self._next_answer(_ACK_SECONDS)
        if reason.is_failure:
            raise BrokerError(f"the broker at {self.address} refused a subscription to {topics}: {reason}")

    def messages(self) -> Iterator[MQTTMessage]:
        """What arrives on the subscriptions, until the connection ends."""
        while (message := self._inbox.get()) is not None:
            yield message

    def close(self, with_will: bool = False) -> None:
        """Say goodbye. The broker then discards the will, unless asked not to under MQTT 5."""
        self._client.disconnect(
            ReasonCode(PacketTypes.DISCONNECT, identifier=_WITH_WILL) if with_will else None
        )
        self._client.loop_stop()
