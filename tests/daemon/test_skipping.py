"""Looking only at what has changed."""

import numpy as np
import pytest

from daemon.stand_ins import HEIGHT, START, WIDTH, Shot, moved, scatter
from daemon.timelapse import BREEZY, CALM, Card
from trapwatch_core.vision.boxes import centres, iou
from trapwatch_core.vision.photos import Photo
from trapwatch_edge.inference.recogniser import Recogniser
from trapwatch_edge.seeing import shot as seeing
from trapwatch_edge.seeing.lookout import Lookout, NoLook
from trapwatch_edge.seeing.window import Window


@pytest.fixture(scope="module")
def starter():
    with Recogniser(threads=1) as loaded:
        yield loaded


def test_the_finder_sees_only_arrivals_whatever_the_shake_and_the_light(trap):
    card = scatter(102)
    with trap.switched_on() as live:
        live.look_at(trap.capture(card[:100]))
        trap.recogniser.pixels_searched = 0
        live.look_at(trap.capture(Shot(card[:100], colour=(200, 180, 8), ink=(42, 34, 8))))
        assert trap.recogniser.pixels_searched == 0
        live.look_at(trap.capture(moved(card[:100], 9 - 5j, degrees=0.2)))
        for shake in (-7 + 3j, 2 + 11j):
            live.look_at(trap.capture(moved(card, shake)))
        assert 0 < trap.recogniser.pixels_searched < 0.1 * WIDTH * HEIGHT
    assert trap.total == 102


def test_the_whole_frame_is_looked_at_now_and_then(trap):
    trap.run(*[scatter(5)] * 7, full_look_every=3)
    assert trap.recogniser.pixels_searched == 3 * WIDTH * HEIGHT


def test_parts_of_a_real_frame_give_the_boxes_and_names_that_all_of_it_does(data, starter):
    photo = Photo.open(data / "cards-spohf" / "train" / "IMG_0203.jpg")
    window = Window(photo, [(256, 512, 768, 1024), (832, 1024, 1280, 1408)])
    whole = starter.find(photo, 0.7)
    inner = window.part_of(whole.boxes) + np.array([32, 32, -32, -32])
    expected = whole[((whole.boxes[:, :2] > inner[:, :2]) & (whole.boxes[:, 2:] < inner[:, 2:])).all(axis=1)]
    found = window.find(starter, 0.5)
    assert len(expected) >= 5 and iou(expected.boxes[:, None], found.boxes).max(axis=1).min() > 0.8
    in_strip = type(expected)(window.local(expected.boxes), expected.scores)
    names = [
        [naming.label for naming in starter.name(*seen)]
        for seen in ((photo, expected), (window.photo, in_strip))
    ]
    assert names[0] == names[1]


@pytest.mark.parametrize("weather", [CALM, BREEZY], ids=["calm", "breezy"])
def test_each_real_small_pale_insect_is_looked_at_when_it_lands(data, starter, weather):
    pytest.importorskip("cv2")
    card = Card(data / "cards-4tu" / "train" / "1000.jpg", scale=0.4)
    lookout, nothing = Lookout(starter, 0.2, full_look_every=50), np.zeros((0, 4))

    def shot(insects):
        jpeg, matrix = card.photograph(card.with_insects(insects), weather)
        return seeing.Shot.of(Photo.from_bytes(jpeg, "card"), [0, 0, 1, 1], START, None), matrix

    lookout.look_at_all(shot(0)[0])
    for count in (3, 6, 9):
        frame, matrix = shot(count)
        look = lookout.look_at_changes(frame, nothing, np.zeros(0, bool))
        places = centres(card.boxes[count - 3 : count]) @ matrix[:, :2].T + matrix[:, 2]
        assert not isinstance(look, NoLook) and look.covers(np.hstack([places - 4, places + 4])).all()
