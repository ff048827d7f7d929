"""The result of a comparison as a table, and as one HTML file with the worst frames."""

import base64
import io
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

import numpy as np
from PIL import Image

from trapwatch_core.files import write_atomically
from trapwatch_core.vision.photos import Photo
from trapwatch_edge.inference.annotate import BLUE, GREEN, PURPLE, RED, Group, annotate, draw_groups
from trapwatch_edge.tools.evaluation.comparison import Compared, Tally, matched, totals

_WORST = 6  # frames
_LONGEST = 2048  # pixels
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
  body { font: 15px/1.45 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }
  td { padding: .2rem .7rem; text-align: right; }
  td:first-child { text-align: left; }
  tr:first-child { font-weight: bold; }
  img { max-width: 100%; }
</style>"""
_NOTE = """<p>Count error is how far each frame's count is off, summed, over the true total. A species is
found only if it is also named rightly. A real insect that has no box counts as false.</p>"""


def figures(tally: Tally) -> dict[str, float | None]:
    return {
        key: getattr(tally, key) for key in ("true", "counted", "found", "missed", "false", "count_error")
    }


def table(tallies: Mapping[str, Tally]) -> list[list[str]]:
    """With a header row."""
    rows = [["Label", "True", "Counted", "Found", "Missed", "False", "Count error"]]
    for label, tally in tallies.items():
        *counts, error = figures(tally).values()
        rows.append(
            [label, *("-" if n is None else str(n) for n in counts), "-" if error is None else f"{error:.1%}"]
        )
    return rows


def write_report(frames: Sequence[Compared], roles: Mapping[str, str], title: str, out: Path) -> None:
    parts = [html_table(table(totals(frames))), _NOTE]
    worst = sorted((frame for frame in frames if frame.mistakes), key=lambda frame: -frame.mistakes)[:_WORST]
    parts.append("<h2>The worst frames</h2>" if worst else "<p>No frame has a mistake.</p>")
    for frame in worst:
        picture, jpeg = _picture(frame, roles), io.BytesIO()
        picture.thumbnail((_LONGEST, _LONGEST))
        picture.save(jpeg, "JPEG", quality=85)
        name, encoded = escape(str(frame.path)), base64.b64encode(jpeg.getvalue()).decode()
        parts += [
            f"<h3>{name}</h3>",
            html_table(table(frame.tallies)),
            f'<img alt="{name}" src="data:image/jpeg;base64,{encoded}">',
        ]
    write_page(title, parts, out)


def write_page(title: str, body: Sequence[str], out: Path) -> None:
    parts = [_HEAD, f"<title>{escape(title)}</title><h1>{escape(title)}</h1>", *body]
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, "\n".join(parts).encode(errors="backslashreplace"))


def html_table(rows: Sequence[Sequence[object]]) -> str:
    lines = ("<tr>" + "".join(f"<td>{escape(str(cell))}" for cell in row) for row in rows)
    return f"<table>{''.join(lines)}</table>"


def _picture(frame: Compared, roles: Mapping[str, str]) -> Image.Image:
    photo, truth = Photo.open(frame.path), frame.truth
    if truth is None:
        return annotate(photo, frame.insects, roles)
    partners = matched(frame.insects, truth.boxes)
    found, misnamed, false = [], [], []
    for insect, partner in zip(frame.insects, partners, strict=True):
        if partner < 0:
            false.append(insect.box)
        elif truth.labels[partner] in roles and truth.labels[partner] != insect.label:
            misnamed.append(insect.box)
        else:
            found.append(insect.box)
    missed = np.delete(truth.boxes, partners[partners >= 0], axis=0).tolist()
    groups = [Group("found", GREEN, found), Group("found, but misnamed", PURPLE, misnamed)]
    return draw_groups(photo, [*groups, Group("missed", RED, missed), Group("false", BLUE, false)])
