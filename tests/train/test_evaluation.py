from pathlib import Path

import numpy as np
import pytest

from trapwatch_core.data.examples import Example, Labelled
from trapwatch_core.tables import read_table
from trapwatch_train.evaluation.metrics import measure
from trapwatch_train.evaluation.outcome import Outcome
from trapwatch_train.evaluation.report import write_report

SCORES = np.array([[0.9, 0.1, 0], [0.9, 0.05, 0.05], [0.3, 0.7, 0], [0.1, 0.7, 0.2]])
TRUTH = np.array([0, 0, 0, 1])


@pytest.mark.parametrize(("column", "published"), [("weighted_average", 0.994), ("random_forest", 0.985)])
def test_the_papers_scores_give_the_papers_auc(data, column, published):
    rows = read_table(data / "agri12" / "paper_scores.csv", ["is_pest", column])
    pest = np.array([float(row[column]) for row in rows])
    figures = measure(np.c_[1 - pest, pest], np.array([int(row["is_pest"]) for row in rows]))
    assert figures.auc == pytest.approx(published, abs=0.001)


def test_figures_match_a_case_worked_by_hand():
    figures = measure(SCORES, TRUTH)
    assert (figures.accuracy, figures.precision, figures.recall) == pytest.approx((3 / 4, 3 / 4, 5 / 6))
    assert (figures.accuracy_low, figures.accuracy_high) == pytest.approx((0.3006, 0.9544), abs=1e-4)
    assert figures.f1 == pytest.approx((4 / 5 + 2 / 3) / 2)
    assert figures.calibration_error == pytest.approx((0.1 + 0.2) / 2)


def test_the_report_keeps_labels_as_text_and_shows_the_mistakes(tmp_path):
    roles = {"<script>a": "pest", "$\\b$": "other", "c": "pest"}
    examples = [Example(Path(f"photo{n}.png"), list(roles)[label]) for n, label in enumerate(TRUTH)]
    photos = Labelled(examples, [np.zeros((9, 9, 3), np.uint8)] * 4)
    write_report(
        Outcome(roles, photos, SCORES, {"text": [{"step": 1, "loss": 2}]}), "Trial", tmp_path / "r.html"
    )
    page = (tmp_path / "r.html").read_text()
    assert "<script>" not in page
    assert "photo2.png" in page
    assert "photo1.png" not in page
    assert page.count('src="data:image/png') == page.count("src=") == 4
    assert "Pest or not" in page
