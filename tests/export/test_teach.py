"""`trapwatch teach`, from a user's photos to an alert at a subscriber."""

import shutil
from random import Random

import numpy as np
import pytest
import timm
from PIL import Image, ImageDraw

from daemon.brokers import payloads
from daemon.conftest import mosquitto  # noqa: F401
from drawn import draw_card, write_class_folders, write_coco
from support import assert_builds_in_tensorrt, trapwatch
from trapwatch import Photo, Recogniser
from trapwatch.main import main
from trapwatch_core.model.bundle import Bundle
from trapwatch_edge.tools.demo import drawing
from trapwatch_export import teaching
from trapwatch_train.classifier import lessons

INSECTS = {"bug": drawing.draw_bug, "gnat": drawing.draw_fly, "other": drawing.draw_whitefly}


def teach(*arguments):
    """With a tiny, untrained teacher, and the real student."""
    create = timm.create_model

    def create_model(name, pretrained, **options):
        return create(name, pretrained=pretrained and name != "test_vit", **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timm, "create_model", create_model)
        return main(["teach", "--teacher", "test_vit", *map(str, arguments)])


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


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """Killed once among its lessons, and given the same command again."""
    folder = tmp_path_factory.mktemp("taught")
    photos = folder / "photos"
    for label in INSECTS:
        for number in range(26):
            path = photos / ("val" if number < 10 else "train") / label / f"photo {number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            crop(label, number).save(path)
    (photos / "classes.csv").write_text("Label;Role\nbug;beneficial\n")
    command, asked, ask = [photos, "--out", folder / "my.trapmodel", "--steps", 60], [], lessons._ask

    def ask_until_killed(*arguments):
        asked.append(1)
        if len(asked) == 3:
            raise KeyboardInterrupt
        return ask(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lessons, "_ask", ask_until_killed)
        assert teach(*command) == 130
        patch.setattr(teaching, "train_mmfgt", None)  # the teacher is not trained again
        assert teach(*command) == 0
    return folder / "my.trapmodel", len(asked)


def test_it_resumes_where_it_was_killed_and_leaves_only_the_bundle_and_its_report(taught):
    bundle, asked = taught
    assert asked == 4 + 1  # 256 views in files of 64, and the call that was cut short
    assert sorted(path.name for path in bundle.parent.iterdir()) == ["my.html", "my.trapmodel", "photos"]
    report = bundle.with_suffix(".html").read_text()
    assert "of 10; likely" in report and "False pests per 1,000 bycatch: not known" in report


def test_the_taught_pest_raises_an_alert_at_a_subscriber(taught, rtx, mosquitto, tmp_path):  # noqa: F811
    assert_builds_in_tensorrt(rtx, Bundle.open(taught[0]))
    (tmp_path / "frames").mkdir()
    random = Random(500)
    image = drawing.draw_card(800, 600, random)
    for number in range(6):
        gnat = drawing.draw_fly(random)
        image.paste(gnat, (60 + 110 * number, random.randint(60, 480)), gnat)
    card = np.asarray(image).clip(0, 250)
    for hour in (10, 11):
        noise = np.random.default_rng(hour).integers(0, 4, card.shape, np.uint8)
        Image.fromarray(card + noise).save(tmp_path / "frames" / f"2026-07-01_{hour}00.png")
    listener = mosquitto.listen()
    flags = ["--source", tmp_path / "frames", "--state-dir", tmp_path / "state", "--broker", mosquitto.url]
    assert trapwatch("run", "--model", taught[0], *flags).returncode == 0
    messages = listener.until()
    assert [catch["label"] for catch in payloads(messages, "catch")].count("gnat") >= 4
    assert [(one["label"], one["state"]) for one in payloads(messages, "alert")] == [("gnat", "raised")]


def test_an_unfamiliar_insect_is_unknown_until_five_crops_add_it(taught, tmp_path):
    before = Recogniser(taught[0])
    assert name(before, striped(7)) == "unknown"
    assert teach(write_striped(tmp_path / "new"), "--base", taught[0], "--out", tmp_path / "b.trapmodel") == 0
    after = Recogniser(tmp_path / "b.trapmodel")
    assert name(after, striped(7)) == "leafhopper"
    old = [crop(label, seed) for label in INSECTS for seed in range(2000, 2010)]
    assert [name(after, crop) for crop in old] == [name(before, crop) for crop in old]
    assert after.roles == {**before.roles, "leafhopper": "pest"} and after.roles["bug"] == "beneficial"


def test_a_single_class_joins_the_starter_and_too_little_data_gets_no_score(tmp_path, rtx, capsys):
    out = tmp_path / "my.trapmodel"
    assert teach(write_striped(tmp_path / "new", "<b>leafhopper"), "--out", out) == 0
    assert name(Recogniser(out), striped(7)) == "<b>leafhopper"
    assert list(Recogniser(out).roles) == [*Recogniser().roles, "<b>leafhopper"]
    assert_builds_in_tensorrt(rtx, Bundle.open(out))
    printed, report = capsys.readouterr().out, out.with_suffix(".html").read_text()
    assert "Too few photos to judge" in printed and "%" not in printed
    assert "&lt;b&gt;leafhopper" in report and "<b>leafhopper" not in report


def test_frames_that_the_shipped_finder_fails_on_get_a_finder_of_their_own(tmp_path):
    write_coco(tmp_path / "frames", colour=(0, 200, 255))
    assert teach(tmp_path / "frames", "--out", tmp_path / "my.trapmodel", "--steps", 60) == 0
    card = Photo.from_array(np.asarray(draw_card(99, colour=(0, 200, 255))[0]))
    assert len(Recogniser().detect(card)) < 5 <= len(Recogniser(tmp_path / "my.trapmodel").detect(card)) <= 7
    assert Recogniser(tmp_path / "my.trapmodel").roles["debris"] == "debris"


def test_mistakes_are_refused_before_any_training(tmp_path, capsys):
    photos = write_class_folders(tmp_path / "photos" / "test", count=2).parent
    assert teach(photos, "--out", tmp_path / "my.trapmodel") == 1
    assert "every photo is in the test split" in capsys.readouterr().err
    shutil.move(photos / "test", photos / "train")
    assert teach(photos, "--out", tmp_path) == 1
    assert teach(photos, "--out", tmp_path / "my.trapmodel", "--base", photos / "none.trapmodel") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["photos"]
