import numpy as np
import pytest
import torch

from drawn import write_captioned, write_class_folders
from trapwatch_core.errors import TrapwatchError
from trapwatch_train.fusion import fusers
from trapwatch_train.kinds import load_run, train


def scores(seed, truth, skill):
    logits = np.random.default_rng(seed).normal(size=(len(truth), 4)) + skill * np.eye(4)[truth]
    return torch.tensor(logits).float().softmax(1)


TRUTH = np.arange(400) % 4


def test_the_tensor_forest_answers_as_scikit_learn_does():
    forest = fusers.Forest(4)
    fitted = forest.fit(scores(0, TRUTH, 1).numpy(), scores(1, TRUTH, 1).numpy(), TRUTH, seed=0)
    new = scores(2, TRUTH, 1), scores(3, TRUTH, 1)
    np.testing.assert_allclose(forest(*new), fitted.predict_proba(np.hstack(new)), atol=1e-5)


@pytest.mark.parametrize("kind", fusers.FUSERS.values())
def test_fusing_two_fair_models_beats_either(kind):
    fuser = kind(4)
    fuser.fit(scores(0, TRUTH, 1.5).numpy(), scores(1, TRUTH, 1.5).numpy(), TRUTH, seed=0)
    new = scores(2, TRUTH, 1.5), scores(3, TRUTH, 1.5)
    image, text, fused = ((own.argmax(1).numpy() == TRUTH).mean() for own in (*new, fuser(*new)))
    assert fused > max(image, text) + 0.05
    torch.testing.assert_close(fuser(*new).sum(1), torch.ones(400))


def test_fusers_see_held_back_photos_only(tmp_path, text_models, random_backbones, monkeypatch):
    seen = []
    monkeypatch.setattr(fusers.Forest, "fit", lambda self, image, text, truth, seed: seen.append(len(truth)))
    fields = {"backbone": "test_resnet", "text_model": str(text_models["albert"]), "side": 32, "steps": 2}
    train({"kind": "fusion", "data": [write_captioned(tmp_path / "photos")], **fields}, tmp_path / "run")
    result = load_run(tmp_path / "run")[1]
    assert seen == [len(result.held_back)]
    assert not set(result.held_back) & set(result.training)
    assert {example.split for example in result.held_back + result.training} == {"train"}


def test_a_text_model_that_cannot_be_had_names_the_flag(tmp_path):
    fields = {
        "kind": "fusion",
        "data": [write_captioned(tmp_path / "photos")],
        "text_model": str(tmp_path / "gone"),
    }
    with pytest.raises(TrapwatchError, match="--text-model"):
        train(fields, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_photos_without_text_are_sent_to_the_captioner(tmp_path):
    with pytest.raises(TrapwatchError, match="trapwatch caption"):
        train({"kind": "fusion", "data": [write_class_folders(tmp_path / "photos")]}, tmp_path / "run")
