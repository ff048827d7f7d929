"""The fault run: does every insect reach the receiver once, whatever fails? Needs mosquitto and GStreamer.

python benchmarks/faults.py [--short] [--seed N] [--small-disk DIR] [FAULT ...]
"""

import argparse
import json
import random
import resource
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil

from fault_rig import Daemon, Scene, rig, settle, start_and_meet, wait_until
from trapwatch_edge.capture.cameras.process import CameraError
from trapwatch_edge.daemon import frames_of
from trapwatch_edge.settings import load_settings

FULL = {"flaps": 200, "kills": 200, "fills": 5, "days": 30, "frames": 20_000, "reopenings": 1000}
SHORT = {"flaps": 3, "kills": 6, "fills": 1, "days": 1, "frames": 200, "reopenings": 6}
MOST_GROWTH_MB = 10


def flapping_broker(folder, options):
    """Absent at the start. Then it is killed: half the time as a backlog pours in, else at random."""
    with rig(folder) as (broker, receiver):
        daemon = Daemon(Scene(options.seed, 12), folder / "state", broker, pause=0.1)
        process = daemon.start()
        wait_until(lambda: daemon.shown.value > 5)
        for flap in range(options.flaps):
            arrived = threading.Event()
            receiver.on_catch = arrived.set
            broker.start()
            if flap % 2:
                time.sleep(random.uniform(0, 0.6))
            else:
                assert arrived.wait(120), "the daemon did not come back"
            broker.stop()
            time.sleep(random.uniform(0, 0.2))
        start_and_meet(broker, receiver)
        return {"broker kills": options.flaps} | settle(daemon, process, receiver)


def killed_daemon(folder, options):
    """A quarter of the kills fall in its start, and the rest while it counts and publishes."""
    with rig(folder) as (broker, receiver):
        start_and_meet(broker, receiver)
        daemon = Daemon(Scene(options.seed, 12), folder / "state", broker)
        for kill in range(options.kills):
            enough, process = daemon.shown.value + random.randint(1, 4), daemon.start()
            if kill % 4:
                wait_until(lambda enough=enough: daemon.shown.value >= enough)
            time.sleep(random.uniform(0, 0.1))
            assert process.is_alive(), "the daemon crashed"
            process.kill()
            process.join()
        return {"daemon kills": options.kills} | settle(daemon, daemon.start(), receiver)


def full_disk(folder, options):
    with (
        rig(folder) as (broker, receiver),
        tempfile.TemporaryDirectory(dir=options.small_disk or folder) as disk,
    ):
        start_and_meet(broker, receiver)
        daemon = Daemon(Scene(options.seed, 12), Path(disk, "state"), broker, pause=0.02)
        process = daemon.start()
        for _ in range(options.fills):
            enough = daemon.shown.value + random.randint(5, 30)
            wait_until(lambda enough=enough: daemon.shown.value > enough and receiver.state)
            with _filled(Path(disk)) if options.small_disk else _unable_to_write(process.pid):
                wait_until(lambda: "cannot write" in str(receiver.state["health"]["blind"]), seconds=120)
            wait_until(lambda: receiver.state["health"]["blind"] is None, seconds=60)
        how = "times filled" if options.small_disk else "times unable to write"
        return {how: options.fills} | settle(daemon, process, receiver)


@contextmanager
def _filled(disk):
    with suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
    yield
    (disk / "filler").unlink()


@contextmanager
def _unable_to_write(pid):
    usual = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, usual[1]))
    yield
    resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)


def weeks_offline(folder, options):
    """A frame every ten minutes of simulated time, with too small a quota for all the pictures."""
    with rig(folder) as (broker, receiver):
        daemon = Daemon(Scene(options.seed, 12), folder / "state", broker, picture_quota_mb=options.days / 20)
        frames = daemon.limit.value = options.days * 144
        process = daemon.start()
        wait_until(lambda: daemon.shown.value == frames, seconds=3600)
        process.terminate()  # so that the receiver is there first, and sees the order
        process.join()
        start_and_meet(broker, receiver)
        score = settle(daemon, daemon.start(), receiver)
        pruned = sum(
            event["kind"] == "catch" and not event["has_picture"] for event in receiver.events.values()
        )
        early = receiver.order[: receiver.order.index("catch")].count("alert")
        score["other faults"] += not pruned or not early
        return {"days": options.days, "pictures pruned": pruned, "alerts before any catch": early} | score


def long_run(folder, options):
    with rig(folder) as (broker, receiver):
        start_and_meet(broker, receiver)
        daemon = Daemon(Scene(options.seed, 200), folder / "state", broker, is_camera=True)
        daemon.limit.value = 0
        process, uses = daemon.start(), []
        for frames in (options.frames // 10, options.frames):
            daemon.limit.value = frames
            wait_until(lambda frames=frames: daemon.shown.value == frames and receiver.state, seconds=3600)
            time.sleep(0.5)
            uses.append(_use(psutil.Process(process.pid)))
        return _with_growth(settle(daemon, process, receiver), *uses)


def reopened_camera(folder, options):
    """GStreamer's test source. One time in five it hangs, and its driver is killed."""

    def camera(tail, timeout):
        settings = {"warm_up": "0.01s", "timeout": timeout}
        source = f"gstreamer:videotestsrc is-live=true pattern=ball animation-mode=wall-time{tail}"
        return frames_of(load_settings(None, {"source": source, "camera": settings}))

    good, hanging = camera("", "30s"), camera(" ! identity sleep-time=1000000000", "0.1s")
    uses, frames, hangs = [], 0, 0
    for number in range(options.reopenings):
        with closing(hanging if number % 5 == 4 else good) as opened:
            try:
                frames += opened.take_one().load().width > 0
            except CameraError:
                hangs += 1
        if number in (options.reopenings // 10, options.reopenings - 1):
            uses.append(_use(psutil.Process()))
    score = {"frames": frames, "hangs": hangs, "other faults": abs(hangs - options.reopenings // 5)}
    return _with_growth(score, *uses)


def _use(process):
    return {
        "MB": round(process.memory_info().rss / 1e6, 1),
        "file handles": process.num_fds(),
        "threads": process.num_threads(),
        "child processes": len(process.children()),
    }


def _with_growth(score, early, late):
    """From a tenth of the way to the end."""
    score["other faults"] += sum(
        late[key] > early[key] + (MOST_GROWTH_MB if key == "MB" else 0) for key in early
    )
    return score | {key: [early[key], late[key]] for key in early}


FAULTS = {
    fault.__name__: fault
    for fault in (flapping_broker, killed_daemon, full_disk, weeks_offline, long_run, reopened_camera)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("faults", nargs="*", metavar="FAULT", help=f"of {', '.join(FAULTS)} (default: all)")
    parser.add_argument("--short", action="store_true", help="small counts, for CI")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--small-disk",
        type=Path,
        metavar="DIR",
        help="a file system to fill to the brim (default: writes are made to fail)",
    )
    options = parser.parse_args()
    vars(options).update(SHORT if options.short else FULL)
    faults = 0
    for name in options.faults or FAULTS:
        random.seed(options.seed)
        with tempfile.TemporaryDirectory() as folder:
            score = FAULTS[name](Path(folder), options)
        faults += sum(score.get(key, 0) for key in ("lost", "counted twice", "other faults"))
        print(json.dumps({"fault": name} | score), flush=True)
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
