import json

import pytest
from PIL import Image

from trapwatch_core.data.examples import read_examples
from trapwatch_core.data.frames import read_frames
from trapwatch_core.errors import TrapwatchError

FLAT, UPRIGHT = [70, 40, 130, 60], [90, 20, 110, 80]  # one box, and the same after a quarter turn


@pytest.fixture
def folder(tmp_path):
    Image.new("RGB", (200, 100), "yellow").save(tmp_path / "a.JPG")
    return tmp_path


def boxes_in(folder):
    (frame,) = read_frames(folder)
    return frame.boxes.round().tolist()


def write_coco(folder, note, **image):
    images = [{"id": 1, "file_name": "a.JPG", "width": 200, "height": 100, **image}]
    (folder / "coco.json").write_text(
        json.dumps({"images": images, "annotations": [{"image_id": 1, **note}]})
    )


def write_cvat(folder, shape):
    (folder / "a.xml").write_text(
        f'<annotations><image name="a.JPG"><tag label="x"/>{shape}</image></annotations>'
    )


def write_voc(file, shape="<bndbox><xmin>70</xmin><ymin>40</ymin><xmax>130</xmax><ymax>60</ymax></bndbox>"):
    thing = f"<object><name>fly</name>{shape}</object>"
    file.write_text(f"<annotation><filename>before renaming.jpg</filename>{thing}</annotation>")


def write_labelme(folder, kind, points):
    shapes = [{"label": "fly", "shape_type": kind, "points": points}]
    (folder / "a.json").write_text(json.dumps({"imagePath": "..\\old\\a.JPG", "shapes": shapes}))


@pytest.mark.parametrize(
    ("note", "box"),
    [
        ({"bbox": [70, 40, 60, 20], "attributes": {"rotation": 90}}, UPRIGHT),
        ({"bbox": [], "segmentation": [[70, 40, 100, 60, 80, 50], [130, 50, 120, 45, 125, 55]]}, FLAT),
        (
            {"bbox": [70, 40, 60, 20], "iscrowd": 1, "segmentation": {}, "attributes": {"occluded": False}},
            FLAT,
        ),
    ],
)
def test_coco_shapes_with_no_declared_size(folder, note, box):
    write_coco(folder, note, width=None, height=None)
    assert boxes_in(folder) == [box]


def test_a_crowd_is_not_learnt_as_one_insect(folder, caplog):
    write_coco(folder, {"bbox": [0, 0, 150, 90], "iscrowd": 1})
    Image.new("RGB", (200, 100)).save(folder / "b.png")
    coco = json.loads((folder / "coco.json").read_text())
    coco["images"].append({"id": 2, "file_name": "b.png"})
    (folder / "coco.json").write_text(json.dumps(coco))
    assert [frame.path.name for frame in read_frames(folder)] == ["b.png"]
    assert "a.JPG: left out" in caplog.text


@pytest.mark.parametrize(
    ("shape", "box"),
    [
        ('<ellipse label="fly" cx="100" cy="50" rx="30" ry="10" rotation="90"/>', UPRIGHT),
        ('<ellipse label="fly" cx="100" cy="50" rx="20" ry="20" rotation="45"/>', [80, 30, 120, 70]),
        ('<mask label="fly" left="70" top="40" width="60" height="20" rle="0, 1200"/>', FLAT),
    ],
)
def test_cvat_shapes(folder, shape, box):
    write_cvat(folder, shape)
    assert boxes_in(folder) == [box]


def test_a_shape_with_no_size_is_refused_by_name(folder):
    write_cvat(folder, '<points label="fly" points="1,2"/>')
    with pytest.raises(TrapwatchError, match=r"a\.xml.*'points' does not tell"):
        read_frames(folder)
    (folder / "a.xml").unlink()
    write_labelme(folder, "point", [[1, 2]])
    with pytest.raises(TrapwatchError, match=r"a\.json.*point does not tell"):
        read_frames(folder)


def test_yolo_keypoints_are_no_outline(folder):
    (folder / "data.yaml").write_text("kpt_shape: [2, 3]\nnames: [fly]")
    (folder / "a.txt").write_text("0 0.5 0.5 0.3 0.2 0.4 0.5 2 0 0 0")
    assert boxes_in(folder) == [FLAT]


def test_voc_gives_its_own_labels_and_names_the_photos_left_out(folder, caplog):
    write_voc(folder / "a.xml")
    Image.new("RGB", (200, 100)).save(folder / "b.png")
    assert boxes_in(folder) == [FLAT]
    assert [example.label for example in read_examples([folder])] == ["fly"]
    assert "left out 1 photos with no file of boxes" in caplog.text


def test_voc_in_its_own_layout_keeps_the_test_split_and_turned_boxes(folder):
    for name in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (folder / name).mkdir(parents=True)
    (folder / "a.JPG").rename(folder / "JPEGImages" / "a.JPG")
    turned = "<robndbox><cx>100</cx><cy>50</cy><w>60</w><h>20</h><angle>1.5708</angle></robndbox>"
    write_voc(folder / "Annotations" / "a.xml", turned)
    (folder / "ImageSets/Main/test.txt").write_text("a\r\n")
    assert boxes_in(folder) == [UPRIGHT] and read_frames(folder)[0].split == "test"


@pytest.mark.parametrize(
    ("kind", "points", "box"),
    [
        ("rectangle", [[130, 60], [70, 40]], FLAT),
        ("polygon", [[70, 50], [100, 40], [130, 60]], FLAT),
        ("circle", [[100, 50], [112, 66]], [80, 30, 120, 70]),
    ],
)
def test_labelme_shapes(folder, kind, points, box):
    write_labelme(folder, kind, points)
    assert boxes_in(folder) == [box]
