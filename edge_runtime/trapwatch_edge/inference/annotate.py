"""Draws boxes and their legend on a photo, for a person to check."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageFont

from trapwatch_core.model.bundle import UNKNOWN
from trapwatch_core.vision.photos import Photo
from trapwatch_edge.inference.recogniser import Insect

RED, GREEN, BLUE, PURPLE = "#d00020", "#007a3d", "#1546c8", "#9a1fb0"
_COLOURS = {"pest": RED, "beneficial": GREEN, "other": BLUE}


@dataclass(frozen=True)
class Group:
    """Boxes that share a line of the legend."""

    name: str
    colour: str
    boxes: Sequence[Sequence[float]]
    caption: str = ""  # above each box


def annotate(photo: Photo, insects: Sequence[Insect], roles: Mapping[str, str]) -> Image.Image:
    """Boxes are coloured by role. Bycatch has no caption, or a full card would be all text."""
    groups = []
    for label, _ in Counter(insect.label for insect in insects).most_common():
        role, boxes = roles[label], [insect.box for insect in insects if insect.label == label]
        colour = PURPLE if label == UNKNOWN else _COLOURS[role]
        groups.append(
            Group(label, colour, boxes)
            if role == "other"
            else Group(f"{label} ({role})", colour, boxes, label)
        )
    return draw_groups(photo, groups or [Group("insects", BLUE, [])])


def draw_groups(photo: Photo, groups: Sequence[Group]) -> Image.Image:
    image = Image.fromarray(photo.pixels())
    draw = ImageDraw.Draw(image, "RGBA")
    unit = max(1, round(max(image.size) / 1000))
    font = ImageFont.load_default(10 * unit)
    lines = [f"{len(group.boxes)} {group.name}" for group in groups]
    width = max(draw.textlength(line, font) for line in lines) + 24 * unit
    # The legend is translucent and lies under the boxes, so that it hides no insect.
    draw.rectangle((0, 0, width, (8 + 14 * len(lines)) * unit), (255, 255, 255, 190))
    for row, (group, line) in enumerate(zip(groups, lines, strict=True)):
        top = (6 + 14 * row) * unit
        draw.rectangle((5 * unit, top, 15 * unit, top + 10 * unit), group.colour)
        draw.text((19 * unit, top), line, "black", font)
    for group in groups:
        for x0, y0, x1, y1 in group.boxes:
            draw.rectangle((x0, y0, x1, y1), outline=group.colour, width=unit)
            corner = (x0, max(y0 - 12 * unit, 0))
            draw.text(corner, group.caption, group.colour, font, stroke_width=unit, stroke_fill="white")
    return image
