"""Takes a burst of frames on an interval, and restarts a camera that fails."""

import logging
import secrets
import time
import zlib
from collections.abc import Generator, Iterator
from dataclasses import replace
from datetime import datetime, timedelta, timezone, tzinfo
from functools import partial

from trapwatch_core.arrays import Pixels
from trapwatch_core.vision.photos import Photo
from trapwatch_edge.capture.cameras.address import CameraAddress
from trapwatch_edge.capture.cameras.hours import ALL_DAY, ActiveHours
from trapwatch_edge.capture.cameras.lamp import Lamp
from trapwatch_edge.capture.cameras.process import CameraError, CameraProcess
from trapwatch_edge.capture.cameras.settings import CameraSettings, seconds_in
from trapwatch_edge.capture.clock import system_clock
from trapwatch_edge.capture.sources import PAUSE_SECONDS, Frame, Missed

log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 1.0, 300.0
_WORTH_CLOSING_SECONDS = 30  # a running camera costs power
_LAMP_RETRY_SECONDS = 10
_REPEATS_OF_A_FROZEN_CAMERA = 2  # a video encoder may repeat a still scene once

_Burst = tuple[list[Frame], CameraError | None]


def _uptime() -> float:
    """A clock that is never set, and that runs on during a suspend."""
    return system_clock()[1]


class Camera:
    """Yields frames without end, Missed for a capture that failed, and None while it waits."""

    def __init__(
        self, address: CameraAddress, settings: CameraSettings, mode: str, zone: tzinfo | None
    ) -> None:
        self.name = str(address)
        self.restarts = 0
        self._process = CameraProcess(*address.driver(settings), seconds_in(settings.timeout))
        self._settings = settings
        self._zone = zone
        # Insects that move need frequent frames.
        self._interval = seconds_in(settings.interval or ("10m" if mode == "sticky" else "2s"))
        self._hours = ActiveHours.parse(settings.active_hours) if settings.active_hours else ALL_DAY
        self._due = _uptime()
        self._is_wanted_now = False
        self._checksum, self._repeats = 0, 0
        self.lamp = Lamp(settings.lamp_on, settings.lamp_off)
        self.lamp.switch_off()

    def capture_soon(self) -> None:
        """Once, whatever the interval and the hours."""
        self._is_wanted_now = True

    def __iter__(self) -> Iterator[Frame | Missed | None]:
        retry_seconds = _FIRST_RETRY_SECONDS
        while True:
            yield from self._wait_until_due()
            self._due, self._is_wanted_now = _uptime() + self._interval, False
            frames, failure = yield from self._take_burst(self._settings.burst)
            if failure:
                log.warning("camera %s: %s; restarting it in %g s", self.name, failure, retry_seconds)
                self._process.close()
                self.restarts += 1
                self._due = _uptime() + retry_seconds
            retry_seconds = (
                min(2 * retry_seconds, _LONGEST_RETRY_SECONDS) if failure else _FIRST_RETRY_SECONDS
            )
            if frames:
                yield from frames[:-1]
                yield replace(frames.pop(), expect_next=self._time_to_next())
                frames.clear()  # they are large, and the next capture may be a day away
            if failure:
                yield Missed(datetime.now(timezone.utc), f"camera {self.name}: {failure}")

    def take_one(self) -> Frame:
        """Now, and waiting for it. Raises CameraError."""
        burst = self._take_burst(1)
        try:
            while True:
                next(burst)
        except StopIteration as end:
            result: _Burst = end.value
        frames, failure = result
        if failure:
            raise CameraError(f"{self.name}: {failure}")
        return frames[0]

    def _take_burst(self, count: int) -> Generator[None, None, _Burst]:
        """The frames, and why it stopped short if it did. The lamp is off before they are used."""
        frames: list[Frame] = []
        must_warm_up = not self._process.is_open or self._settings.lamp_on
        gap = seconds_in(self._settings.burst_gap)
        try:
            if not self._process.is_open:
                yield from self._process.open()
            with self.lamp.lit():
                if must_warm_up:  # for exposure, colour and focus to settle
                    yield from _pause(seconds_in(self._settings.warm_up))
                for number in range(count):
                    yield from _pause(gap if number else 0)
                    rgb = yield from self._process.grab()
                    now, since_boot = system_clock()
                    name = f"{self.name} at {now:%Y-%m-%d %H:%M:%S} UTC"
                    load = partial(Photo.from_array, rgb, name)
                    # Each capture is news, even of the same pixels, or a frozen camera would go unseen.
                    frames.append(
                        Frame(name, now, secrets.token_hex(16), load, since_boot, timedelta(seconds=gap))
                    )
                    self._check_for_repeats(rgb)
        except CameraError as error:
            return frames, error
        return frames, None

    def _check_for_repeats(self, rgb: Pixels) -> None:
        """A working sensor always has noise, except where all is black or all is burnt out."""
        checksum = zlib.crc32(rgb.data)
        is_repeat = checksum == self._checksum and rgb.min() != rgb.max()
        self._checksum, self._repeats = checksum, self._repeats + 1 if is_repeat else 0
        if self._repeats >= _REPEATS_OF_A_FROZEN_CAMERA:
            raise CameraError("frozen on one frame")

    def _time_to_next(self) -> timedelta:
        now = datetime.now(timezone.utc)
        due = now + timedelta(seconds=max(self._due - _uptime(), 0))
        return self._hours.first_moment_from(due, self._zone) - now

    def _wait_until_due(self) -> Iterator[None]:
        """The time is asked for again and again, since the clock may be set meanwhile."""
        lamp_retry = _uptime() + _LAMP_RETRY_SECONDS
        yield None
        while (seconds := self._time_to_next().total_seconds()) > 0 and not self._is_wanted_now:
            if seconds > _WORTH_CLOSING_SECONDS:
                self._process.close()
            if _uptime() > lamp_retry:
                self.lamp.switch_off()
                lamp_retry = _uptime() + _LAMP_RETRY_SECONDS
            yield from _pause(min(seconds, PAUSE_SECONDS))

    def close(self) -> None:
        self.lamp.switch_off()
        self._process.close()


def _pause(seconds: float) -> Iterator[None]:
    end = _uptime() + seconds
    while (left := end - _uptime()) > 0:
        time.sleep(min(left, PAUSE_SECONDS))
        yield None
