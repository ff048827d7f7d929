"""The shipped weights on real photos. Floors only: benchmarks/accuracy.py gives the figures."""

import json

import numpy as np
import pytest
from PIL import Image, ImageFilter

from trapwatch import Photo, Recogniser
from trapwatch_core.vision.boxes import Found, centres


@pytest.fixture(scope="module")
def recogniser():
    with Recogniser() as opened:
        yield opened


def boxed_cards(folder, most):
    coco = json.loads((folder / "_annotations.coco.json").read_text())
    names = {category["id"]: category["name"] for category in coco["categories"]}
    for image in coco["images"][:most]:
        labels = [
            names[note["category_id"]] for note in coco["annotations"] if note["image_id"] == image["id"]
        ]
        yield folder / image["file_name"], labels


def test_field_cards_are_counted_and_their_bycatch_is_no_pest(recogniser, data):
    cards = [
        (recogniser.detect(path), truth) for path, truth in boxed_cards(data / "cards-spohf" / "train", 20)
    ]
    total = sum(len(truth) for _, truth in cards)
    assert sum(abs(len(insects) - len(truth)) for insects, truth in cards) < 0.15 * total
    assert (
        sum(recogniser.roles[one.label] != "other" for insects, _ in cards for one in insects) < 0.01 * total
    )


def test_greenhouse_taxa_are_named(recogniser, data):
    errors = total = 0
    for path, truth in boxed_cards(data / "cards-4tu" / "train", 7):
        labels = [insect.label for insect in recogniser.detect(path)]
        errors += sum(
            abs(labels.count(x) - truth.count(x)) for x in ("whitefly", "Macrolophus", "Nesidiocoris")
        )
        total += len(truth)
    assert errors < 0.2 * total


def test_a_doubtful_find_is_unknown_rather_than_a_pest(recogniser, data):
    photo = Photo.open(min((data / "crops-4tu" / "whitefly").iterdir()))
    found = Found(np.array([[0, 0, photo.width, photo.height]] * 2), np.array([0.9, 0.45]))
    assert [naming.label for naming in recogniser.name(photo, found)] == ["whitefly", "unknown"]


def test_what_the_finder_is_sure_of_is_not_dropped_as_debris(recogniser):
    bare = Photo.from_array(np.full((40, 40, 3), (235, 210, 10), np.uint8))
    found = Found(np.array([[0, 0, 40, 40]] * 2), np.array([recogniser.min_score, 0.9]))
    assert [naming.label for naming in recogniser.name(bare, found)] == ["debris", "unknown"]


@pytest.mark.parametrize("model", ["starter", "starter-fast"])
def test_twice_the_resolution_gives_the_same_count(model, data):
    recogniser = Recogniser(model)
    once = twice = 0
    for path, _ in boxed_cards(data / "cards-spohf" / "train", 4):
        image = Image.open(path)
        once += len(recogniser.detect(path))
        twice += len(
            recogniser.detect(Photo.from_array(np.asarray(image.resize((2 * image.width, 2 * image.height)))))
        )
    assert twice == pytest.approx(once, rel=0.05)


def test_there_is_no_cap_on_the_count(recogniser, data):
    card = Photo.open(data / "cards-spohf" / "train" / "IMG_0336.jpg").pixels()
    crowded = recogniser.detect(Photo.from_array(np.tile(card, (4, 4, 1))))
    assert len(crowded) > 1500
    assert len(crowded) == pytest.approx(16 * len(recogniser.detect(Photo.from_array(card))), rel=0.03)


def test_moths_are_found_and_the_empty_sheet_is_empty(recogniser, data):
    assert recogniser.detect(data / "sequences" / "empty-light-trap.jpg") == []
    insects = recogniser.detect(data / "sequences" / "light-trap" / "141-20190901033214-00.jpg")
    middles = centres(np.array([insect.box for insect in insects]))
    for moth in [(2670, 250), (1290, 790), (750, 2020), (1970, 1970), (2870, 2010)]:
        assert (np.linalg.norm(middles - moth, axis=1) < 130).sum() == 1


def test_a_card_out_of_focus_gets_a_warning_and_a_sharp_one_none(recogniser, data, caplog):
    card = Image.open(data / "cards-spohf" / "train" / "IMG_0336.jpg")
    for name, image in (("sharp", card), ("soft", card.filter(ImageFilter.GaussianBlur(4)))):
        recogniser.detect(Photo.from_array(np.asarray(image), name))
    assert [message.split(" of ")[0] for message in caplog.messages] == ["soft: the finder is unsure"]


def test_the_fast_starter_counts_field_cards_from_half_size(data):
    cards = list(boxed_cards(data / "cards-spohf" / "train", None))
    with Recogniser("starter-fast") as fast:
        errors = sum(abs(len(fast.detect(path)) - len(truth)) for path, truth in cards)
        assert fast.search_shrink(Photo.open(cards[0][0])) == 2
    assert errors < 0.2 * sum(len(truth) for _, truth in cards)


@pytest.mark.parametrize("shape", [(1, 1), (7, 3000), (1409, 33)])
@pytest.mark.parametrize("colour", [(240, 215, 0), (0, 0, 0), (255, 255, 255)])
def test_a_blank_frame_of_any_shape_holds_nothing(recogniser, shape, colour):
    assert recogniser.detect(Photo.from_array(np.full((*shape, 3), colour, np.uint8))) == []
