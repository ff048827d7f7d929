"""How soon "show similar" brings up a new species among 5,000 crops: `python benchmarks/similar.py`.

A scripted reviewer starts from one crop. On each page it labels the crops of that species, and then asks
for more like those. The crops are from training splits.
"""

import base64
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from shared import data_folder, print_table
from trapwatch import Photo, Recogniser
from trapwatch_core.data.frames import read_frames
from trapwatch_core.vision.detail import with_margin
from trapwatch_core.vision.photos import photos_in
from trapwatch_core.vision.scoring import hits
from trapwatch_edge.tools.demo.simulated_trap import SimulatedTrap, publication_of
from trapwatch_hub.database import Database, utc_now
from trapwatch_hub.intake.reading import Delivery
from trapwatch_hub.intake.storing import store
from trapwatch_hub.review.similar import Index

PAGE, PAGES, WANTED, IN_ALL = 60, 5, 100, 5000


def crops() -> list[tuple[str, bytes, tuple[int, ...]]]:
    """The species lie among insects from their own cameras, and the rest are from field cards."""
    data, found = data_folder(), []
    with Recogniser() as finder:
        for frame in read_frames(data / "traps-mcphail" / "train")[::3]:
            finds = finder.find(photo := Photo.open(frame.path))
            for box, is_fly in zip(finds.boxes, hits(finds, frame.boxes, 0.3), strict=True):
                found.append(("olive fly" if is_fly else "", *with_margin(photo, box)))
    for folder in sorted(path for path in (data / "crops-4tu").iterdir() if path.is_dir()):
        for crop in map(Photo.open, photos_in(folder)):
            found.append((folder.name, *with_margin(crop, np.array([0, 0, crop.width, crop.height]))))
    found = [found[index] for index in np.random.default_rng(0).permutation(len(found))]
    flies, others = (
        [x for x in found if (x[0] in ("olive fly", "Nesidiocoris")) == own] for own in (True, False)
    )
    found = others + [
        x for name in ("olive fly", "Nesidiocoris") for x in [y for y in flies if y[0] == name][:WANTED]
    ]
    for frame in read_frames(data / "cards-spohf" / "train"):
        photo = Photo.open(frame.path)
        found += [("", *with_margin(photo, box)) for box in frame.boxes[: IN_ALL - len(found)]]
    return found


def labelled_by_page(database: Database, index: Index, own: set[int], first: int) -> list[int]:
    labelled, counts, skipped = [first], [], set()
    with database.reading() as db:
        for _ in range(PAGES):
            ranked = index.most_like(db, labelled[-PAGE:], None, IN_ALL)
            page = [number for number in ranked if number not in labelled and number not in skipped][:PAGE]
            labelled += [number for number in page if number in own]
            skipped |= set() if own & set(page) else set(page)  # with nothing new, turn the page
            counts.append(len(labelled))
    return counts


if __name__ == "__main__":
    trap, index, everything = SimulatedTrap("a"), Index(), crops()
    for _, jpeg, box in everything:
        trap.catch(utc_now(), "other insect", crop=base64.b64encode(jpeg).decode(), crop_box=box)
    with TemporaryDirectory() as folder, closing(Database(str(Path(folder, "db")))) as database:
        store(
            database, [Delivery(topic, text.encode()) for topic, text, _ in map(publication_of, trap.events)]
        )
        while index.extend(database):
            pass
        rows = []
        for name in ("olive fly", "Nesidiocoris"):
            own = [number for number, one in enumerate(everything, 1) if one[0] == name]
            counts = [labelled_by_page(database, index, set(own), first) for first in own[:10]]
            rows.append([f"{name}, of {len(own)}", *(f"{count:.0f}" for count in np.mean(counts, axis=0))])
    print_table(["Labelled after page", *map(str, range(1, PAGES + 1))], rows)
