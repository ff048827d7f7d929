"""An MQTT broker inside this process, reachable from this machine only."""

import asyncio
import logging
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from amqtt.broker import Broker

from trapwatch_core.errors import TrapwatchError
from trapwatch_edge.broker import BrokerAddress

_LOOPBACK = "127.0.0.1"


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((_LOOPBACK, 0))
        return int(probe.getsockname()[1])


@contextmanager
def embedded_broker() -> Iterator[BrokerAddress]:
    # It warns about each client that tries MQTT 5 first, as ours do.
    logging.getLogger("amqtt").setLevel(logging.CRITICAL)
    address = BrokerAddress(_LOOPBACK, _free_port())
    started, stop = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as thread:
        serving = thread.submit(asyncio.run, _serve(address, started, stop))
        serving.add_done_callback(lambda _: started.set())
        try:
            started.wait()
            if serving.done():
                raise TrapwatchError(f"cannot start a broker at {address}: {serving.exception()}")
            yield address
        finally:
            stop.set()


async def _serve(address: BrokerAddress, started: threading.Event, stop: threading.Event) -> None:
    broker = Broker(
        {
            "listeners": {"default": {"type": "tcp", "bind": f"{address.host}:{address.port}"}},
            "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
        }
    )
    await broker.start()
    started.set()
    await asyncio.to_thread(stop.wait)
    await broker.shutdown()
