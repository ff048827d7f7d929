"""Runs a hub: the collector, and the web server beside it."""

import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import uvicorn

from trapwatch_hub.database import Database
from trapwatch_hub.intake.collector import Collector, Source
from trapwatch_hub.web.app import create_app

_PATIENCE_SECONDS = 3


@contextmanager
def running_hub(
    location: str, source: Source, listener: socket.socket, password: str | None
) -> Iterator[str]:
    """Yields its address. By then it has subscribed, unless the broker is away."""
    with ExitStack() as stack:
        database = stack.enter_context(closing(Database(location)))
        collector = Collector(database, source)
        collector.start()
        stack.callback(collector.stop)
        app = create_app(database, collector, password)
        config = uvicorn.Config(
            app, log_level="error", ws="none", timeout_graceful_shutdown=_PATIENCE_SECONDS
        )
        server = uvicorn.Server(config)
        serving = threading.Thread(target=server.run, args=([listener],), name="web", daemon=True)
        collector.tried.wait()
        host, port = listener.getsockname()[:2]
        serving.start()
        try:
            yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        finally:
            server.should_exit = True
            serving.join()
