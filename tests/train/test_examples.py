import numpy as np
import pytest
from PIL import Image, ImageOps

from drawn import write_class_folders, write_coco
from trapwatch_core.data.classes import read_classes
from trapwatch_core.data.examples import read_examples, read_pictures
from trapwatch_core.data.holding_back import families, hold_back
from trapwatch_core.errors import TrapwatchError


def test_class_folders_under_splits(tmp_path):
    write_class_folders(tmp_path / "Train", 2)
    write_class_folders(tmp_path / "test", 1)
    found = [(example.split, example.label) for example in read_examples([tmp_path])]
    assert (found.count(("train", "mite")), found.count(("test", "mite")), len(found)) == (2, 1, 9)


def test_frames_give_one_example_for_each_box(tmp_path):
    write_coco(tmp_path / "set", 2)
    examples = read_examples([tmp_path / "set"], {"Insect": "fly"})
    assert [example.label for example in examples] == ["fly"] * 12
    assert all(picture[5:-5, 5:-5].max() < 50 for picture in read_pictures(examples, 48))


def test_problems_are_reported_by_name_and_the_rest_is_kept(tmp_path, caplog):
    write_class_folders(tmp_path, 3)
    (tmp_path / "aphid" / "broken.jpg").write_text("x")
    rows = [
        "aphid/aphid 0.png;Green aphid;train;small",
        "aphid\\aphid 1.png;Green aphid",
        "aphid/aphid 2.png;green  APHID",
    ]
    rows += ["aphid/broken.jpg;Green aphid", "gone.png;mite", "mite/mite 0.png;mite"]
    (tmp_path / "list.csv").write_text("\n".join(["Path;Label;Split;Text", *rows]))
    examples = read_examples([tmp_path / "list.csv"])
    assert [example.label for example in examples] == ["Green aphid"] * 3 + ["mite"]
    assert examples[0].text == "small"
    for problem in (
        "broken.jpg: not a JPEG",
        "line 6: left out: no file",
        "'green  APHID'",
    ):
        assert problem in caplog.text


def test_roles_come_from_the_file_or_else_the_name(tmp_path):
    (tmp_path / "classes.csv").write_text("Label;Role;Description\nlady BIRD;Beneficial;Red\n")
    classes = read_classes(["Ladybird", "aphid", "Other", "debris"], [tmp_path], None)
    assert [one.role for one in classes] == ["beneficial", "pest", "other", "debris"]
    assert (classes[0].label, classes[0].description) == ("Ladybird", "Red")
    (tmp_path / "classes.csv").write_text("label,role\naphid,friend\n")
    with pytest.raises(TrapwatchError, match="line 2: the role 'friend'"):
        read_classes(["aphid"], [tmp_path], None)


def test_twins_and_crops_of_one_frame_are_one_family(tmp_path):
    folder = tmp_path / "aphid"
    folder.mkdir()
    photos = [
        Image.fromarray(np.random.default_rng(n).integers(0, 255, (12, 12, 3), np.uint8)).resize((200, 200))
        for n in range(5)
    ]
    for name, photo in zip(["IMG_1", "IMG_2", "card7_0", "card7_1", "card8_0"], photos, strict=True):
        photo.save(folder / f"{name}.png")
    ImageOps.mirror(photos[0]).resize((120, 120)).save(folder / "web copy.jpg", quality=60)
    examples = read_examples([tmp_path])
    assert families(examples, read_pictures(examples, 64)).tolist() == [0, 1, 2, 2, 3, 0]


@pytest.mark.parametrize("seed", range(5))
def test_whole_families_are_held_back_and_no_class_is_emptied(seed):
    labels = np.array(["common"] * 100 + ["rare"] * 10 + ["single"] * 3)
    family = np.r_[np.arange(110) // 2, [99] * 3]
    held = hold_back(labels, family, 0.2, seed)
    assert not set(family[held]) & set(family[~held])
    assert [held[labels == label].sum() for label in ("common", "rare", "single")] == [20, 2, 0]
