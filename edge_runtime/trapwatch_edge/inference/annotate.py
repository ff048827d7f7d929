"""Draws named boxes on a photo, for a person to check."""

from collections import Counter
from collections.abc import Mapping, Sequence

from PIL import Image, ImageDraw, ImageFont

from trapwatch_core.vision.photos import Photo
from trapwatch_edge.inference.recogniser import Insect

_COLOURS = {"pest": "#d00020", "beneficial": "#007a3d", "other": "#1546c8"}


def annotate(photo: Photo, insects: Sequence[Insect], roles: Mapping[str, str]) -> Image.Image:
    """Boxes are coloured by role. Bycatch has no caption, or a full card would be all text."""
    image = Image.fromarray(photo.pixels())
    draw = ImageDraw.Draw(image)
    unit = max(1, round(max(image.size) / 1000))
    font = ImageFont.load_default(10 * unit)
    for insect in insects:
        role = roles[insect.label]
        draw.rectangle(insect.box, outline=_COLOURS[role], width=unit)
        if role != "other":
            corner = (insect.box[0], max(insect.box[1] - 12 * unit, 0))
            draw.text(corner, insect.label, _COLOURS[role], font, stroke_width=unit, stroke_fill="white")
    for line, (label, count) in enumerate(Counter(insect.label for insect in insects).most_common()):
        corner = (6 * unit, (6 + 14 * line) * unit)
        draw.text(
            corner, f"{count} {label}", _COLOURS[roles[label]], font, stroke_width=unit, stroke_fill="white"
        )
    return image
