"""One connection to an MQTT broker, for traps and their receivers alike.

paho's thread only puts what happens on a queue, since an exception in a callback would end that thread
unnoticed. A lost connection is not reopened: paho would resend from memory what an outbox resends too.
"""

import queue
import secrets
import socket
import ssl
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from trapwatch_core.protocol.broker import NO_LOGIN, BrokerAddress, BrokerError, Login

TOO_LARGE = "Packet too large"
_ANSWER_SECONDS = 10.0
_KEEPALIVE_SECONDS = 30
_SESSION_SECONDS = 90 * 24 * 3600
MOST_IN_FLIGHT = 20  # from us
_MOST_UNACKNOWLEDGED = 5000  # to us, so that a receiver can store many at once
_PACKET_OVERHEAD = 10  # bytes of a PUBLISH that are neither topic nor payload, at most
_MQTT5, _MQTT311 = MQTTProtocolVersion.MQTTv5, MQTTProtocolVersion.MQTTv311
_WITH_WILL, _UNSUPPORTED_PROTOCOL = 4, 132  # MQTT 5 reason codes


class HungUpError(BrokerError):
    """The broker closed the connection."""


class _RefusedError(BrokerError):
    def __init__(self, address: BrokerAddress, reason: ReasonCode, login: Login) -> None:
        hint = "" if login.username else "; no username is set, and so no password was sent"
        super().__init__(f"the broker at {address} refused the connection: {reason}{hint}")
        self.reason = reason


class Publication(NamedTuple):
    topic: str
    payload: str
    retain: bool = False


def connect(
    address: BrokerAddress,
    client_id: str,
    will: Publication | None = None,
    login: Login = NO_LOGIN,
    keep_session: bool = False,
    session_seconds: int = _SESSION_SECONDS,
) -> "Connection":
    """MQTT 5 is tried first, because under 3.1.1 a broker acknowledges even the messages it refuses.

    With `keep_session`, the broker keeps messages for this client id while it is away (under MQTT 5, for
    `session_seconds`), and sends each again at the next connection until `acknowledge` is called.
    """
    protocol = _MQTT5 if _speaks_mqtt5(address, login) else _MQTT311
    return Connection(address, login, protocol, client_id, will, session_seconds if keep_session else 0)


def _speaks_mqtt5(address: BrokerAddress, login: Login) -> bool:
    """Asked with no will and no session, which amqtt misreads in this version and then never answers."""
    probe = partial(Connection, address, login, client_id=f"twprobe{secrets.token_hex(8)}")
    for _ in range(2):  # some old brokers just hang up, but so does a new one that is restarting
        try:
            probe(_MQTT5).close()
            return True
        except _RefusedError as error:  # it may know our own client id, though not the probe's
            return error.reason != _UNSUPPORTED_PROTOCOL
        except HungUpError:
            with suppress(_RefusedError):
                probe(_MQTT311).close()  # raises if it is not there at all
    return False


