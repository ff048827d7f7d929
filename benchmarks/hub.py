"""How fast a full hub stores catches and serves its pages.

python benchmarks/hub.py                          # SQLite; fills runs/hub-benchmark.db once, and reuses it
python benchmarks/hub.py --db postgres --catches 1000000 --days 40   # a server of its own, which is not kept
"""

import argparse
import base64
import io
import json
import os
import statistics
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from datetime import datetime, timedelta
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from sqlalchemy import Text, cast, delete, func, insert, literal, select, update

from shared import REPOSITORY, RUNS, print_table
from trapwatch_core.protocol.broker import BrokerAddress
from trapwatch_core.protocol.messages import Catch, Event, Observation
from trapwatch_core.protocol.mqtt import Publication, connect
from trapwatch_edge.tools.demo.drawing import draw_card, draw_fly
from trapwatch_edge.tools.demo.simulated_trap import MODEL, ROLES, SimulatedTrap, publication_of
from trapwatch_hub import schema
from trapwatch_hub.database import Database, insert_missing, utc_now
from trapwatch_hub.intake.reading import Delivery
from trapwatch_hub.intake.storing import store
from trapwatch_hub.orders import make_key, public_key
from trapwatch_hub.review.similar import MOST_INDEXED, WIDTH
from trapwatch_hub.review.verdicts import Verdict, review
from trapwatch_hub.tallies import Tally
from trapwatch_hub.traps import zones_of

sys.path.extend([str(REPOSITORY / "tests"), str(REPOSITORY / "tests" / "hub")])
from servers import Started, find_postgres, postgres_server

from daemon.brokers import Mosquitto, find_mosquitto, wait_until

DAY = timedelta(days=1)
ZONES = ("Europe/Amsterdam", "America/Los_Angeles", "Pacific/Auckland")
PAGES = (
    *("/", "/traps/trap-0007", "/traps/trap-0007?by=week", "/review", "/review?trap=trap-0007"),
    *(
        "/review?label=unknown",
        "/review?reviewed=true",
        "/review?order=large",
        "/review?like={like}",
        "/review/groups",
    ),
    *("/photos/1", "/models", "/labels", "/block?name=Block+7", "/report?block=Block+7", "/report"),
    *("/exports", "/api/traps"),
)


