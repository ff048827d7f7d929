"""What reaches a student from its teachers, and how its confidence is set."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from drawn import COLOURS, NOTES, draw_crop, write_captioned
from trapwatch.main import main
from trapwatch_core.data.classes import Class
from trapwatch_train.classifier.calibration import calibrate, lean_towards_bycatch
from trapwatch_train.classifier.lessons import take_lessons
from trapwatch_train.classifier.network import GIST, Head
from trapwatch_train.classifier.views import Pool, Views
from trapwatch_train.kinds import load_run

CLASSES = [
    Class(label="aphid", role="pest"),
    Class(label="mite", role="pest"),
    Class(label="other", role="other"),
]


def test_both_papers_models_teach_one_student_with_their_text(tmp_path, text_models, random_backbones):
    photos = write_captioned(tmp_path / "photos")
    for kind, text, flags in (
        ("mmfgt", "albert", "--backbone test_vit --steps 150"),
        ("fusion", "tinybert", "--backbone test_resnet --steps 40 --learning-rate 0.003"),
    ):
        flags = [*flags.split(), "--side", 64, "--hold-back", 0.3, "--text-model", text_models[text]]
        assert main(list(map(str, ["train", kind, photos, "--out", tmp_path / kind, *flags]))) == 0
    flags = [
        "--unlabelled",
        photos / "other",
        "--backbone",
        "plain",
        "--steps",
        150,
        "--side",
        32,
        "--lessons",
        64,
    ]
    command = ["distill", tmp_path / "mmfgt", tmp_path / "fusion", "--out", tmp_path / "student", *flags]
    assert main(list(map(str, command))) == 0
    (student, result), (teacher, taught) = load_run(tmp_path / "student"), load_run(tmp_path / "mmfgt")
    crops = [np.asarray(draw_crop(label, 999)) for label in COLOURS]
    assert student.tokenizer is None and student.predict(crops).argmax(1).tolist() == [0, 1, 2]
    assert result.held_back and not set(result.held_back) & set(taught.training)

    def lesson(name, text, allowed=(True, False, False, False)):
        classes = [*CLASSES, Class(label="debris", role="debris")]
        views = Views([Pool(crops[:1], np.array(allowed), 1, "pest", [text])], [], 32)
        return take_lessons([teacher], views, classes, 64, 0, tmp_path / name)["probabilities"].mean(0)

    assert lesson("a", NOTES["mite"][0])[1] > lesson("b", NOTES["aphid"][0])[1]
    assert lesson("c", "", allowed=(False, False, False, True)).sum() == 0  # it has never seen debris


@pytest.fixture
def judged():
    """A head that is far too sure of itself, and noisy embeddings of its three classes."""
    torch.manual_seed(0)
    centres, truth = torch.eye(GIST)[:3], np.arange(3000) % 3
    head = Head(3, 300, GIST)

    def draw(count):
        return functional.normalize(centres[truth[:count]] + 0.4 * torch.randn(count, GIST))

    with torch.no_grad():
        head.mix.weight.copy_(torch.eye(GIST))
        head.mix.bias.zero_()
        head.linear.weight.copy_(10 * centres)
        head.memory.copy_(draw(3 * head.memory.shape[1]).view(-1, 3, GIST).transpose(0, 1))
    return head, draw, truth


@torch.no_grad()
def test_calibration_makes_confidence_true_and_names_nineteen_in_twenty(judged):
    head, draw, truth = judged

    def overconfidence():
        confidence, answers = head(draw(3000))[:, :3].max(1)
        return float(confidence.mean() - (answers.numpy() == truth).mean())

    assert overconfidence() > 0.04
    least = calibrate(head, draw(3000), truth)
    assert abs(overconfidence()) < 0.02
    assert 0.95 <= (head(draw(3000))[:, 3] >= least).float().mean() < 0.99


@torch.no_grad()
def test_leaning_towards_bycatch_halves_the_false_pests_and_loses_few_real_ones(judged):
    head, draw, truth = judged
    calibrate(head, draw(3000), truth)
    unseen = draw(3000)

    def named_a_pest():
        is_named = head(unseen)[:, :3].argmax(1).numpy() != 2
        return is_named[truth == 2].mean(), is_named[truth != 2].mean()

    false, real = named_a_pest()
    lean_towards_bycatch(head, draw(3000), truth, CLASSES)
    assert named_a_pest()[0] < false / 2 and named_a_pest()[1] > 0.93 * real


def test_a_stranger_like_one_odd_memory_is_less_familiar_than_an_insect_like_many():
    def near(direction, count):
        return functional.normalize(direction + 0.06 * torch.randn(count, 256))

    torch.manual_seed(0)
    head, (usual, odd) = Head(1, 40, 256), functional.normalize(torch.randn(2, 256))
    head.memory[0] = torch.cat([near(usual, 39), near(odd, 1)])
    assert head(near(usual, 50))[:, -1].min() > head(near(odd, 50))[:, -1].max()
