import shutil
from functools import reduce

import numpy as np
import pytest
import torch
from torch import nn

from drawn import write_captioned, write_class_folders
from trapwatch_core.data.examples import read_pictures, read_source
from trapwatch_core.errors import TrapwatchError
from trapwatch_train.kinds import load_run, train
from trapwatch_train.mmfgt import self_supervised
from trapwatch_train.mmfgt.cache import read_cached, trunk_cache
from trapwatch_train.mmfgt.parts import PartTransformer
from trapwatch_train.mmfgt.settings import SIGLIP, MmfgtSettings
from trapwatch_train.mmfgt.towers import build_tower, look

pytestmark = pytest.mark.usefixtures("random_backbones")
PIXELS = torch.randint(0, 255, (3, 64, 64, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def tiny_transformer(parts, registers=0):
    from timm.models import VisionTransformer

    torch.manual_seed(0)
    vit = VisionTransformer(
        64, 8, num_classes=0, embed_dim=32, depth=4, num_heads=4, reg_tokens=registers, init_values=0.5
    )
    vit.pretrained_cfg = {"mean": (0.5,) * 3, "std": (0.5,) * 3}
    for block in vit.blocks:  # sharp attention, so that heads and layers differ
        nn.init.normal_(block.attn.qkv.weight, std=0.4)
    return PartTransformer(vit, parts).eval()


@pytest.mark.parametrize("registers", [0, 4])
def test_part_selection_equals_the_plain_full_matrix_version(registers):
    tower = tiny_transformer("only", registers)
    maps, entering = [], []
    for block in tower.vit.blocks[:-1]:
        block.attn.fused_attn = False
        block.attn.attn_drop.register_forward_hook(lambda _, __, attention: maps.append(attention))
    tower.vit.blocks[-1].register_forward_pre_hook(lambda _, inputs: entering.append(inputs[0]))
    tower.vit(tower.normalise(PIXELS))

    product = reduce(lambda so_far, later: later @ so_far, maps)
    chosen = product[:, :, 0, 1 + registers :].argmax(-1) + 1 + registers
    kept = torch.stack([tokens[[0, *own.tolist()]] for tokens, own in zip(entering[0], chosen, strict=True)])
    expected = tower.vit.norm(tower.vit.blocks[-1](kept))
    summary, parts = tower(PIXELS)
    assert len(chosen.unique()) > 4
    torch.testing.assert_close(torch.cat([summary[:, None], parts], 1), expected, atol=1e-4, rtol=0)


def test_without_parts_it_is_timms_own_model():
    tower = tiny_transformer("none")
    torch.testing.assert_close(tower(PIXELS)[0], tower.vit(tower.normalise(PIXELS)))


def test_the_cache_follows_the_frozen_weights_and_no_others(tmp_path):
    tower = tiny_transformer("only")
    files = trunk_cache(tower, tmp_path).fill(list(PIXELS.numpy()))
    assert (
        torch.cosine_similarity(read_cached(files)[0], tower.cpu().trunk(PIXELS, True)[0], dim=-1).mean()
        > 0.99
    )
    tower.vit.blocks[-1].mlp.fc1.weight.data += 1
    assert trunk_cache(tower, tmp_path).folder == files[0].parent
    tower.vit.blocks[0].mlp.fc1.weight.data += 1
    assert trunk_cache(tower, tmp_path).folder != files[0].parent


def test_both_kinds_of_collapse_carry_no_information():
    assert self_supervised.information(torch.eye(8)) == pytest.approx(np.log(8))
    assert self_supervised.information(torch.eye(8)[[3] * 8]) == pytest.approx(0, abs=1e-6)
    assert self_supervised.information(torch.full((8, 8), 1 / 8)) == pytest.approx(0, abs=1e-6)


def test_centring_removes_what_all_photos_share():
    own = 0.3 * torch.eye(4)
    assert self_supervised.Sharpen(4)(own + torch.tensor([0.7, 0, 0, 0])).argmax(1).tolist() == [0, 1, 2, 3]


def test_a_region_learns_from_its_look_alike():
    regions, targets, order = torch.eye(3)[None], torch.eye(3)[None], [2, 0, 1]
    assert self_supervised.region_loss(targets, regions, targets[:, order], regions[:, order]) < 0.01
    assert self_supervised.region_loss(targets, regions, targets, regions[:, order]) > 5


def test_the_teacher_follows_the_student_and_takes_no_gradient():
    settings = MmfgtSettings(data=[], side=64, trainable_blocks=1, prototypes=16)
    both = self_supervised.SelfDistillation(build_tower("test_vit", settings, False), settings)
    both({"large": torch.stack([PIXELS, PIXELS.flip(2)]), "small": PIXELS[None, :, :32, :32]}).backward()
    student, teacher = both.student["views"].prototypes, both.teacher["views"].prototypes
    assert student.grad.any()
    assert all(weight.grad is None for weight in both.teacher.parameters())
    before = teacher.detach().clone()
    student.data += 1
    both.update_teacher(0.9)
    torch.testing.assert_close(teacher.detach(), before + 0.1)


def fields(photos, **changes):
    return {
        "kind": "mmfgt",
        "data": [photos],
        "backbones": ["test_vit"],
        "side": 64,
        "steps": 40,
        "batch_size": 8,
        **changes,
    }


def test_collapse_stops_the_run(tmp_path):
    from PIL import Image

    (tmp_path / "blank").mkdir()
    Image.new("RGB", (64, 64)).save(tmp_path / "blank" / "lens cap.png")
    changes = {
        "unlabelled": [tmp_path / "blank"],
        "self_supervised_steps": 20,
        "local_views": 0,
        "prototypes": 16,
    }
    with pytest.raises(TrapwatchError, match="collapsed"):
        train(fields(write_class_folders(tmp_path / "photos", 4), **changes), tmp_path / "run")


SHORT_STAGE = {
    "self_supervised_steps": 3,
    "self_supervised_batch_size": 2,
    "prototypes": 16,
    "local_views": 1,
}


@pytest.mark.parametrize(
    "changes",
    [
        {"backbones": ["test_resnet"], "parts": "none", "trainable_blocks": 1},
        {
            "backbones": ["swin_tiny_patch4_window7_224"],
            "parts": "none",
            "region_matching": True,
            **SHORT_STAGE,
        },
        {"recipe": "paper", "learning_rate": 0.003, **SHORT_STAGE},
        {"parts": "only", "trainable_blocks": 1},
    ],
    ids=["ResNet", "EsViT", "the paper's recipe", "FGT, cached"],
)
def test_each_baseline_learns_and_loads_again(tmp_path, changes):
    train(fields(write_class_folders(tmp_path / "photos", 6), **changes), tmp_path / "run")
    curve = load_run(tmp_path / "run")[1].curves["mmfgt"]
    assert curve[-1]["loss"] < 0.8 * np.log(3)


def test_one_text_for_each_class_is_refused_as_a_leak(tmp_path):
    table = write_captioned(tmp_path / "photos") / "labels.csv"
    rows = [line.split(",") for line in table.read_text().splitlines()[1:]]
    table.write_text(
        "path,label,text\n" + "\n".join(f"{path},{label},a typical {label}" for path, label, *_ in rows)
    )
    with pytest.raises(TrapwatchError, match="gives the label away"):
        train(fields(table), tmp_path / "run")


def test_a_second_crop_shows_the_middle_at_full_detail():
    def tower(pixels):
        return pixels.amax((1, 2)), pixels.flatten(1, 2)

    side = MmfgtSettings(data=[], side=64, crops=2).input_side
    pixels = torch.zeros(2, side, side, 3, dtype=torch.uint8)
    pixels[0, 40:60, 40:60], pixels[1, :10, :10] = 200, 200
    assert look(tower, pixels, 64)[0][:, 0].tolist() == pytest.approx([200, 100])


def test_a_class_with_a_description_and_no_photo_is_named_by_the_real_siglip(tmp_path, data):
    described = "Zeugodacus cucurbitae,pest,An orange-brown fruit fly with clear wings and yellow stripes."
    (tmp_path / "classes.csv").write_text(
        "label,role,description\nThrips palmi,pest,A tiny slender yellow thrips.\n"
        f"Spodoptera litura,pest,A plump dark caterpillar.\n{described}\n"
    )
    labels, pictures = ["Spodoptera litura", "Thrips palmi", "Zeugodacus cucurbitae"], []
    for label in labels:
        examples = [x for x in read_source(data / "tomato8") if (x.label, x.split) == (label, "train")]
        pictures += read_pictures(examples[::5][2:6], 224)
        for example in examples[:2] if label != labels[-1] else ():
            (tmp_path / label).mkdir(exist_ok=True)
            shutil.copy(example.path, tmp_path / label)
    changes = {"backbones": [SIGLIP], "side": 224, "crops": 1, "views": 1, "text_model": None}
    train(fields(tmp_path, hold_back=0, **changes), tmp_path / ".run")
    model = load_run(tmp_path / ".run")[0]
    assert [one.label for one in model.classes] == labels
    is_fly = model.predict(pictures).argmax(1) == 2
    assert is_fly[-4:].sum() >= 3 and is_fly[:-4].sum() <= 1
