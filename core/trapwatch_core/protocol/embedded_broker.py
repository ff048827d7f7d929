"""An MQTT 3.1.1 broker inside this process."""

import asyncio
import logging
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from socket import socket
from ssl import SSLContext
from typing import Any

from amqtt.adapters import StreamReaderAdapter, StreamWriterAdapter
from amqtt.broker import Broker
from amqtt.plugins.base import BaseAuthPlugin
from amqtt.session import Session

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.protocol.broker import PASSWORD_VARIABLE, BrokerAddress
from trapwatch_core.protocol.listening import LOOPBACK, Certificate, Password, listen

_REACHED_AT = {"0.0.0.0": LOOPBACK, "::": "::1"}
_LARGEST_PACKET = 16 * 2**20
_MQTT_311, _UNSUPPORTED_VERSION = b"\x04", b"\x20\x02\x00\x01"  # a protocol level, and a CONNACK


class SharedPassword(BaseAuthPlugin):  # type: ignore[misc]
    """Lets in any user name that comes with the password, or everyone if there is none."""

    @dataclass
    class Config:
        password: str = field(default="", repr=False)

    @cached_property
    def _password(self) -> Password:
        return Password(self.config.password)

    async def authenticate(self, *, session: Session) -> bool:
        given = (session.password or "").encode()
        return not self.config.password or await self._password.accepts(given, str(session.remote_address))


class _Reader(StreamReaderAdapter):  # type: ignore[misc]
    """Gives back the bytes that were read ahead, and takes no packet of absurd size."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, ahead: bytes) -> None:
        super().__init__(reader)
        self._hang_up = writer.transport.abort
        self._ahead = ahead

    async def read(self, n: int = -1) -> bytes:
        if not 0 <= n <= _LARGEST_PACKET:
            self._hang_up()
            raise ConnectionResetError("packet too large")
        first, self._ahead = self._ahead[:n], self._ahead[n:]
        return first + bytes(await super().read(n - len(first)))


@contextmanager
def embedded_broker(
    host: str = LOOPBACK, port: int = 0, password: str | None = None, certificate: Certificate | None = None
) -> Iterator[BrokerAddress]:
    """Yields the address for clients on this machine. Port 0 takes a free one.

    With a certificate, `port` takes only TLS. That certificate need not be for localhost, so the address that
    is yielded is then a second one, on loopback.
    """
    logging.getLogger("amqtt").setLevel(logging.CRITICAL)  # it logs a traceback for many a lost client
    started, stop = threading.Event(), threading.Event()
    with ExitStack() as stack:
        listener = stack.enter_context(
            listen(host, port, password, f"give --password-file, or set {PASSWORD_VARIABLE}")
        )
        listeners = [(listener, certificate.context() if certificate else None)]
        if certificate:
            listeners.append((stack.enter_context(listen(LOOPBACK, 0)), None))
        host, port = listeners[-1][0].getsockname()[:2]
        address = BrokerAddress(_REACHED_AT.get(host, host), port)
        thread = stack.enter_context(ThreadPoolExecutor(1))
        serving = thread.submit(asyncio.run, _serve(listeners, password or "", started, stop))
        serving.add_done_callback(lambda _: started.set())
        try:
            started.wait()
            if serving.done():
                raise TrapwatchError(f"cannot start a broker at {address}: {serving.exception()}")
            yield address
        finally:
            stop.set()


async def _serve(
    listeners: list[tuple[socket, SSLContext | None]],
    password: str,
    started: threading.Event,
    stop: threading.Event,
) -> None:
    broker = Broker(
        {
            "listeners": {"default": {"type": "external"}},
            "plugins": {f"{__name__}.SharedPassword": {"password": password}},
        }
    )
    asyncio.get_running_loop().set_exception_handler(_log_unless_timeout)
    await broker.start()
    servers = [await asyncio.start_server(partial(_welcome, broker), sock=x, ssl=tls) for x, tls in listeners]
    started.set()
    await asyncio.to_thread(stop.wait)
    for server in servers:
        server.close()
    await broker.shutdown()


def _log_unless_timeout(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """amqtt times out on each message that a client leaves unacknowledged, which a trap is free to do."""
    if not isinstance(context.get("exception"), TimeoutError):
        loop.default_exception_handler(context)


async def _welcome(broker: Broker, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Turns MQTT 5 down here: amqtt misreads such a greeting if it has a password, and never answers."""
    with closing(writer), suppress(OSError, EOFError, asyncio.LimitOverrunError, asyncio.CancelledError):
        ahead = await reader.readuntil(b"MQTT") + await reader.readexactly(1)
        if ahead.endswith(_MQTT_311):
            stream = _Reader(reader, writer, ahead), StreamWriterAdapter(writer)
            await broker.external_connected(*stream, "default")
        else:
            writer.write(_UNSUPPORTED_VERSION)
