"""A hub inside the test's process, and ways to give it messages."""

import base64
import io
import json
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta

from PIL import Image

from daemon.brokers import wait_until
from hub.servers import Web
from trapwatch_core.protocol.broker import BrokerAddress
from trapwatch_core.protocol.listening import LOOPBACK, listen
from trapwatch_core.protocol.messages import COMMANDS, ONLINE, Message, Transfer
from trapwatch_core.protocol.mqtt import connect
from trapwatch_edge.tools.demo.simulated_trap import SimulatedTrap, publication_of
from trapwatch_hub import overview
from trapwatch_hub.database import Database, utc_now
from trapwatch_hub.intake.collector import Source
from trapwatch_hub.intake.reading import Delivery
from trapwatch_hub.intake.storing import store
from trapwatch_hub.server import Options, running_hub

HOUR, DAY = timedelta(hours=1), timedelta(days=1)


def _jpeg():
    file = io.BytesIO()
    Image.new("RGB", (24, 20), "gold").save(file, "JPEG")
    return file.getvalue()


JPEG = _jpeg()
CROP = base64.b64encode(JPEG).decode()


def delivery_of(message, **changes):
    """Changes go into the JSON unchecked."""
    topic, payload, _ = publication_of(message) if isinstance(message, Message) else message
    return Delivery(topic, (json.dumps(json.loads(payload) | changes) if changes else payload).encode())


def feed(database, *messages):
    store(database, [one if isinstance(one, Delivery) else delivery_of(one) for one in messages])


def summary_of(database, name):
    with database.reading() as db:
        return overview.summarise_one(db, name, utc_now())


def lived(name, whiteflies, **options):
    """A trap that caught so many on each of the last days, ending today. None is a day it could not see."""
    trap, now = SimulatedTrap(name, **options), utc_now()
    today = now.replace(hour=0, minute=0, second=0, microsecond=0)
    trap.change_liner(today - (len(whiteflies) - 1) * DAY)
    for back, count in zip(reversed(range(len(whiteflies))), whiteflies, strict=True):
        start = today - back * DAY
        end = min(start + DAY, now)
        for _ in range(count or 0):
            trap.catch(start + (end - start) / 2, crop=CROP)
        trap.watch(start, end, "dark" if count is None else None)
    return trap


class Hub(Web, ExitStack):
    def __init__(self, location, broker, share=None, **options):
        ExitStack.__init__(self)
        listener = self.enter_context(listen(LOOPBACK, 0))
        source = Source(BrokerAddress.parse(broker), share=share)
        Web.__init__(self, self.enter_context(running_hub(location, source, listener, Options(**options))))
        self.database = self.enter_context(closing(Database(location)))

    def hear(self, *traps):
        """All that these traps have to say, straight into the database."""
        feed(self.database, *(message for trap in traps for message in (*trap.events, trap.state())))


@contextmanager
def live(trap, broker, **settings):
    """The real daemon on scripted frames. Yields a function that returns when it has seen some shots."""
    shots, stop = queue.Queue(), threading.Event()

    def frames():
        while not stop.is_set():
            try:
                yield trap.frame(shots.get(timeout=0.02))
                shots.task_done()
            except queue.Empty:
                yield None

    def show(*some):
        for shot in some:
            shots.put(shot)
        wait_until(lambda: not shots.unfinished_tasks or running.done())

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(trap.run, frames=frames(), broker=broker, source="watch:.", **settings)
        try:
            yield show
        finally:
            stop.set()
        running.result()


def publish(broker, messages):
    with closing(connect(BrokerAddress.parse(broker), "publisher")) as connection:
        _send(connection, messages)


def _send(connection, messages):
    batch = [publication_of(one) if isinstance(one, Message) else one for one in messages]
    assert not any(refusal for _, refusal in connection.publish(batch))


@contextmanager
def answering(broker, trap, deaf_to=0):
    """The trap is online and obeys, after missing its first commands. Yields all that reach it."""
    heard, stop = [], threading.Event()

    def answer():
        while not stop.is_set():
            if message := connection.receive(0.05):
                if isinstance(command := COMMANDS.validate_json(message.payload), Transfer):
                    continue
                heard.append(command)
                if len(heard) > deaf_to:
                    _send(connection, [*trap.obey(heard[-1]), trap.state()])

    with closing(connect(BrokerAddress.parse(broker), f"trap {trap.name}")) as connection:
        connection.subscribe(f"trapwatch/{trap.name}/command")
        _send(connection, [trap.availability(ONLINE)])
        thread = threading.Thread(target=answer)
        thread.start()
        try:
            yield heard
        finally:
            stop.set()
            thread.join()
