"""`trapwatch teach`, from a user's photos to an alert at a subscriber."""

import shutil
from random import Random

import numpy as np
import pytest
from PIL import Image, ImageDraw

from daemon.brokers import payloads
from daemon.conftest import mosquitto  # noqa: F401
from support import REPOSITORY, assert_builds_in_tensorrt, trapwatch
from trapwatch import Photo, Recogniser
from trapwatch.main import main
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.bundle import Bundle
from trapwatch_core.model.head import Head
from trapwatch_edge.tools.demo import drawing

INSECTS = {"bug": drawing.draw_bug, "gnat": drawing.draw_fly, "other": drawing.draw_whitefly}


def teach(*arguments):
    return main(["teach", *map(str, arguments)])


def name(model, image):
    return model.classify(Photo.from_array(np.asarray(image))).label


def crop(label, seed):
    random = Random(seed)
    sprite = INSECTS[label](random)
    sprite = sprite.crop(sprite.getchannel("A").point(lambda level: level > 60).getbbox())
    card = drawing.draw_card(*sprite.size, random)
    card.paste(sprite, (0, 0), sprite)
    return card


def striped(seed):
    """Like nothing that the drawn classes show."""
    image = Image.new("RGB", (48, 48), (235, 210, 10))
    shift = seed % 5
    for row in range(6, 40, 6):
        ImageDraw.Draw(image).rectangle((8 + shift, row, 36 + shift, row + 2), (250, 250, 255))
        ImageDraw.Draw(image).rectangle((8 + shift, row + 3, 36 + shift, row + 5), (20, 90, 230))
    return image


def write_striped(folder, label="leafhopper"):
    (folder / label).mkdir(parents=True)
    for number in range(5):
        striped(number).save(folder / label / f"photo {number}.png")
    return folder


def write_crops(folder, labels, seeds=range(22)):
    for label in labels:
        (folder / label).mkdir(parents=True)
        for seed in seeds:
            crop(label, seed).save(folder / label / f"card{seed}_1.png")
    return folder


def card_with(labels, seed):
    """A frame, and the box of each insect on it."""
    random, boxes = Random(seed), []
    image = drawing.draw_card(2048, 1536, random)
    for number, label in enumerate(labels):
        sprite, corner = INSECTS[label](random), (100 + 220 * number, random.randint(100, 1300))
        image.paste(sprite, corner, sprite)
        boxes.append(np.add(sprite.getchannel("A").point(lambda level: level > 60).getbbox(), corner * 2))
    return image, boxes


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    folder = tmp_path_factory.mktemp("taught")
    photos = write_crops(folder / "photos", INSECTS)
    (photos / "classes.csv").write_text("Label;Role\nbug;beneficial\n")
    assert teach(photos, "--out", folder / "my.trapmodel") == 0
    return folder / "my.trapmodel"


def test_the_report_cross_validates_and_says_what_may_be_alerted_on(taught):
    assert sorted(path.name for path in taught.parent.iterdir()) == ["my.html", "my.trapmodel", "photos"]
    report = taught.with_suffix(".html").read_text()
    assert "cross-validation" in report and "of 22; likely" in report
    assert "Good enough to alert on: bug, gnat" in report and "False pests per 1,000 bycatch: 0" in report


def test_classes_that_cannot_be_told_apart_are_not_good_enough_to_alert_on(tmp_path, capsys):
    write_crops(tmp_path / "photos", {"gnat": None}, range(30))
    (tmp_path / "photos" / "midge").mkdir()
    for path in sorted((tmp_path / "photos" / "gnat").iterdir())[::2]:
        path.rename(tmp_path / "photos" / "midge" / path.name)
    assert teach(tmp_path / "photos", "--out", tmp_path / "my.trapmodel") == 0
    assert "Not good enough to alert on: gnat, midge" in capsys.readouterr().out
    assert "taken for" in (tmp_path / "my.html").read_text()


def test_a_test_split_is_judged_and_never_learnt_from(tmp_path, capsys):
    write_crops(tmp_path / "photos" / "train", ["bug", "gnat"], range(5))
    test = write_crops(tmp_path / "photos" / "test", ["bug"], range(100, 112))
    (test / "bug").rename(test / "gnat")
    assert teach(tmp_path / "photos", "--out", tmp_path / "my.trapmodel") == 0
    assert "Named right: 0% (0 of 12" in capsys.readouterr().out


def test_the_taught_graphs_build_in_tensorrt(taught, rtx):
    assert_builds_in_tensorrt(rtx, Bundle.open(taught))


def test_the_taught_pest_raises_an_alert_at_a_subscriber(taught, mosquitto, tmp_path):  # noqa: F811
    (tmp_path / "frames").mkdir()
    card = np.asarray(card_with(["gnat"] * 6, 500)[0]).clip(0, 250)
    for hour in (10, 11):
        noise = np.random.default_rng(hour).integers(0, 4, card.shape, np.uint8)
        Image.fromarray(card + noise).save(tmp_path / "frames" / f"2026-07-01_{hour}00.png")
    listener = mosquitto.listen()
    flags = ["--source", tmp_path / "frames", "--state-dir", tmp_path / "state", "--broker", mosquitto.url]
    assert trapwatch("run", "--model", taught, *flags).returncode == 0
    messages = listener.until()
    assert [catch["label"] for catch in payloads(messages, "catch")].count("gnat") == 6
    assert [(one["label"], one["state"]) for one in payloads(messages, "alert")] == [("gnat", "raised")]


