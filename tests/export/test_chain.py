"""From a user's photos to a bundle that works on a trap, by the commands in the docs."""

import numpy as np
import pytest
import torch

from drawn import COLOURS, draw_card, draw_crop, write_class_folders, write_coco
from support import assert_builds_in_tensorrt
from trapwatch import Photo, Recogniser, TrapwatchError
from trapwatch.main import main
from trapwatch_core.model.bundle import Bundle
from trapwatch_core.vision.boxes import Found
from trapwatch_core.vision.scoring import hits
from trapwatch_export.finder_part import _counts_kept
from trapwatch_export.graphs import to_onnx
from trapwatch_export.precisions import MIN_AGREEMENT, Trial, check_precisions
from trapwatch_train.classifier.network import Student


def train_and_export(kind, data, folder, *flags):
    assert main(["train", kind, str(data), "--out", str(folder / "run"), *flags]) == 0
    assert main(["export", str(folder / "run"), "--out", str(folder / "my.trapmodel")]) == 0
    return Bundle.open(folder / "my.trapmodel")


def test_a_few_frames_teach_the_shipped_finder_something_new_and_it_teaches_the_fast_one(tmp_path, rtx):
    write_coco(tmp_path / "frames", colour=(0, 200, 255))
    bundle = train_and_export("finder", tmp_path / "frames", tmp_path, "--steps", "100", "--batch-size", "4")
    image, boxes = draw_card(99, colour=(0, 200, 255))
    before, after = (Recogniser(model).find(Photo.from_array(np.asarray(image))) for model in (None, bundle))
    assert hits(before, np.array(boxes)).sum() < 5 <= hits(after, np.array(boxes)).sum()
    assert len(after) <= 7
    assert bundle.manifest.classifier == Bundle.open().manifest.classifier
    assert_builds_in_tensorrt(rtx, bundle)

    distilled, out = tmp_path / "fast", tmp_path / "fast.trapmodel"
    assert (
        main(
            [
                "distill",
                str(tmp_path / "run"),
                "--out",
                str(distilled),
                "--steps",
                "150",
                "--batch-size",
                "24",
            ]
        )
        == 0
    )
    assert main(["export", str(distilled), "--out", str(out)]) == 0
    before, after = (
        Recogniser(one).find(Photo.from_array(np.asarray(image))) for one in ("starter-fast", out)
    )
    assert hits(before, np.array(boxes)).sum() < 5 <= hits(after, np.array(boxes)).sum()
    assert (
        main(["train", "finder", str(tmp_path / "frames"), "--base", str(out), "--out", str(tmp_path / "no")])
        == 1
    )


@pytest.mark.parametrize("flags", [["--backbone", "plain"], []], ids=["plain", "pretrained"])
def test_class_folders_become_a_bundle_that_names_new_crops(tmp_path, rtx, flags):
    photos = write_class_folders(tmp_path / "photos")
    (photos / "classes.csv").write_text("label,role\nmite,beneficial\n")
    bundle = train_and_export("classifier", photos, tmp_path, "--steps", "80", "--batch-size", "16", *flags)
    recogniser = Recogniser(bundle)
    assert [
        recogniser.classify(Photo.from_array(np.asarray(draw_crop(x, 999)))).label for x in COLOURS
    ] == list(COLOURS)
    assert bundle.manifest.classifier.roles == {"aphid": "pest", "mite": "beneficial", "other": "other"}
    assert bundle.manifest.finder == Bundle.open().manifest.finder
    assert_builds_in_tensorrt(rtx, bundle)


def test_frames_teach_debris_too(tmp_path):
    write_coco(tmp_path / "frames")
    bundle = train_and_export(
        "classifier", tmp_path / "frames", tmp_path, "--backbone", "plain", "--steps", "80"
    )
    assert (
        Recogniser(bundle).classify(Photo.from_array(np.full((30, 30, 3), (235, 210, 10), np.uint8))).label
        == "debris"
    )


@pytest.fixture(scope="module")
def exported():
    network = Student("plain", 3, pretrained=False).embedder
    inputs = {"pixels": np.random.default_rng(0).integers(0, 255, (2, 16, 16, 3), np.uint8)}
    return (
        to_onnx(network, inputs, {"pixels": {}}),
        inputs,
        network(torch.tensor(inputs["pixels"])).detach().numpy(),
    )


def test_a_graph_that_disagrees_with_its_source_is_refused(exported):
    graph, inputs, answer = exported
    with pytest.raises(TrapwatchError, match="differs from its torch model"):
        check_precisions("model", graph, lambda _: answer + 0.01, lambda run: run(inputs), None, None)


@pytest.mark.parametrize(
    ("int8", "is_kept"), [(Trial(0.895, 1), True), (Trial(0.885, 1), False), (Trial(0.9, 0.9), False)]
)
def test_int8_is_kept_only_within_one_point(exported, int8, is_kept):
    graph, _, answer = exported
    trials = iter([Trial(0.9, 1), Trial(0.9, 1), int8])
    checked = check_precisions(
        "model", graph, lambda _: answer, lambda run: next(trials), lambda graph: graph, "accuracy"
    )
    assert ("int8" in checked.graphs) == ("accuracy_int8" in checked.measured) == is_kept


def test_a_graph_that_ranks_alike_but_lowers_every_score_does_not_keep_the_counts():
    exact = Found(np.zeros((50, 4)), np.linspace(0.41, 0.9, 50))
    assert _counts_kept([exact], [exact], 0.5) == 1
    assert _counts_kept([Found(exact.boxes, exact.scores - 0.05)], [exact], 0.5) < MIN_AGREEMENT
