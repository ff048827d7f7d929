"""The page that comes with a taught bundle."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

from trapwatch_core.arrays import Pixels
from trapwatch_edge.capture.region import small_jpeg
from trapwatch_edge.tools.evaluation.report import html_table, write_page
from trapwatch_edge.tools.teaching.judging import Verdict

_NOTE = """<p>Named right is the share of a class's insects that get its name; an <i>unknown</i> is wrong.
Really that is the share of all that get its name which deserve it. Each should be at least 80%.</p>"""


def write_report(verdict: Verdict, out: Path) -> None:
    parts = [f"<p>{escape(line)}</p>" for line in verdict.summary()]
    rows = [[x.label, x.role, x.learnt_from, x.recall, x.precision, x.advice] for x in verdict.classes]
    header = ["Class", "Role", "Learnt from", "Named right", "Really that", ""]
    parts += ["<h2>Classes</h2>", html_table([header, *rows]), _NOTE]
    if verdict.lost:
        parts += [
            "<h2>Old classes</h2>",
            html_table([["Class", "Now taken for a new one"], *verdict.lost.items()]),
        ]
    parts += ["<h2>Look-alikes</h2>"] * bool(verdict.look_alikes)
    for pair in verdict.look_alikes:
        parts.append(
            f"<p>{pair.count} of <b>{escape(pair.label)}</b>, taken for <b>{escape(pair.taken_for)}</b>:"
        )
        parts.append(f"<p>{_pictures(pair.mistaken)} beside {_pictures(pair.genuine)}</p>")
    write_page(verdict.bundle.id, parts, out)


def _pictures(crops: Sequence[Pixels]) -> str:
    return " ".join(
        f'<img height="96" alt="" src="data:image/jpeg;base64,{small_jpeg(x, 160)}">' for x in crops
    )
