"""Makes time-lapses from one real card: its insects are painted out, and come back in stages."""

import json
from dataclasses import dataclass

import numpy as np
import simplejpeg

from trapwatch_core.vision.boxes import centres
from trapwatch_core.vision.photos import Photo


@dataclass(frozen=True)
class Weather:
    """How much each frame differs from the next. All frames have sensor noise and JPEG artefacts."""

    shake: float = 0  # pixels each way
    degrees: float = 0
    light: tuple = (0.95, 1.03)
    shadows: float = 0  # the share of frames that are part in the sun and part in the shade


CALM = Weather()
BREEZY = Weather(shake=6, degrees=0.3, light=(0.85, 1.05))
ROUGH = Weather(shake=12, degrees=1, light=(0.75, 1.1), shadows=0.3)


def labelled_boxes(photo):
    coco = json.loads((photo.parent / "_annotations.coco.json").read_text())
    (image_id,) = (image["id"] for image in coco["images"] if image["file_name"] == photo.name)
    corners = [note["bbox"] for note in coco["annotations"] if note["image_id"] == image_id]
    return np.array([[x, y, x + width, y + height] for x, y, width, height in corners])


class Card:
    """A photo of a card, with its insects in the order of their arrival."""

    def __init__(self, photo, seed=0, scale=1.0):
        import cv2

        self._random = np.random.default_rng(seed)
        self.full = cv2.resize(Photo.open(photo).pixels(), None, None, scale, scale, cv2.INTER_AREA)
        self.boxes = self._random.permutation(labelled_boxes(photo) * scale).round().astype(int).clip(0)
        self._noise = self._random.normal(0, 2, 1_000_003).astype(np.int8)

    def with_insects(self, count):
        """Each box beyond the first `count` gets the colour around it, with a soft edge."""
        import cv2

        painted, mask = self.full.copy(), np.zeros(self.full.shape[:2], np.float32)
        for x0, y0, x1, y1 in (self.boxes[count:] + np.array([-8, -8, 8, 8])).clip(0):
            around = self.full[max(y0 - 20, 0) : y1 + 20 : 2, max(x0 - 20, 0) : x1 + 20 : 2]
            painted[y0:y1, x0:x1] = np.median(around.reshape(-1, 3), axis=0)
            mask[y0 + 3 : y1 - 3, x0 + 3 : x1 - 3] = 1
        for x0, y0, x1, y1 in self.boxes[:count]:
            mask[y0:y1, x0:x1] = 0
        mask = cv2.blur(mask, (5, 5))
        return cv2.blendLinear(painted, self.full, mask, 1 - mask)

    def with_passer_by(self, pixels):
        """Adds a copy of one of the insects, at a free place among the others."""
        x0, y0, x1, y1 = self.boxes[self._random.integers(len(self.boxes))]
        insect, middles = self.full[y0:y1, x0:x1], centres(self.boxes)
        places = middles[self._random.integers(len(middles), size=(50, 2))].mean(axis=1)
        x, y = places[np.linalg.norm(places[:, None] - middles, axis=2).min(axis=1).argmax()].astype(int)
        pixels = pixels.copy()
        place = pixels[y : y + len(insect), x : x + insect.shape[1]]
        place[:] = insect[: len(place), : place.shape[1]]
        return pixels

    def photograph(self, pixels, weather, bump=(0, 0, 0)):
        """A JPEG, and the 2 x 3 matrix from the card to it. `bump` is a shift in x and y, and degrees."""
        import cv2

        random, (height, width) = self._random, pixels.shape[:2]
        degrees = bump[2] + random.uniform(-1, 1) * weather.degrees
        matrix = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
        matrix[:, 2] += bump[:2] + random.uniform(-1, 1, 2) * weather.shake
        if weather.shake or any(bump):
            pixels = cv2.warpAffine(
                pixels, matrix, (width, height), None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE
            )
        light = np.full((48, 48, 3), random.uniform(*weather.light) * random.uniform(0.98, 1.02, 3))
        if random.random() < weather.shadows:
            light[cv2.resize(random.random((4, 4)), (48, 48), interpolation=cv2.INTER_CUBIC) > 0.5] *= 0.6
        light = cv2.resize((200 * light).astype(np.uint8), (width, height))
        noise = np.resize(self._noise.ravel()[random.integers(10_000) :], pixels.shape)
        pixels = cv2.add(cv2.multiply(pixels, light, scale=1 / 200), noise, dtype=cv2.CV_8U)
        return simplejpeg.encode_jpeg(pixels, int(random.integers(80, 93)), colorsubsampling="420"), matrix


def write_timelapse(photo, folder, shares, seed=0):
    """One frame a day with that share of the insects, in rough weather."""
    card = Card(photo, seed)
    folder.mkdir(exist_ok=True)
    for day, share in enumerate(shares, start=1):
        jpeg, _ = card.photograph(card.with_insects(round(share * len(card.boxes))), ROUGH)
        (folder / f"2024-07-{day:02}.jpg").write_bytes(jpeg)
