"""Makes a time-lapse from one real card: its insects are painted out, and come back in stages."""

import json

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from trapwatch_core.photos import Photo


def labelled_boxes(photo):
    coco = json.loads((photo.parent / "_annotations.coco.json").read_text())
    (image_id,) = (image["id"] for image in coco["images"] if image["file_name"] == photo.name)
    corners = [note["bbox"] for note in coco["annotations"] if note["image_id"] == image_id]
    return np.array([[x, y, x + width, y + height] for x, y, width, height in corners]).round().astype(int)


def _without(card, gone, kept):
    """Each box that is gone gets the colour around it, with a soft edge."""
    pixels = np.array(card)
    mask = np.zeros(pixels.shape[:2], np.uint8)
    for x0, y0, x1, y1 in (gone + np.array([-8, -8, 8, 8])).clip(0):
        around = pixels[max(y0 - 20, 0) : y1 + 20, max(x0 - 20, 0) : x1 + 20]
        pixels[y0:y1, x0:x1] = np.median(around.reshape(-1, 3), axis=0)
        mask[y0 + 3 : y1 - 3, x0 + 3 : x1 - 3] = 255
    for x0, y0, x1, y1 in kept.clip(0):
        mask[y0:y1, x0:x1] = 0
    return Image.composite(
        Image.fromarray(pixels), card, Image.fromarray(mask).filter(ImageFilter.BoxBlur(2))
    )


def write_timelapse(photo, folder, shares, seed=0, shake=12, degrees=1.0):
    """One frame a day with that share of the insects, each shaken, lit and compressed differently."""
    random = np.random.default_rng(seed)
    card = Image.fromarray(Photo.open(photo).pixels())
    boxes = random.permutation(labelled_boxes(photo))
    folder.mkdir(exist_ok=True)
    for day, share in enumerate(shares, start=1):
        there = round(share * len(boxes))
        frame = card if share == 1 else _without(card, boxes[there:], boxes[:there])
        frame = frame.rotate(
            random.uniform(-degrees, degrees),
            Image.Resampling.BICUBIC,
            translate=tuple(random.uniform(-shake, shake, 2)),
            fillcolor=card.getpixel((0, 0)),
        )
        frame = ImageEnhance.Brightness(frame).enhance(random.uniform(0.75, 1.1))
        frame.save(folder / f"2024-07-{day:02}.jpg", quality=int(random.integers(75, 95)))
