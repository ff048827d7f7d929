"""What must hold for the tracker alone, on seeded random cards. There is no model and no database."""

from collections import Counter
from copy import deepcopy
from datetime import timedelta

import numpy as np
import pytest
from PIL import Image, ImageDraw

from daemon.stand_ins import START
from trapwatch_core.vision.boxes import Found
from trapwatch_edge.tracking import tracker
from trapwatch_edge.tracking.appearance import Picture
from trapwatch_edge.tracking.parameters import Parameters
from trapwatch_edge.tracking.state import Caught, Detections, Label, LinerPutIn, Revised, Sighting, State

SIZE, YELLOW, GREEN = (900, 700), (230, 205, 20), (50, 110, 40)
MIDDLE = complex(*SIZE) / 2
SEEDS = pytest.mark.parametrize("seed", range(4))
FEW = pytest.mark.parametrize("insects", [1, 2, 3, 5, 12])


class Card:
    """Specks of dirt, and insects that each have a shape of their own. Points are complex numbers."""

    def __init__(self, random, insects):
        grid = [complex(x, y) for x in range(-240, 241, 80) for y in range(-160, 161, 80)]
        places = random.permutation(grid) + random.uniform(-12, 12, (len(grid), 2)) @ (1, 1j)
        turn = np.exp(2j * np.pi * np.arange(9) / 9)
        self.insects = [place + random.uniform(4, 17, 9) * turn for place in places[:insects]]
        self.dirt = [
            place + random.uniform(2, 4) * turn for place in random.uniform(-300, 300, (15, 2)) @ (1, 0.7j)
        ]


class Trap:
    """Shows cards to the tracker, and keeps count as a receiver would."""

    model = "drawn"

    def __init__(self, seed):
        self.random, self.state, self.events, self.time = np.random.default_rng(seed), State(), [], START

    def class_scores(self, boxes):
        return [[1.0]] * len(boxes)

    def decide(self, scores, insect_score):
        return Label(label="fly", role="pest", confidence=1, model=self.model)

    def sighting(self, box, arrived_after):
        return Sighting(
            id=f"{self.time} {box}", time=self.time, arrived_after=arrived_after, box=(0,) * 4, crop=""
        )

    def look(self, card, turn=1, shift=0, cover=None, fade=0, scores=1.8):
        """`cover` is a colour and how far from the left it reaches."""
        image = Image.new("RGB", SIZE, YELLOW)
        shift += self.random.uniform(-4, 4, 2) @ (1, 1j)
        dirt, insects = ([one * turn + shift + MIDDLE for one in part] for part in (card.dirt, card.insects))
        for shapes, ink in (
            (dirt, (90, 70, 10)),
            (insects, tuple(int(30 + fade * (c - 30)) for c in YELLOW)),
        ):
            for shape in shapes:
                ImageDraw.Draw(image).polygon([(z.real, z.imag) for z in shape], ink)
        if cover:
            image.paste(cover[0], (0, 0, cover[1], SIZE[1]))
            insects = [shape for shape in insects if shape.real.min() > cover[1]]
        boxes = np.float32([[z.real.min(), z.imag.min(), z.real.max(), z.imag.max()] for z in insects])
        boxes = boxes.reshape(-1, 4) + self.random.normal((-2, -2, 2, 2), 0.7, (len(boxes), 4)).astype("f4")
        found = Found(boxes, np.broadcast_to(np.float32(scores), len(boxes)))
        picture = Picture(np.uint8(np.asarray(image) * self.random.uniform(0.8, 1.05)), 1, 0j, SIZE)
        return Detections(self.time, None, found[found.scores >= 0.4], picture, self)

    def show(self, card, times=2, every=timedelta(minutes=10), **view):
        for _ in range(times):
            self.time += every
            self.state, events = tracker.step(self.state, self.look(card, **view), Parameters())
            self.events += events

    def result(self):
        """The count, and the number of liners."""
        events, counts = self.events + tracker.conclude(self.state, Parameters())[1], {}
        for event in events:
            if isinstance(event, Caught):
                assert event.sighting.id not in counts
                counts[event.sighting.id] = True
            elif isinstance(event, Revised):
                assert counts[event.catch] != bool(event.label)
                counts[event.catch] = bool(event.label)
        return sum(counts.values()), sum(isinstance(event, LinerPutIn) for event in events)


def start(seed, insects):
    trap = Trap([seed, insects])
    trap.show(card := Card(trap.random, insects))
    return trap, card


@SEEDS
@FEW
@pytest.mark.parametrize("colour", [GREEN, YELLOW], ids=["leaf", "blank"])
def test_a_cover_that_comes_and_goes_changes_nothing(seed, insects, colour):
    trap, card = start(seed, insects)
    trap.show(card, 4, cover=(colour, int(trap.random.uniform(500, 900))))
    trap.show(card)
    assert trap.result() == (insects, 1)


@SEEDS
@FEW
def test_any_turn_zoom_and_shift_changes_nothing(seed, insects):
    trap, card = start(seed, insects)
    for _ in range(2):
        turn = trap.random.uniform(0.85, 1.05) * np.exp(2j * np.pi * trap.random.random())
        trap.show(card, turn=turn, shift=trap.random.uniform(-100, 100))
    assert trap.result() == (insects, 1)


@SEEDS
@FEW
def test_insects_that_fade_until_the_finder_loses_them_stay_counted(seed, insects):
    trap, card = start(seed, insects)
    for fade, scores in ((0.2, 1.5), (0.4, 1), (0.6, 0.5), (0.7, 0), (0.8, 0), (0.8, 0)):
        trap.show(card, 1, timedelta(weeks=1), fade=fade, scores=scores)
    assert trap.result() == (insects, 1)


@SEEDS
@FEW
def test_a_fresh_liner_is_counted_even_with_an_insect_near_an_old_one(seed, insects):
    trap, old = start(seed, insects)
    new = Card(trap.random, insects)
    new.insects[-1] += old.insects[0].mean() - new.insects[-1].mean() + 10
    is_clear = [abs(one.mean() - new.insects[-1].mean()) > 40 for one in new.insects]
    new.insects = [one for one, clear in zip(new.insects, is_clear, strict=True) if clear] + new.insects[-1:]
    trap.show(new)
    assert trap.result() == (insects + len(new.insects), 2)


@SEEDS
def test_scores_that_waver_neither_creep_into_the_count_nor_chatter(seed):
    trap = Trap(seed)
    card, usual = Card(trap.random, 20), np.r_[[1.7] * 5, [1.0] * 5, [0.6] * 10]
    for _ in range(60):
        trap.show(card, 1, scores=usual + trap.random.normal(0, 0.15, 20))
    revised = Counter(event.catch for event in trap.events if isinstance(event, Revised))
    assert 5 <= trap.result()[0] <= 10 and max(revised.values(), default=0) <= 1


@SEEDS
def test_a_step_leaves_its_input_alone_and_gives_the_same_twice(seed):
    trap, card = start(seed, 5)
    trap.time += timedelta(hours=1)
    card.insects[0] = card.insects[0] + 900j
    detections, before = trap.look(card, turn=1j), deepcopy(trap.state)
    first, second = (tracker.step(trap.state, detections, Parameters()) for _ in range(2))
    with np.printoptions(threshold=10**6):
        assert repr(trap.state) == repr(before) != repr(first[0]) and repr(first) == repr(second)
