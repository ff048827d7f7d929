"""Runs a hub: the collector, the work in the background, and the web server."""

import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import uvicorn

from trapwatch_core.protocol.listening import Certificate
from trapwatch_hub import background, orders
from trapwatch_hub.database import Database
from trapwatch_hub.intake.collector import Collector, Source
from trapwatch_hub.notifications.destinations import Destination, register
from trapwatch_hub.review.similar import Index
from trapwatch_hub.web.access import Parts
from trapwatch_hub.web.app import create_app

_PATIENCE_SECONDS = 3


@dataclass(frozen=True)
class Options:
    password: str | None = None
    certificate: Certificate | None = None
    url: str | None = None  # at which people reach it, for the links in messages
    destinations: Sequence[Destination] = ()
    quota_gb: float = 20


@contextmanager
def running_hub(location: str, source: Source, listener: socket.socket, options: Options) -> Iterator[str]:
    """Yields its address. By then it has subscribed, unless the broker is away."""
    host, port = listener.getsockname()[:2]
    certificate, index = options.certificate, Index()

    def address_at(host: str) -> str:
        return f"{'https' if certificate else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"

    url = (options.url or address_at(socket.gethostname() if host in ("0.0.0.0", "::") else host)).rstrip("/")
    with ExitStack() as stack:
        database = stack.enter_context(closing(Database(location)))
        orders.make_key(database)
        with database.writing() as db:
            register(db, options.destinations)
        collector = Collector(database, source)
        collector.start()
        stack.callback(collector.stop)
        tasks = background.tasks_of(
            database, collector, index, options.destinations, url, 1e9 * options.quota_gb
        )
        stack.enter_context(background.running(tasks))
        config = uvicorn.Config(
            create_app(Parts(database, collector, index, options.destinations), options.password),
            log_level="error",
            ws="none",
            timeout_graceful_shutdown=_PATIENCE_SECONDS,
            ssl_certfile=certificate.cert_file if certificate else None,
            ssl_keyfile=certificate.key_file if certificate else None,
        )
        server = uvicorn.Server(config)
        serving = threading.Thread(target=server.run, args=([listener],), name="web", daemon=True)
        collector.tried.wait()
        serving.start()
        try:
            yield address_at(host)
        finally:
            server.should_exit = True
            serving.join()
