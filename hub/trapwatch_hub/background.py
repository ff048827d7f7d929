"""The work that a hub does by itself: notifying, indexing crops and pruning."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from trapwatch_hub.database import Database, describe, utc_now
from trapwatch_hub.intake.collector import Collector
from trapwatch_hub.notifications import destinations, notices
from trapwatch_hub.notifications.destinations import Destination
from trapwatch_hub.notifications.sending import send_due
from trapwatch_hub.pruning import prune
from trapwatch_hub.review.similar import Index

log = logging.getLogger(__name__)

Task = tuple[str, float, Callable[[], object]]  # its name, its pause in seconds, and what to do
_CATCH_UP_SECONDS = 180  # after its own outage, a hub has yet to hear the traps that are well
_PATIENCE_SECONDS = 20


def tasks_of(
    database: Database,
    collector: Collector,
    index: Index,
    own: Sequence[Destination],
    url: str,
    quota_bytes: float,
) -> Iterator[Task]:
    def look_for_news() -> None:
        since = collector.receiving_since
        with database.writing() as db:
            destinations.register(db, own)
            if since is not None and time.monotonic() - since > _CATCH_UP_SECONDS:
                notices.of_silence(db, utc_now())
                notices.of_report(db, utc_now())

    yield "index crops", 2, partial(index.extend, database)
    yield "prune", 3600, partial(prune, database, quota_bytes)
    if own:
        yield "look for silent traps", 60, look_for_news
    for destination in own:  # each by itself, so that one that hangs holds up no other
        yield f"notify {destination.name}", 0.5, partial(send_due, database, destination, url)


@contextmanager
def running(tasks: Iterator[Task]) -> Iterator[None]:
    """A task that returns something true has more to do, and goes on at once."""
    stopping = threading.Event()

    def repeat(name: str, pause: float, work: Callable[[], object]) -> None:
        problem = None
        while not stopping.is_set():
            has_more = False
            try:
                has_more, problem = bool(work()), None
            except Exception as error:  # the database may be back soon
                if describe(error) != problem:
                    log.warning("cannot %s: %s", name, problem := describe(error))
            stopping.wait(0 if has_more else pause)

    threads = [threading.Thread(target=repeat, args=task, name=task[0], daemon=True) for task in tasks]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        for thread in threads:
            thread.join(_PATIENCE_SECONDS)
