"""Labelled photos, from class folders, a CSV, or frames with boxes."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from trapwatch_core.arrays import Pixels
from trapwatch_core.data.frames import read_frames
from trapwatch_core.data.splits import SPLIT_NAMES, split_of
from trapwatch_core.errors import PhotoError, TrapwatchError
from trapwatch_core.model.labels import label_key, new_names
from trapwatch_core.tables import read_table
from trapwatch_core.vision.crops import cut_crops, whole_photo
from trapwatch_core.vision.photos import Photo, expand_folders, photos_in

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Example:
    path: Path
    label: str
    split: str | None = None
    text: str = ""  # about this photo, and written blind to its label
    group: str = ""  # examples of one group stay on one side of a split
    box: tuple[float, ...] | None = None  # None is the whole photo


@dataclass(frozen=True)
class Labelled:
    """Examples with their pixels."""

    examples: list[Example]
    pictures: list[Pixels]

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, indices: Iterable[int]) -> "Labelled":
        chosen = list(indices)
        return Labelled([self.examples[i] for i in chosen], [self.pictures[i] for i in chosen])

    def __add__(self, other: "Labelled") -> "Labelled":
        return Labelled(self.examples + other.examples, self.pictures + other.pictures)

    @property
    def texts(self) -> list[str]:
        return [example.text for example in self.examples]


def read_examples(sources: Sequence[Path], rename: Mapping[str, str] | None = None) -> list[Example]:
    """Everything usable. What is not, is reported by name and left out."""
    examples = [example for source in sources for example in read_source(source)]
    names = new_names({example.label for example in examples}, rename or {})
    examples = [replace(one, label=names[one.label]) for one in examples]
    examples = _with_one_spelling(
        [example for example in examples if example.box or is_readable(example.path)]
    )
    return examples


def read_pictures(examples: Sequence[Example], side: int, full_detail: bool = True) -> list[Pixels]:
    """Each example's pixels as the trap would cut them for a classifier of this input side."""
    pictures: dict[int, Pixels] = {}
    by_photo = defaultdict(list)
    for index, example in enumerate(examples):
        by_photo[example.path].append(index)
    for path, indices in by_photo.items():
        photo = Photo.open(path)
        for index in indices:
            box = examples[index].box
            cut = cut_crops(photo, np.array(box), full_detail)[0] if box else whole_photo(photo, side)
            pictures[index] = cut.copy()  # a view would keep the whole frame in memory
    return [pictures[index] for index in range(len(examples))]


def read_source(source: Path) -> list[Example]:
    if frames := read_frames(source):
        examples = [
            Example(frame.path, label, frame.split, group=frame.path.stem, box=tuple(box))
            for frame in frames
            for label, box in zip(frame.labels, frame.boxes.tolist(), strict=True)
        ]
    elif source.is_file():
        examples = list(_read_csv(source))
    elif (source / "labels.csv").is_file():
        examples = list(_read_csv(source / "labels.csv"))
    else:
        examples = list(_read_class_folders(source))
    if not examples:
        raise TrapwatchError(f"{source}: expected class folders, a CSV of path,label, or frames with boxes")
    return examples


def _read_csv(file: Path) -> Iterator[Example]:
    for row in read_table(file, ["path", "label"]):
        if "count" in row.cells:
            raise TrapwatchError(
                f"{file}: holds counts of whole frames, which only `evaluate BUNDLE` can use"
            )
        if row["split"] and row["split"].lower() not in SPLIT_NAMES:
            raise TrapwatchError(f"{row.place}: the split '{row['split']}' is not train, val or test")
        if not row["label"] or not row.photo.is_file():
            log.warning("%s: left out: %s", row.place, f"no file {row.photo}" if row["label"] else "no label")
            continue
        group = row["group"] or _frame_of(row.photo)
        yield Example(row.photo, row["label"], SPLIT_NAMES.get(row["split"].lower()), row["text"], group)


def _read_class_folders(root: Path) -> Iterator[Example]:
    for path in photos_in(root):
        folders = [name for name in path.relative_to(root).parts[:-1] if name.lower() not in SPLIT_NAMES]
        if folders:
            yield Example(path, folders[0], split_of(path, root), group=_frame_of(path))
        else:
            log.warning("%s: left out: it is in no class folder", path)


def _frame_of(crop: Path) -> str:
    """Crops are commonly named `<frame>_<n>`. A prefix with no digit, as in `IMG_0107`, names no frame."""
    match = re.fullmatch(r"(.*\d.*)_\d{1,4}", crop.stem)
    return match[1] if match else ""


def unlabelled_photos(sources: Sequence[Path]) -> list[Path]:
    paths = [path for path in expand_folders(sources) if is_readable(path)]
    if sources and not paths:
        raise TrapwatchError(f"{sources[0]}: holds no readable photo")
    return paths


def is_readable(path: Path) -> bool:
    try:
        whole_photo(Photo.open(path), 16)
    except PhotoError as error:
        log.warning("%s; left out", error)
        return False
    return True


def _with_one_spelling(examples: list[Example]) -> list[Example]:
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for example in examples:
        spellings[label_key(example.label)][example.label] += 1
    chosen = {key: " ".join(counts.most_common(1)[0][0].split()) for key, counts in spellings.items()}
    for key, counts in spellings.items():
        if len(counts) > 1:
            log.warning("labels %s differ only in case or spaces: all become '%s'", list(counts), chosen[key])
    return [replace(example, label=chosen[label_key(example.label)]) for example in examples]