def test_an_unfamiliar_insect_is_unknown_until_five_crops_add_it(taught, tmp_path):
    before = Recogniser(taught)
    assert name(before, striped(7)) == "unknown"
    assert teach(write_striped(tmp_path / "new"), "--base", taught, "--out", tmp_path / "b.trapmodel") == 0
    after = Recogniser(tmp_path / "b.trapmodel")
    assert name(after, striped(7)) == "leafhopper"
    old = [crop(label, seed) for label in INSECTS for seed in range(2000, 2010)]
    assert [name(after, crop) for crop in old] == [name(before, crop) for crop in old]
    assert after.roles == {**before.roles, "leafhopper": "pest"} and after.roles["bug"] == "beneficial"


def test_a_single_class_joins_the_starter_whose_own_classes_keep_their_names(tmp_path, capsys):
    out = tmp_path / "my.trapmodel"
    assert teach(write_striped(tmp_path / "new", "<b>leafhopper"), "--out", out) == 0
    before, after = Recogniser(), Recogniser(out)
    assert name(after, striped(7)) == "<b>leafhopper"
    assert list(after.roles) == [*before.roles, "<b>leafhopper"]
    card = Photo.from_array(np.asarray(card_with([*INSECTS] * 2, 1)[0]))
    assert after.detect(card) == before.detect(card) != []
    assert sum(after.classify(card).scores.values()) == pytest.approx(1, abs=1e-4)
    report = out.with_suffix(".html").read_text()
    assert "Too few photos to tell whether to alert on" in capsys.readouterr().out
    assert "&lt;b&gt;leafhopper" in report and "<b>leafhopper" not in report


def test_a_bundle_of_format_1_serves_as_a_base_again_and_again(tmp_path):
    base = REPOSITORY / "tests" / "edge" / "format_1.trapmodel"
    first, second = tmp_path / "1.trapmodel", tmp_path / "2.trapmodel"
    assert teach(write_striped(tmp_path / "new"), "--base", base, "--out", first) == 0
    assert teach(write_crops(tmp_path / "more", ["gnat"], range(5)), "--base", first, "--out", second) == 0
    model = Recogniser(second)
    assert (name(model, striped(7)), name(model, crop("gnat", 99))) == ("leafhopper", "gnat")
    assert list(model.roles) == [*Recogniser(base).roles, "leafhopper", "gnat"]
    assert len(Bundle.open(second).manifest.classifier.with_bases()) == 2


def test_frames_with_one_species_boxed_teach_it_against_their_own_bycatch(tmp_path, capsys):
    (frames := tmp_path / "frames").mkdir()
    (frames / "classes.txt").write_text("gnat\n")
    for seed in range(5):
        image, boxes = card_with(["gnat"] * 3 + ["bug", "other"] * 2 + ["bug"], seed)
        image.save(frames / f"{seed}.png")
        corners = np.array(boxes[:3]) / (image.size * 2)
        rows = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
        np.savetxt(frames / f"{seed}.txt", rows, "0 %f %f %f %f")
    assert teach(frames, "--base", "starter", "--out", tmp_path / "my.trapmodel") == 0
    assert "False pests per 1,000 bycatch" in capsys.readouterr().out
    card = Photo.from_array(np.asarray(card_with(["gnat", "bug", "other"] * 2, 99)[0]))
    labels = [insect.label for insect in Recogniser(tmp_path / "my.trapmodel").detect(card)]
    assert (labels.count("gnat"), labels.count("whitefly"), len(labels)) == (2, 2, 6)


def test_a_head_that_does_not_fit_its_embedder_is_a_damaged_bundle(taught):
    bundle = Bundle.open(taught)
    for junk in (b"junk", Head(np.zeros((7, 2)), np.zeros(2)).to_bytes()):
        damaged = Bundle(bundle.manifest, bundle.files | {bundle.manifest.classifier.head.weights: junk})
        with pytest.raises(TrapwatchError, match="damaged bundle"):
            name(Recogniser(damaged), striped(1))


def test_mistakes_are_refused_and_nothing_is_written(tmp_path, capsys):
    photos = write_crops(tmp_path / "photos" / "test", ["bug", "gnat"], range(2)).parent
    assert teach(photos, "--out", tmp_path / "my.trapmodel") == 1
    assert "every photo is in the test split" in capsys.readouterr().err
    shutil.move(photos / "test", photos / "train")
    assert teach(photos, "--out", tmp_path) == 1
    assert teach(photos, "--out", tmp_path / "my.trapmodel", "--base", photos / "none.trapmodel") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["photos"]


def test_one_photo_of_each_class_is_enough_to_write_a_bundle(tmp_path, capsys):
    assert (
        teach(write_crops(tmp_path / "photos", ["bug", "gnat"], [0]), "--out", tmp_path / "a.trapmodel") == 0
    )
    assert "Named right: not known" in capsys.readouterr().out
    assert name(Recogniser(tmp_path / "a.trapmodel"), crop("bug", 0)) == "bug"