class Fleet:
    """Goes on from the last seq that the database holds."""

    def __init__(self, database: Database, size: int) -> None:
        make_key(database)
        with database.reading() as db:
            self.key = public_key(db)
            known = dict(db.execute(select(schema.epochs.c.trap, schema.epochs.c.last_seq)).all())
        self.seqs = {name: known.get(name, 0) for name in (f"trap-{number:04}" for number in range(size))}
        self._random = Random(0)
        crop, fly, jpeg = draw_card(48, 48, self._random), draw_fly(self._random), io.BytesIO()
        crop.paste(fly, (24 - fly.width // 2, 24 - fly.height // 2), fly)
        crop.save(jpeg, "JPEG", quality=85, optimize=True)
        self.crop = base64.b64encode(jpeg.getvalue()).decode()

    def event(self, kind: type[Event], trap: str, time: datetime, **fields: object) -> Publication:
        seq = self.seqs[trap] = self.seqs[trap] + 1
        epoch = f"{trap}-ledger"
        return publication_of(kind(trap=trap, time=time, id=f"{epoch}-{seq}", epoch=epoch, seq=seq, **fields))

    def catches(self, time: datetime) -> Iterator[Publication]:
        """One from each trap, so that a batch touches as many traps as it can."""
        labels = self._random.choices(list(ROLES), (55, 15, 25, 5), k=len(self.seqs))
        same = {"confidence": 0.9, "box": (10, 10, 58, 58), "liner": 1, "model": MODEL, "crop": self.crop}
        for trap, label in zip(self.seqs, labels, strict=True):
            yield self.event(Catch, trap, time, label=label, role=ROLES[label], arrived_after=time, **same)

    def states(self) -> Iterator[Publication]:
        """One trap in five is over its threshold."""
        for number, (name, seq) in enumerate(self.seqs.items()):
            trap = SimulatedTrap(name, zone=ZONES[number % len(ZONES)], key=self.key)
            trap.watch(utc_now(), utc_now())
            state = trap.state()
            rule = state.rules[0].model_copy(update={"raised": number % 5 == 2, "count": 96})
            done = [f"{command:032}" for command in range(50)]
            changes = {"epoch": f"{name}-ledger", "last_seq": seq, "rules": [rule], "commands_done": done}
            changes |= dict.fromkeys(("totals", "on_liner", "last_7_days"), dict.fromkeys(ROLES, 96))
            yield publication_of(state.model_copy(update=changes))


def stored(database: Database) -> int:
    with database.reading() as db:
        return int(db.scalar(select(func.sum(schema.totals.c.caught))) or 0)


def put(database: Database, publications: Iterable[Publication]) -> None:
    store(database, [Delivery(topic, payload.encode()) for topic, payload, _ in publications])


def fill(database: Database, fleet: Fleet, catches: int, days: int) -> None:
    """A photo a day. The hub stores the first day's catches, and the other days are copies of those."""
    a_day = max(1, catches // days // len(fleet.seqs))
    put(database, fleet.states())
    for back in range(days - stored(database) // (a_day * len(fleet.seqs)), 0, -1):
        start = utc_now() - back * DAY
        if back == days:
            put(database, (one for _ in range(a_day) for one in fleet.catches(start + DAY)))
        else:
            copy_first_day(database, fleet, a_day, start + DAY)
        span = {"start": start, "end": start + DAY, "blind": None, "model": MODEL}
        put(database, (fleet.event(Observation, trap, start + DAY, **span) for trap in fleet.seqs))
        print(f"\rfilling: {back - 1} days to go ", end="", file=sys.stderr)
    put(database, fleet.states())


def furnish(database: Database, fleet: Fleet) -> int:
    """Blocks, reviews, a card, and a full index of made-up embeddings. Returns the newest catch."""
    catch, random = schema.catches.c, np.random.default_rng(0)
    with database.writing() as db:
        newest = db.scalar(select(func.max(catch.number)))
        indexed = db.scalar(select(func.max(schema.embeddings.c.catch))) or 0
        for start in range(max(newest - MOST_INDEXED, indexed) + 1, newest + 1, 5000):
            numbers = range(start, min(start + 5000, newest + 1))
            insert_missing(
                db, schema.embeddings, [{"catch": x, "vector": random.bytes(WIDTH)} for x in numbers]
            )
        if indexed:
            return newest
        details = [
            {"trap": x, "display_name": "", "block": f"Block {n // 20}", "crop": ""}
            for n, x in enumerate(fleet.seqs)
        ]
        insert_missing(db, schema.trap_details, details)
        for start in range(1, 5000, 1000):
            review(db, [Verdict(catch=number, label="whitefly") for number in range(start, start + 1000)])
        db.execute(delete(schema.commands))
        trap = SimulatedTrap("trap-0007")
        for row in db.execute(select(catch.id, catch.time).where(catch.trap == trap.name).limit(500)).all():
            trap.catch(row.time, id=row.id)
    draw_card(2048, 1536, Random(0)).save(jpeg := io.BytesIO(), "JPEG")
    put(database, map(publication_of, trap.photo(utc_now(), jpeg.getvalue(), 2048, 1536)))
    return newest


def copy_first_day(database: Database, fleet: Fleet, a_day: int, time: datetime) -> None:
    catch = schema.catches.c
    first_day, seq = catch.number <= a_day * len(fleet.seqs), catch.seq + max(fleet.seqs.values())
    copy = {column.name: column for column in catch if column is not catch.number}
    copy |= {"seq": seq, "id": catch.epoch + "-" + cast(seq, Text), "time": literal(time, schema.Utc)}
    with database.writing() as db:
        new = catch.number > db.scalar(select(func.max(catch.number)))
        db.execute(insert(schema.catches).from_select(list(copy), select(*copy.values()).where(first_day)))
        crops = select(catch.number, literal(base64.b64decode(fleet.crop))).where(new)
        db.execute(insert(schema.crops).from_select(["catch", "jpeg"], crops))
        db.execute(update(schema.epochs).values(last_seq=schema.epochs.c.last_seq + a_day))
        tally = Tally(zones_of(db.execute(select(schema.traps.c["name", "timezone"]))))
        alike = [catch[name] for name in ("trap", "time", "arrived_after", "model", "label", "role")]
        for row in db.execute(select(*alike, func.count().label("caught")).where(new).group_by(*alike)):
            tally.count(row, row.label, row.role, row.caught)
        tally.write(db)
    fleet.seqs = {trap: seq + a_day for trap, seq in fleet.seqs.items()}


def cpu_seconds(hub: Started) -> float:
    return sum(psutil.Process(hub.process.pid).cpu_times()[:2])


def time_storing(hub: Started, database: Database, fleet: Fleet, broker: str, catches: int) -> list[str]:
    """From the first publish to the last commit, with the publisher and the broker on the same cores."""
    batch = [one for _ in range(catches // len(fleet.seqs)) for one in fleet.catches(utc_now())]
    goal = stored(database) + len(batch)
    with closing(connect(BrokerAddress.parse(broker), "benchmark")) as connection:
        began, cpu = time.perf_counter(), cpu_seconds(hub)
        assert not any(refusal for _, refusal in connection.publish(batch))
        wait_until(lambda: time.sleep(0.1) or stored(database) == goal, seconds=600)
        wall, cpu = time.perf_counter() - began, cpu_seconds(hub) - cpu
    return [f"{len(batch):,}", f"{len(batch) / wall:,.0f}", f"{len(batch) / cpu:,.0f}"]


def time_page(hub: Started, path: str, rounds: int) -> list[str]:
    times, cpu = [], cpu_seconds(hub)
    for _ in range(rounds):
        began = time.perf_counter()
        assert hub.ask(path).status == 200
        times.append(time.perf_counter() - began)
    figures = times[0], statistics.median(times), max(times), (cpu_seconds(hub) - cpu) / rounds
    return [f"`{path}`", *(f"{1000 * seconds:,.0f}" for seconds in figures)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--db", default=str(RUNS / "hub-benchmark.db"), help="a file, a URL, or 'postgres'")
    parser.add_argument("--traps", type=int, default=1000)
    parser.add_argument("--catches", type=int, default=5_000_000, help="to fill it with")
    parser.add_argument("--days", type=int, default=200, help="to spread those over")
    parser.add_argument("--timed", type=int, default=50_000, help="catches to send through mosquitto")
    args = parser.parse_args()
    with ExitStack() as stack:
        if args.db == "postgres":
            args.db = stack.enter_context(postgres_server(find_postgres(), durable=True))()
        database = stack.enter_context(closing(Database(args.db)))
        fleet = Fleet(database, args.traps)
        fill(database, fleet, args.catches, args.days)
        like = furnish(database, fleet)
        broker = Mosquitto(find_mosquitto(), Path(stack.enter_context(TemporaryDirectory())))
        broker.start()
        stack.callback(broker.close)
        hub = stack.enter_context(Started("hub", "--broker", broker.url, "--db", args.db))
        crop = len(base64.b64decode(fleet.crop))
        print(f"\n{database.engine.name}: {args.traps:,} traps, {stored(database):,} catches of {crop} bytes")
        print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
        hub.ask(f"/review?like={like}")  # waits for the index, which the hub loads as it starts
        timed = ["Page", "First, ms", "Median, ms", "Slowest, ms", "Hub's CPU, ms"]
        print_table(timed, (time_page(hub, path.format(like=like), 9) for path in PAGES))
        print_table(timed, [time_page(hub, "/exports/weekly.csv?trap=trap-0007", 3)])
        storing = time_storing(hub, database, fleet, broker.url, args.timed)
        print_table(["Catches", "Stored a second", "For each second of the hub's CPU"], [storing])
        print("\nNo trap has sent its state since those catches, so the hub counts each week itself:")
        print_table(timed, [time_page(hub, "/", 3)])
        assert not any(trap["messages_missing"] for trap in json.loads(hub.ask("/api/traps").body))


if __name__ == "__main__":
    main()
