from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

from drawn import write_coco
from trapwatch_core.data.frames import read_frames
from trapwatch_core.vision.boxes import Found, sizes
from trapwatch_core.vision.scoring import best_threshold, score_finder
from trapwatch_train.drawing.cutouts import paste
from trapwatch_train.finder.distilling import turned
from trapwatch_train.finder.loss import _change
from trapwatch_train.finder.model import load_finder
from trapwatch_train.finder.partly_boxed import completed, is_partly_boxed
from trapwatch_train.finder.patches import Patch, Patches, as_batch


@pytest.fixture
def frames(tmp_path, monkeypatch):
    """Cards with red ovals, and no change of colour, so that a patch shows where its insects are."""
    monkeypatch.setattr("trapwatch_train.augment.vary_camera", lambda random, pixels: pixels)
    monkeypatch.setattr("trapwatch_train.augment.recolour_card", lambda random, pixels: pixels)
    monkeypatch.setattr("trapwatch_train.augment.veil", lambda random, pixels: pixels)
    write_coco(tmp_path / "set", colour=(255, 0, 0))
    return read_frames(tmp_path / "set")


def cells(frames):
    batch = Patches([frames], [], 128, drawn=0)(np.random.default_rng(0))
    middles = batch["pixels"].numpy()[:-1, 2::4, 2::4]  # the last is in another light
    return (
        (middles[..., 0] > 240) & (middles[..., 1] < 30),
        batch["targets"].numpy()[:-1],
        batch["known"].numpy()[:-1],
    )


def test_targets_stay_on_their_insects_through_every_turn_and_zoom(frames):
    on_insect, targets, _ = cells(frames)
    is_centre = (targets[..., 0] > 0.99) & (sizes(targets[..., 1:5]) >= 10)  # the smallest that it must find
    assert is_centre.sum() > 100
    assert on_insect[is_centre].mean() > 0.98


def test_unboxed_insects_on_partly_boxed_frames_are_not_learnt_as_background(frames):
    on_insect, _, known = cells([replace(f, boxes=f.boxes[:0], labels=(), partly_boxed=True) for f in frames])
    assert on_insect.sum() > 1000
    assert not known[on_insect].any()
    assert known.mean() > 0.5


def test_a_pasted_insect_lies_in_its_box():
    random, cutout = np.random.default_rng(0), np.zeros((40, 40, 4), np.uint8)
    cutout[5:35, 14:26] = (255, 0, 0, 255)
    for _ in range(20):
        card = np.full((160, 160, 3), (0, 255, 0), np.uint8)
        box = paste(random, card, cutout, random.uniform(40, 120, 2), 50)
        rows, columns = np.nonzero(card[..., 0] > 128)
        margins = (box - (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)) * (-1, -1, 1, 1)
        assert ((margins >= 0) & (margins < 5)).all()


def test_the_shifted_picture_is_compared_with_the_first_in_the_right_place():
    scores = torch.zeros(20, 20)
    scores[8, 5] = 1
    moved = scores.roll((-1, 2), (0, 1))
    assert _change(scores, moved, torch.tensor([8.0, -4.0])).sum() < 1e-6
    assert _change(scores, moved / 2, torch.tensor([8.0, -4.0])).sum() > 1


def test_the_insects_that_a_person_left_unboxed_are_noticed_and_kept(data):
    finder, cards = load_finder(None), read_frames(data / "cards-spohf" / "train")
    card = next(frame for frame in cards if len(frame.boxes) > 60)
    large = card.boxes[sizes(card.boxes) > 50]
    flies = replace(card, boxes=large, labels=("fly",) * len(large))
    assert is_partly_boxed([flies], finder)
    assert not is_partly_boxed([card], finder)
    (whole,) = completed([flies], {card.path: finder.find_all([card])[0]}, finder.min_score)
    assert len(whole.boxes) == pytest.approx(len(card.boxes), rel=0.25)


@pytest.mark.parametrize(("colour", "boxes_after"), [((20, 20, 20), 6), ((255, 255, 240), 3)])
def test_where_pale_insects_are_boxed_other_pale_finds_are_glare(tmp_path, colour, boxes_after):
    write_coco(tmp_path / "set", count=1, colour=colour)
    (frame,) = read_frames(tmp_path / "set")
    loose = frame.boxes + np.array([-3, -3, 3, 3])
    half = replace(frame, boxes=loose[:3], labels=frame.labels[:3])
    assert len(completed([half], {frame.path: Found(loose, np.ones(6))}, 0.5)[0].boxes) == boxes_after


def test_scores_match_a_case_worked_by_hand():
    truth = np.array([[0, 0, 10, 10], [20, 0, 30, 10]], float)
    found = Found(truth[[0, 0, 1]], np.array([0.9, 0.6, 0.3]))  # right, a duplicate, right
    score = score_finder([found], [truth], min_score=0.5)
    assert score.ap50 == pytest.approx((51 + 50 * 2 / 3) / 101)
    assert (score.recall, score.precision, score.count_error) == (0.5, 0.5, 0)
    assert best_threshold([found], [truth]) == 0.6


@pytest.mark.parametrize("turn", list(product((0, 1), repeat=3)))
def test_a_turned_lesson_is_the_lesson_of_the_turned_picture(turn):
    def lesson(pixels, shift):
        y, x = np.nonzero(pixels[..., 0])
        box = np.array([[x.min(), y.min(), x.max() + 1, y.max() + 1]])
        return as_batch([Patch(pixels, box, np.zeros((320, 320), np.uint8))], np.array(shift), 2)

    pixels, shift = np.zeros((320, 320, 3), np.uint8), [2, 6]
    pixels[42:76, 102:152] = 200
    got = turned(lesson(pixels, shift), *turn)
    pixels, shift = (pixels.transpose(1, 0, 2), shift[::-1]) if turn[0] else (pixels, shift)
    x, y = 1 - 2 * turn[1], 1 - 2 * turn[2]
    expected = lesson(pixels[::y, ::x].copy(), [x * shift[0], y * shift[1]])
    near = expected["targets"][..., 0] > 0.1
    torch.testing.assert_close(got["targets"][near], expected["targets"][near])
    assert torch.equal(got["pixels"], expected["pixels"]) and torch.equal(got["shift"], expected["shift"])
