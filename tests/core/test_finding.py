"""Tiling and the choice of scale, with a perfect network: it finds red squares."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trapwatch_core.vision.boxes import Found, drop_duplicates, iou, touching_pairs
from trapwatch_core.vision.finding import find_insects
from trapwatch_core.vision.format_1 import find_and_verify
from trapwatch_core.vision.heatmap import CELL, OFFSET_UNIT, UNIT_SIZE
from trapwatch_core.vision.photos import Photo
from trapwatch_core.vision.tiles import MAX_TILE

both_searches = pytest.mark.parametrize("search", [find_insects, find_and_verify])


class SquareFinder:
    def __init__(self):
        self.shapes = []

    def __call__(self, pixels):
        self.shapes.append(pixels.shape[1:3])
        cells = np.full((1, pixels.shape[1] // CELL, pixels.shape[2] // CELL, 5), -9, np.float32)
        red = (pixels[0, ..., 0] > 200) & (pixels[0, ..., 1] < 128)
        for x, y, width, height, _ in cv2.connectedComponentsWithStats(red.astype(np.uint8))[2][1:]:
            if min(width, height) >= 5:
                sides = np.array([width, height])
                centre = (x, y) + sides / 2
                cell = (centre // CELL).astype(int)
                offset = (centre - (cell + 0.5) * CELL) / sides / OFFSET_UNIT
                cells[0, cell[1], cell[0]] = (3, *offset, *np.log(sides / UNIT_SIZE))
        return cells


def card(width, height, boxes):
    pixels = np.full((height, width, 3), 255, np.uint8)
    for x0, y0, x1, y1 in boxes:
        pixels[y0:y1, x0:x1, 1:] = 0
    return Photo.from_array(pixels)


def grid(width, height, step, side):
    return np.array(
        [
            (x, y, x + side, y + side)
            for x in range(8, width - side, step)
            for y in range(8, height - side, step)
        ]
    )


def assert_found_once(found, boxes):
    assert len(found) == len(boxes)
    assert (iou(found.boxes[:, None], boxes.astype(float)).max(axis=0) > 0.8).all()


@pytest.mark.parametrize(("width", "height"), [(6000, 4000), (9000, 300), (131, 5003), (50, 40)])
@both_searches
def test_every_insect_is_found_once_across_tile_seams(search, width, height):
    boxes, network = grid(width, height, 106, 14), SquareFinder()
    assert_found_once(search(network, card(width, height, boxes), 0.5), boxes)
    assert all(side <= MAX_TILE and side % 32 == 0 for shape in network.shapes for side in shape)


@both_searches
def test_twice_the_resolution_ends_on_the_same_pictures(search):
    boxes, once, twice = grid(2048, 1536, 200, 32), SquareFinder(), SquareFinder()
    search(once, card(2048, 1536, boxes), 0.5)
    assert_found_once(search(twice, card(4096, 3072, boxes * 2), 0.5), boxes * 2)
    assert once.shapes == twice.shapes[-len(once.shapes) :]


def test_the_coarse_scales_do_not_depend_on_what_is_found():
    empty, full = SquareFinder(), SquareFinder()
    find_insects(empty, card(2000, 1500, []), 0.5)
    find_insects(full, card(2000, 1500, grid(2000, 1500, 300, 200)), 0.5)
    assert empty.shapes == full.shapes


@pytest.mark.parametrize(("side", "looks_closer"), [(16, True), (80, False)])
@pytest.mark.parametrize(("width", "height", "without"), [(4000, 3000, 1), (800, 800, 3)])
def test_a_finer_scale_is_added_only_for_small_insects(width, height, without, side, looks_closer):
    boxes, network = grid(width, height, 200, side), SquareFinder()
    assert_found_once(find_insects(network, card(width, height, boxes), 0.5), boxes)
    assert (sum(map(np.prod, network.shapes)) > without * width * height) == looks_closer


def test_insects_from_10_px_to_a_third_of_the_frame_are_found_together():
    class SeesNothingLarge(SquareFinder):
        def __call__(self, pixels):
            cells = super().__call__(pixels)
            cells[cells[..., 3] > np.log(128 / UNIT_SIZE)] = -9
            return cells

    sides = [10, 20, 40, 80, 160, 320, 680]
    boxes = np.array(
        [
            (x, 64, x + side, 64 + side)
            for x, side in zip(np.cumsum(sides) - sides + 64 * np.arange(7), sides, strict=True)
        ]
    )
    assert_found_once(find_insects(SeesNothingLarge(), card(2048, 1536, boxes), 0.7), boxes)


def test_what_only_one_of_its_scales_takes_for_an_insect_is_outvoted():
    class FooledAtFullSize(SquareFinder):
        def __call__(self, pixels):
            return super().__call__(pixels) - (0 if pixels.shape[2] == 768 else 20)

    found = find_insects(FooledAtFullSize(), card(768, 640, [(100, 100, 160, 160)]), 0)
    assert found.scores.tolist() == [pytest.approx(0.25, abs=0.07)]


@both_searches
def test_a_tiny_insect_among_large_ones_is_kept(search):
    boxes = np.vstack([grid(5000, 3000, 600, 200), [400, 400, 412, 412]])
    assert_found_once(search(SquareFinder(), card(5000, 3000, boxes), 0.5), boxes)


def test_format_1_takes_a_huge_insect_among_small_ones_for_one():
    class SeesLargeOnesInHalves(SquareFinder):
        def __call__(self, pixels):
            pixels = pixels.copy()
            if pixels.shape[2] > 600:
                pixels[:, :, 398:402] = 255
            return super().__call__(pixels)

    boxes = np.vstack([grid(2048, 400, 100, 16), [600, 700, 1000, 1100]])
    assert_found_once(find_and_verify(SeesLargeOnesInHalves(), card(2048, 1536, boxes), 0.5), boxes)


def test_the_verifier_of_format_1_sees_full_detail_and_drops_what_it_doubts():
    boxes = grid(2048, 1536, 100, 24)
    photo = card(2048, 1536, boxes)
    for x0, y0, x1, y1 in boxes[::2]:
        photo.pixels()[y0:y1:2, x0:x1, 2] = 250  # stripes that half size blurs away

    def likes_stripes(crops):
        answers = np.zeros((len(crops), 5))
        answers[:, 0] = np.where(crops[:, 8:24, 8:24, 2].std(axis=(1, 2)) > 50, 9, -9)
        return answers

    assert_found_once(find_and_verify(SquareFinder(), photo, 0.6, verifier=likes_stripes), boxes[::2])


@both_searches
def test_an_empty_frame_gives_nothing(search):
    assert search(SquareFinder(), card(300, 200, []), 0.5).boxes.shape == (0, 4)


@settings(deadline=None)
@given(st.lists(st.tuples(*[st.integers(0, 40)] * 2, *[st.integers(1, 20)] * 2), max_size=30))
def test_the_sweep_agrees_with_comparing_all_pairs(rows):
    boxes = np.array([(x, y, x + w, y + h) for x, y, w, h in rows], float).reshape(-1, 4)
    expected = np.nonzero(np.triu(iou(boxes[:, None], boxes) > 0, 1))
    assert sorted(zip(*touching_pairs(boxes), strict=True)) == sorted(zip(*expected, strict=True))


def test_a_dropped_duplicate_does_not_take_its_neighbour_along():
    boxes = np.array([[0, 0, 10, 10], [4, 0, 14, 10], [8, 0, 18, 10]], float)
    assert drop_duplicates(Found(boxes, np.array([0.9, 0.8, 0.7])), 0.4).scores.tolist() == [0.9, 0.7]
