"""One HTML file, with its pictures inside it."""

import base64
import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader
from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from sklearn.metrics import auc, confusion_matrix, roc_curve

from trapwatch_core.arrays import Pixels
from trapwatch_train.evaluation.metrics import reliability
from trapwatch_train.evaluation.outcome import Outcome

_MISTAKES_SHOWN = 24


def write_report(outcome: Outcome, title: str, out: Path) -> None:
    labels = list(outcome.roles)
    matrix = confusion_matrix(outcome.truth, outcome.scores.argmax(axis=1), labels=range(len(labels)))
    with rc_context(
        {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
    ):
        charts = {
            "ROC curves": _roc(outcome),
            "Calibration": _calibration(outcome),
            **dict(_learning(outcome)),
        }
    template = Environment(loader=PackageLoader(__package__, "."), autoescape=True).get_template(
        "report.html"
    )
    page = template.render(
        title=title,
        metrics=outcome.metrics(),
        charts=charts,
        labels=labels,
        matrix=matrix.tolist(),
        mistakes=list(_mistakes(outcome)),
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(page, "utf-8")


def _figure() -> Figure:
    return Figure((5.4, 4), layout="constrained")


def _address(picture: Figure | Image.Image) -> str:
    buffer = io.BytesIO()
    if isinstance(picture, Figure):
        picture.savefig(buffer, format="png", dpi=130)
    else:
        picture.save(buffer, "png")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def thumbnail_address(pixels: Pixels) -> str:
    return _address(ImageOps.contain(Image.fromarray(pixels), (160, 160)))


def _roc(outcome: Outcome) -> str:
    figure, truth = _figure(), outcome.truth
    axes = figure.subplots()
    for number, label in enumerate(outcome.roles):
        if 0 < (truth == number).sum() < len(truth):
            false, true, _ = roc_curve(truth == number, outcome.scores[:, number])
            axes.plot(false, true, "-" if number < 10 else "--", label=f"{auc(false, true):.3f} {label}")
    axes.set(xlabel="Share of the other classes taken for it", ylabel="Share of the class found")
    if axes.lines:
        axes.legend(loc="lower right", fontsize=7, title="AUC")
    return _address(figure)


def _calibration(outcome: Outcome) -> str:
    figure = _figure()
    axes = figure.subplots()
    confidence, accuracy, counts = reliability(outcome.scores, outcome.truth)
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.scatter(confidence, accuracy, 12 + 400 * counts / counts.sum())
    axes.set(xlabel="Confidence (a dot's area shows its number of photos)", ylabel="Accuracy")
    return _address(figure)


def _learning(outcome: Outcome) -> Iterator[tuple[str, str]]:
    for stage, curve in outcome.curves.items():
        figure, names = _figure(), [name for name in curve[0] if name != "step"]
        rows = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
        for axes, name in zip(rows, names, strict=True):
            axes.plot([point["step"] for point in curve], [point[name] for point in curve], ".-")
            axes.set_ylabel(name.replace("_", " "))
        rows[-1].set_xlabel("Step")
        yield f"Learning curve: {stage}", _address(figure)


def _mistakes(outcome: Outcome) -> Iterator[dict[str, object]]:
    """The surest first."""
    answers, confidence = outcome.scores.argmax(axis=1), outcome.scores.max(axis=1)
    wrong = np.flatnonzero(answers != outcome.truth)
    for index in wrong[np.argsort(-confidence[wrong])][:_MISTAKES_SHOWN]:
        yield {
            "picture": thumbnail_address(outcome.photos.pictures[index]),
            "example": outcome.photos.examples[index],
            "answer": list(outcome.roles)[answers[index]],
            "confidence": confidence[index],
        }
