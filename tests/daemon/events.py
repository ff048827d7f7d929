"""Series of photos of a real card with only a few insects, each with one event that could upset the count."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from functools import partial

import cv2
import numpy as np

from daemon.timelapse import BREEZY, CALM, Card, Weather
from trapwatch_core.vision.boxes import iou, sizes
from trapwatch_core.vision.photos import Photo
from trapwatch_edge.capture.sources import Frame

START = datetime(2024, 7, 1, tzinfo=timezone.utc)
MINUTES, WEEK = timedelta(minutes=10), timedelta(days=7)
DUSK = Weather(light=(0.24, 0.28))


class EmptiedCard(Card):
    """A card with all insects painted out. Those that `detect` is sure of can be stuck on any card."""

    def __init__(self, photo, recogniser, scale=1.0, window=np.s_[:, :]):
        super().__init__(photo, 0, scale)
        whole = Photo.from_array(self.full)
        sure = [one.box for one in recogniser.detect(whole) if one.score >= recogniser.min_score + 0.2]
        sure = np.reshape(sure, (-1, 4))
        sure = sure[(iou(sure[:, None], self.boxes) > 0.2).any(axis=1)]
        alone = sure[(iou(sure[:, None] + (-8, -8, 8, 8), self.boxes) > 0).sum(axis=1) == 1]
        self.insects = [self._cut(box) for box in alone[(sizes(alone) < 110) & (alone.min(axis=1) > 8)]]
        for _ in range(3):  # painting leaves edges that may pass for insects in their turn
            found = recogniser.find(Photo.from_array(self.full), 0.4 * recogniser.min_score).boxes
            self.boxes = np.vstack([self.boxes, found.round().astype(int)])
            self.full, self.boxes = self.with_insects(0), self.boxes[:0]
        self.full = np.ascontiguousarray(self.full[window])
        small = self.full[::16, ::16].astype(int)
        is_yellow = (small[..., 0] - small[..., 2] > 110).astype(np.uint8)
        self.places = np.argwhere(cv2.erode(is_yellow, np.ones((11, 11)), borderValue=0))[:, ::-1] * 16

    def _cut(self, box):
        """How the insect differs from the card under it, on a square with room to turn."""
        x0, y0, x1, y1 = (box + np.array([-6, -6, 6, 6])).astype(int)
        crop = self.full[y0:y1, x0:x1].astype(np.float32)
        crop -= np.median(np.concatenate([crop[0], crop[-1], crop[:, 0], crop[:, -1]]), axis=0)
        ramps = (np.minimum(np.arange(side), np.arange(side)[::-1]) / 5 for side in crop.shape[:2])
        crop *= np.minimum.outer(*ramps).clip(0, 1)[..., None]
        side = int(1.2 * max(crop.shape))
        return np.pad(crop, [((side - n) // 2, (side - n + 1) // 2) for n in crop.shape[:2]] + [(0, 0)])


@dataclass
class Series:
    """Makes the frames of one series. `insects` and `liners` are what a trap should report at its end."""

    card: EmptiedCard
    other_card: EmptiedCard
    supply: list  # of insects to stick on
    random: np.random.Generator
    stuck: list = field(default_factory=list)  # of [insect, x, y, degrees]
    frames: list = field(default_factory=list)
    insects: int = 0
    liners: int = 1

    def __post_init__(self):
        self.weather = (CALM, BREEZY)[self.random.integers(2)]
        self.card._random = self.other_card._random = self.random
        self.unused = [self.supply[index] for index in self.random.permutation(len(self.supply))]
        self.time = START

    def land(self, count=1, place=None, insect=None):
        for _ in range(count):
            places = self.card.places[self.random.integers(len(self.card.places), size=30)]
            free = (p for p in places if all(np.hypot(*(p - one[1:3])) > 110 for one in self.stuck))
            x, y = next(free, places[0]) if place is None else place
            self.stuck.append(
                [self.unused.pop() if insect is None else insect, x, y, self.random.uniform(0, 360)]
            )
        self.insects += count

    def scene(self, strength=1.0):
        pixels = self.card.full.copy()
        for insect, x, y, degrees in self.stuck:
            side = len(insect)
            turned = cv2.warpAffine(
                insect, cv2.getRotationMatrix2D((side / 2,) * 2, degrees, 1), (side, side)
            )
            part = pixels[max(int(y) - side // 2, 0) :, max(int(x) - side // 2, 0) :][:side, :side]
            part[:] = (part + strength * turned[: len(part), : part.shape[1]]).clip(0, 255)
        return pixels

    def shoot(self, pixels=None, times=2, every=MINUTES, weather=None):
        pixels = self.scene() if pixels is None else pixels
        for _ in range(times):
            jpeg, _ = self.card.photograph(pixels, weather or self.weather)
            self.time += every
            self.frames.append(
                Frame("frame", self.time, str(len(self.frames)), partial(Photo.from_bytes, jpeg, "f"))
            )

    def seen_from(self, pixels, degrees, zoom, tilt, shift):
        """Moved at random by up to so much, but with all insects in view."""
        height, width = pixels.shape[:2]
        corners = np.float32([[0, 0], [width, 0], [width, height], [0, height]])
        points = np.float32([[one[1:3] for one in self.stuck]])
        for attempt in range(200):
            shaken = corners + self.random.uniform(-tilt, tilt, (4, 2)) * (width, height)
            scale = self.random.uniform(*zoom) * (1 if attempt < 150 else 0.7)
            turn = cv2.getRotationMatrix2D(
                (width / 2, height / 2), self.random.uniform(-degrees, degrees), scale
            )
            turn[:, 2] += self.random.uniform(-shift, shift, 2) * (width, height)
            matrix = np.vstack([turn, [0, 0, 1]]) @ cv2.getPerspectiveTransform(corners, np.float32(shaken))
            moved = cv2.perspectiveTransform(points, matrix)[0]
            if ((moved > 50) & (moved < (width - 50, height - 50))).all():
                break
        return partial(cv2.warpPerspective, M=matrix, dsize=(width, height), borderValue=(70, 70, 70))


def leaf(series):
    """It hides most of the insects, and one more lands while it is there."""
    height, width = series.card.full.shape[:2]
    edge = np.quantile([one[1] for one in series.stuck], 0.8, method="lower") + 70
    mask = cv2.ellipse(
        np.zeros((height, width), np.float32), (0, height // 2), (int(edge), 3 * height), 0, 0, 360, 1, -1
    )
    green = np.full_like(series.card.full, (50, 110, 40))
    for y in range(-height, height, 110):
        cv2.line(green, (0, y), (width, y + height), (90, 150, 70), 3)
    for _ in range(2):
        series.shoot(cv2.blendLinear(green, series.scene(), mask, 1 - mask))
        series.land()


def cover(series):
    """Of the card's own colour, over all of it or over a half."""
    pixels = series.scene()
    x, y = series.card.places.T
    pixels[: len(pixels) // series.random.integers(1, 3)] = np.median(pixels[y, x], axis=0)
    series.shoot(pixels, 3)


def bump(series):
    view = series.seen_from(series.scene(), degrees=20, zoom=(1, 1), tilt=0, shift=0.25)
    series.shoot(view(series.scene()))
    return view


def upside_down(series):
    view = series.seen_from(series.scene(), degrees=3, zoom=(1, 1), tilt=0, shift=0.02)
    return lambda pixels: cv2.rotate(view(pixels), cv2.ROTATE_180)


def resolution(series):
    """Other pixels, and half the time another shape."""
    height = len(series.card.full)
    margin = min(min(y, height - y) for _, _, y, _ in series.stuck) - 60
    cut, zoom = (
        int(np.clip(margin, 0, height / 8)) * series.random.integers(2),
        series.random.choice([0.75, 1.25]),
    )
    return lambda pixels: cv2.resize(pixels[cut : height - cut], None, None, zoom, zoom, cv2.INTER_AREA)


def dragging(series):
    """The largest insect goes most of its length in each frame, and turns as it goes."""
    large = sorted(series.unused, key=len)[-series.random.integers(1, 6)]
    series.stuck[0][0], series.frames, series.time = large, [], START
    _, x, y, _ = series.stuck[0]
    way = series.card.places.mean(axis=0) - (x, y) + 1
    series.shoot()
    for _ in range(4):
        series.stuck[0][1:3] = series.stuck[0][1:3] + way / np.hypot(*way) * len(large) * 0.45
        series.stuck[0][3] += series.random.uniform(-25, 25)
        series.shoot(times=1)


def fading(series):
    for strength in (0.85, 0.7, 0.55, 0.4, 0.3):
        series.shoot(series.scene(strength), 1, WEEK)
    return False


def rain(series):
    """Two showers, each of which dries."""
    for _ in range(2):
        pixels = series.scene()
        for x, y in series.card.places[series.random.integers(len(series.card.places), size=25)]:
            radius = int(series.random.integers(6, 16))
            part = pixels[y - 20 : y + 20, x - 20 : x + 20]
            rim = cv2.GaussianBlur(
                cv2.circle(np.zeros((40, 40), np.float32), (20, 20), radius, 1, 2), (0, 0), 1.2
            )
            part[:] = part * (1 - 0.3 * rim[..., None])
            cv2.circle(part, (20 - radius // 3,) * 2, radius // 4, (255, 255, 235), -1, cv2.LINE_AA)
        series.shoot(pixels, 3)
        series.shoot(times=3)


def by_hand(series):
    """One photo a week, from another angle and in other light. The insects arrive over the weeks."""
    stuck, series.frames, series.time = series.stuck, [], START
    for share in (0.5, 0.75, 1, 1):
        series.stuck = stuck
        view = series.seen_from(
            series.scene(), degrees=series.random.choice([15, 180]), zoom=(0.8, 1.1), tilt=0.06, shift=0.05
        )
        series.stuck = stuck[: int(np.ceil(share * len(stuck)))]
        pixels = cv2.transform(view(series.scene()), np.diag(series.random.uniform(0.9, 1.05, 3)))
        series.shoot(
            pixels, 1, WEEK + series.random.uniform(-6, 6) * MINUTES, Weather(light=(0.7, 1.05), shadows=0.3)
        )
    return False


def fresh_liner(series):
    """As many other insects on another card, one of them near where the old card had one."""
    near = series.stuck[0][1:3] + series.random.uniform(-40, 40, 2)
    count, series.stuck, series.card = len(series.stuck), [], series.other_card
    is_on_card = np.abs(series.card.places - near).max(axis=1).min() < 80
    series.land(place=near if is_on_card else None)
    series.land(count - 1)
    series.liners = 2


def dusk(series):
    series.land()
    series.shoot(times=3, weather=DUSK)
    series.shoot()


def passer_by(series):
    series.land()
    series.shoot(times=3, every=MINUTES * series.random.choice([0.005, 1]))
    series.stuck.pop()
    series.insects -= 1
    series.shoot(times=1)


EVENTS = [
    leaf,
    cover,
    bump,
    upside_down,
    resolution,
    dragging,
    fading,
    rain,
    by_hand,
    fresh_liner,
    dusk,
    passer_by,
]


def make_series(event, insects, cards, supply, seed):
    """An event may return how the card is seen from then on, or False if it has ended the series."""
    random = np.random.default_rng(seed)
    first, second = random.choice(len(cards), 2, replace=False)
    series = Series(cards[first], cards[second], supply, random)
    if random.random() < 0.5:
        series.shoot(times=1)
    series.land(insects)
    series.shoot()
    if (view := event(series)) is not False:
        series.shoot(view(series.scene()) if view else None)
    return series