class Connection:
    """Made by `connect`. One thread at a time may publish or subscribe; another may receive."""

    def __init__(
        self,
        address: BrokerAddress,
        login: Login,
        protocol: MQTTProtocolVersion,
        client_id: str,
        will: Publication | None = None,
        session_seconds: int = 0,
    ) -> None:
        self.address = address
        self.is_mqtt5 = protocol == _MQTT5
        self.protocol_name = "MQTT 5" if self.is_mqtt5 else "MQTT 3.1.1"
        # None on a queue: the connection is gone. Not SimpleQueue, whose shortest timeouts can wait for ever.
        answers: queue.Queue[Any] = queue.Queue()
        inbox: queue.Queue[MQTTMessage | None] = queue.Queue()
        self._answers, self._inbox = answers, inbox

        def note_loss(*_: object) -> None:
            answers.put(None)
            inbox.put(None)

        self._client = client = Client(
            CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if self.is_mqtt5 else not session_seconds,
            protocol=protocol,
            reconnect_on_failure=False,
            manual_ack=session_seconds > 0,
        )
        # No callback refers to self: paho closes its last sockets only when the client is freed.
        client.on_connect = lambda _client, _data, flags, reason, limits: answers.put((reason, limits, flags))
        client.on_publish = lambda _client, _data, mid, reason, _props: answers.put((mid, reason))
        client.on_subscribe = lambda _client, _data, mid, reasons, _props: answers.put((mid, reasons[0]))
        client.on_message = lambda _client, _data, message: inbox.put(message)
        client.on_disconnect = note_loss
        client.connect_timeout = _ANSWER_SECONDS
        login.apply(client, address)
        if will:
            client.will_set(will.topic, will.payload, qos=1, retain=will.retain)
        self._dial(session_seconds)
        try:
            self._await_welcome(login)
        except BaseException:
            self.close()
            raise

    def _dial(self, session_seconds: int) -> None:
        options: dict[str, Any] = {}
        if self.is_mqtt5 and session_seconds:
            session = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            session.SessionExpiryInterval = session_seconds
            session.ReceiveMaximum = _MOST_UNACKNOWLEDGED
            options = {"clean_start": False, "properties": session}
        try:
            self._client.connect(self.address.host, self.address.port, _KEEPALIVE_SECONDS, **options)
            if isinstance(link := self._client.socket(), socket.socket):
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # we wait for each answer
        except ssl.SSLCertVerificationError as error:
            raise BrokerError(f"cannot trust the broker at {self.address}: {error.verify_message}") from error
        except OSError as error:
            reason = error.strerror or error
            raise BrokerError(f"cannot reach the broker at {self.address}: {reason}") from error
        self._client.loop_start()

    def _await_welcome(self, login: Login) -> None:
        try:
            reason, limits, flags = self._next_answer()
        except HungUpError as error:
            guess = "a client certificate that it trusts" if self.address.tls else "mqtts://"
            raise HungUpError(f"{error}; it may want {guess}") from None
        if reason.is_failure:
            raise _RefusedError(self.address, reason, login)
        self.has_session: bool = flags.session_present  # if not, the broker kept nothing for us
        self._largest_packet = getattr(limits, "MaximumPacketSize", 2**28)
        self._most_in_flight = min(getattr(limits, "ReceiveMaximum", MOST_IN_FLIGHT), MOST_IN_FLIGHT)

    @property
    def is_open(self) -> bool:
        return self._client.is_connected()

    def _hung_up(self) -> HungUpError:
        return HungUpError(f"the broker at {self.address} closed the connection")

    def _next_answer(self) -> Any:
        try:
            answer = self._answers.get(timeout=_ANSWER_SECONDS)
        except queue.Empty:
            raise BrokerError(
                f"the broker at {self.address} did not answer in {_ANSWER_SECONDS:g} s"
            ) from None
        if answer is None:
            self._answers.put(None)  # for the next call too
            raise self._hung_up()
        return answer

    def publish(self, batch: Sequence[Publication]) -> Iterator[tuple[int, str | None]]:
        """Send at QoS 1. Yields each index as it is answered, with the reason if it was refused."""
        unanswered: dict[int, int] = {}
        for index, (topic, payload, retain) in enumerate(batch):
            if len(topic.encode()) + len(payload.encode()) + _PACKET_OVERHEAD > self._largest_packet:
                yield index, TOO_LARGE  # the broker would hang up
            else:
                unanswered[self._client.publish(topic, payload, qos=1, retain=retain).mid] = index
            while len(unanswered) >= (self._most_in_flight if index + 1 < len(batch) else 1):
                mid, reason = self._next_answer()
                if mid in unanswered:  # else it answers a batch that was interrupted
                    yield unanswered.pop(mid), str(reason) if reason.is_failure else None

    def send(self, publication: Publication) -> str | None:
        """Publish one message and wait for the answer. Returns the reason if it was refused."""
        ((_, refusal),) = self.publish([publication])
        return refusal

    def subscribe(self, topics: str) -> None:
        _, asked = self._client.subscribe(topics, qos=1)
        answered, reason = self._next_answer()
        while answered != asked:
            answered, reason = self._next_answer()
        if reason.is_failure:
            raise BrokerError(f"the broker at {self.address} refused a subscription to {topics}: {reason}")

    def receive(self, seconds: float | None) -> MQTTMessage | None:
        """The next message on a subscription, if one comes in time. Raises HungUpError after the last."""
        try:
            message = self._inbox.get(timeout=seconds)
        except queue.Empty:
            return None
        if message is None:
            self._inbox.put(None)
            raise self._hung_up()
        return message

    def messages(self) -> Iterator[MQTTMessage]:
        """What arrives on the subscriptions, until the connection ends."""
        while (message := self._inbox.get()) is not None:
            yield message

    def acknowledge(self, message: MQTTMessage) -> None:
        """With `keep_session`: the broker may forget this message. Call it in the order of arrival."""
        self._client.ack(message.mid, message.qos)

    def close(self, with_will: bool = False) -> None:
        """Say goodbye. The broker then discards the will, unless asked not to under MQTT 5."""
        self._client.disconnect(
            ReasonCode(PacketTypes.DISCONNECT, identifier=_WITH_WILL) if with_will else None
        )
        with suppress(AttributeError):  # paho's own race, when its thread ends just before the join
            self._client.loop_stop()
