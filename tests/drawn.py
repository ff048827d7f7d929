"""Small drawn data sets, so that training can be tested in seconds."""

import json

import numpy as np
from PIL import Image, ImageDraw

COLOURS = {"aphid": (30, 140, 30), "mite": (200, 30, 30), "other": (20, 20, 60)}
NOTES = {
    "aphid": ["green and soft", "soft green body", "small and green"],
    "mite": ["red with webbing", "tiny red body", "small and red"],
    "other": ["dark with wings", "big dark body", "small and dark"],
}


def draw_card(seed, size=(256, 192), colour=(20, 20, 20)):
    """A yellow card with six ovals, and their boxes."""
    random = np.random.default_rng(seed)
    image, boxes = Image.new("RGB", size, (235, 210, 10)), []
    for place in random.choice(12, 6, replace=False):
        x, y = np.array([place % 4, place // 4]) * 64 + random.integers(4, 36, 2)
        width, height = random.integers(12, 22, 2)
        ImageDraw.Draw(image).ellipse((x, y, x + width - 1, y + height - 1), colour)
        boxes.append([int(x), int(y), int(x + width), int(y + height)])
    return image, boxes


def write_coco(folder, count=5, **style):
    folder.mkdir(parents=True)
    coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "insect"}]}
    for number in range(count):
        image, boxes = draw_card(number, **style)
        image.save(folder / f"{number}.png")
        coco["images"].append(
            {"id": number, "file_name": f"{number}.png", "width": image.width, "height": image.height}
        )
        coco["annotations"] += [
            {"image_id": number, "category_id": 1, "bbox": [x0, y0, x1 - x0, y1 - y0]}
            for x0, y0, x1, y1 in boxes
        ]
    (folder / "boxes.json").write_text(json.dumps(coco))
    return coco


def draw_crop(label, seed):
    random = np.random.default_rng(seed)
    image = Image.new("RGB", (48, 48), (235, 210, 10))
    for _ in range(3):
        x, y = random.integers(4, 28, 2)
        ImageDraw.Draw(image).ellipse((x, y, *np.add((x, y), random.integers(8, 17, 2))), COLOURS[label])
    return image


def write_class_folders(folder, count=12, first_seed=0):
    for index, label in enumerate(COLOURS):
        (folder / label).mkdir(parents=True)
        for number in range(count):
            draw_crop(label, first_seed + 100 * index + number).save(folder / label / f"{label} {number}.png")
    return folder


def write_captioned(folder, count=14):
    """Class folders, and a CSV that gives each photo a note and puts four of each class in the test split."""
    write_class_folders(folder, count)
    rows = [
        f"{label}/{label} {n}.png,{label},{'test' if n < 4 else 'train'},{notes[n % len(notes)]}"
        for label, notes in NOTES.items()
        for n in range(count)
    ]
    (folder / "labels.csv").write_text("\n".join(["path,label,split,text", *rows]))
    descriptions = [f"{label},,{notes[0]}" for label, notes in NOTES.items()]
    (folder / "classes.csv").write_text("\n".join(["label,role,description", *descriptions]))
    return folder
