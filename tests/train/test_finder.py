from dataclasses import replace

import numpy as np
import pytest

from drawn import write_coco
from trapwatch_core.vision.boxes import Found
from trapwatch_train.data.frames import read_frames
from trapwatch_train.finder.patches import Patches
from trapwatch_train.finder.scoring import best_threshold, score_finder


@pytest.fixture
def frames(tmp_path, monkeypatch):
    """Cards with red ovals, and no change of colour, so that a patch shows where its insects are."""
    monkeypatch.setattr("trapwatch_train.augment.vary_camera", lambda random, pixels: pixels)
    monkeypatch.setattr("trapwatch_train.augment.recolour_card", lambda random, pixels: pixels)
    monkeypatch.setattr("trapwatch_train.augment.veil", lambda random, pixels: pixels)
    write_coco(tmp_path / "set", colour=(255, 0, 0))
    return read_frames(tmp_path / "set")


def cells(frames):
    batch = Patches([frames], [], 64)(np.random.default_rng(0))
    middles = batch["pixels"].numpy()[:, 2::4, 2::4]
    return (
        (middles[..., 0] > 240) & (middles[..., 1] < 30),
        batch["targets"].numpy()[..., 0],
        batch["known"].numpy(),
    )


def test_targets_stay_on_their_insects_through_every_turn_and_zoom(frames):
    on_insect, closeness, _ = cells(frames)
    assert (closeness > 0.99).sum() > 100
    assert on_insect[closeness > 0.99].mean() > 0.98


def test_unboxed_insects_on_partly_boxed_frames_are_not_learnt_as_background(frames):
    on_insect, _, known = cells([replace(f, boxes=f.boxes[:0], labels=(), partly_boxed=True) for f in frames])
    assert on_insect.sum() > 1000
    assert not known[on_insect].any()
    assert known.mean() > 0.5


def test_scores_match_a_case_worked_by_hand():
    truth = np.array([[0, 0, 10, 10], [20, 0, 30, 10]], float)
    found = Found(truth[[0, 0, 1]], np.array([0.9, 0.6, 0.3]))  # right, a duplicate, right
    score = score_finder([found], [truth], min_score=0.5)
    assert score.ap50 == pytest.approx((51 + 50 * 2 / 3) / 101)
    assert (score.recall, score.precision, score.count_error) == (0.5, 0.5, 0)
    assert best_threshold([found], [truth]) == 0.6
