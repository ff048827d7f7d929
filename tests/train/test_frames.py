import json

import numpy as np
import pytest
from PIL import Image

from drawn import draw_card, write_coco
from trapwatch_core.data.frames import read_frames
from trapwatch_core.errors import TrapwatchError
from trapwatch_train.finder.training import FinderSettings, load_data

CARD, BOXES = draw_card(0)


def test_coco_with_numbers_as_strings_and_windows_paths(tmp_path):
    coco = write_coco(tmp_path / "images", count=1)
    (tmp_path / "images" / "boxes.json").unlink()
    coco["images"][0].update(file_name="C:\\cards\\0.PNG", width="256", id="0")
    for note in coco["annotations"]:
        note["bbox"] = list(map(str, note["bbox"]))
    (tmp_path / "annotations").mkdir()
    (tmp_path / "annotations" / "instances_val.json").write_text(json.dumps(coco), "utf-8-sig")
    (frame,) = read_frames(tmp_path)
    assert (frame.boxes.tolist(), frame.labels, frame.split) == (BOXES, ("insect",) * 6, "val")


@pytest.mark.parametrize(
    ("photo", "labels"),
    [
        ("a.png", "a.txt"),
        ("images/train/a.png", "labels/train/a.txt"),
        ("train/images/a.png", "train/labels/a.txt"),
    ],
)
def test_yolo_in_each_usual_layout(tmp_path, photo, labels):
    for name in (photo, labels):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    CARD.save(tmp_path / photo)
    rows = [f"1 {(a + c) / 512} {(b + d) / 384}\t{(c - a) / 256} {(d - b) / 192}" for a, b, c, d in BOXES]
    (tmp_path / labels).write_text("\r\n\r\n".join(rows))
    (tmp_path / "data.yaml").write_text("names: [aphid, mite]")
    (frame,) = read_frames(tmp_path)
    np.testing.assert_allclose(frame.boxes, BOXES, atol=1e-3)
    assert set(frame.labels) == {"mite"}


def test_yolo_boxes_in_pixels_are_refused_by_line(tmp_path):
    CARD.save(tmp_path / "a.png")
    (tmp_path / "a.txt").write_text("0 0.5 0.5 0.1 0.1\n0 40 50 12 12")
    with pytest.raises(TrapwatchError, match=r"a.txt, line 2: expected"):
        read_frames(tmp_path)


def with_orientation(folder, orientation):
    write_coco(folder, count=1)
    exif = Image.Exif()
    exif[0x0112] = orientation
    CARD.save(folder / "0.png", exif=exif)
    return folder


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_on_stored_pixels_follow_the_rotation(tmp_path, orientation):
    from trapwatch import Photo

    (frame,) = read_frames(with_orientation(tmp_path / "set", orientation))
    dark = Photo.open(frame.path).pixels()[..., 0] < 100
    assert sum(dark[y0:y1, x0:x1].sum() for x0, y0, x1, y1 in frame.boxes.astype(int)) == dark.sum()


def test_a_half_turn_cannot_be_resolved_and_is_refused(tmp_path):
    with pytest.raises(TrapwatchError, match=r"0.png: has an EXIF rotation"):
        read_frames(with_orientation(tmp_path / "set", 3))


def test_a_resized_photo_is_refused(tmp_path):
    write_coco(tmp_path / "set", count=1)
    CARD.resize((128, 96)).save(tmp_path / "set" / "0.png")
    with pytest.raises(TrapwatchError, match="is 128 x 96, but its boxes are for 256 x 192"):
        read_frames(tmp_path / "set")


def test_test_frames_and_partly_boxed_frames_never_judge(tmp_path):
    for name in ("full/train", "full/test", "partial"):
        write_coco(tmp_path / name)
    data = load_data(FinderSettings(data=[tmp_path / "full"], partly_boxed=[tmp_path / "partial"]))
    assert [frame.path.parent.name for frame in data.held_back] == ["train"]
    assert [[frame.path.parent.name for frame in frames] for frames in data.sets] == [
        ["train"] * 4,
        ["partial"] * 5,
    ]


def test_yolo_boxes_on_a_turned_photo_are_refused_by_name(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (80, 40)).save(tmp_path / "turned.jpg", exif=exif)
    (tmp_path / "turned.txt").write_text("0 0.5 0.5 0.2 0.2")
    with pytest.raises(TrapwatchError, match=r"turned\.jpg: has an EXIF rotation"):
        read_frames(tmp_path)


def test_cvat_xml_with_a_turned_box_an_outline_and_an_empty_frame(tmp_path):
    (tmp_path / "images").mkdir()
    for name in ("a", "b"):
        Image.new("RGB", (80, 40)).save(tmp_path / "images" / f"{name}.jpg")
    (tmp_path / "annotations.xml").write_text("""<annotations><version>1.1</version>
        <image id="0" name="a.jpg" width="80" height="40" subset="Train">
          <box label="moth" xtl="10.0" ytl="18" xbr="30" ybr="22" rotation="90.00"/>
          <polygon label="fly" points="50,5;60,9;52,15"/>
        </image>
        <image id="1" name="b.jpg" width="80" height="40" subset="Test"/></annotations>""")
    first, second = read_frames(tmp_path)
    np.testing.assert_allclose(first.boxes, [[18, 10, 22, 30], [50, 5, 60, 15]], atol=1e-4)
    assert (first.labels, first.split, len(second.boxes), second.split) == (
        ("moth", "fly"),
        "train",
        0,
        "test",
    )


def test_a_roboflow_export_keeps_its_splits_and_drops_its_parent_category(tmp_path):
    for split in ("train", "valid"):
        coco = write_coco(tmp_path / split, count=2)
        (tmp_path / split / "boxes.json").unlink()
        coco["categories"].insert(0, {"id": 0, "name": "pests", "supercategory": "none"})
        (tmp_path / split / "_annotations.coco.json").write_text(json.dumps(coco))
    (tmp_path / "README.roboflow.txt").write_text("Exported")
    frames = read_frames(tmp_path)
    assert [(frame.path.parent.name, frame.split) for frame in frames] == 2 * [("train", "train")] + 2 * [
        ("valid", "val")
    ]
    assert {label for frame in frames for label in frame.labels} == {"insect"}
