"""The fusion paper's finder, Faster R-CNN on ResNet-18. It runs on the workstation only."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.ops import MultiScaleRoIAlign

from trapwatch_core.vision.boxes import Found
from trapwatch_core.vision.finding import first_shrink
from trapwatch_core.vision.photos import Photo
from trapwatch_core.vision.scoring import WEAKEST_SCORE, best_threshold
from trapwatch_train import runs
from trapwatch_train.augment import Random
from trapwatch_train.finder.model import FinderResult
from trapwatch_train.finder.patches import Patches, visible
from trapwatch_train.finder.training import FinderSettings, load_data
from trapwatch_train.loop import Batch, Training, device, fit
from trapwatch_train.pretrained import timm_backbone

_WIDTH, _POOLED, _MOST = 64, 5, 4000


class RcnnSettings(runs.Settings):
    kind: Literal["rcnn"] = "rcnn"
    data: list[Path]
    steps: int = Field(default=3000, gt=0)
    batch_size: int = Field(default=4, gt=0)
    learning_rate: float = Field(default=1e-3, gt=0)


class Rcnn(nn.Module):
    """Sized for insects: small anchors, and no pyramid level coarser than they need."""

    def __init__(self, pretrained: bool) -> None:
        super().__init__()
        resnet = timm_backbone("resnet18.a1_in1k", pretrained)
        levels = {"layer1": "0", "layer2": "1", "layer3": "2"}
        self.detector: Any = FasterRCNN(
            BackboneWithFPN(resnet, levels, [64, 128, 256], _WIDTH),
            image_mean=resnet.pretrained_cfg["mean"],
            image_std=resnet.pretrained_cfg["std"],
            rpn_anchor_generator=AnchorGenerator(
                ((10, 15), (22, 32), (48, 68), (96, 140)), ((0.6, 1, 1.7),) * 4
            ),
            rpn_pre_nms_top_n_train=200,
            rpn_post_nms_top_n_train=200,
            rpn_pre_nms_top_n_test=_MOST,
            rpn_post_nms_top_n_test=_MOST,
            box_roi_pool=MultiScaleRoIAlign(list(levels.values()), _POOLED, 1, canonical_scale=80),
            box_head=TwoMLPHead(_WIDTH * _POOLED**2, 256),
            box_predictor=FastRCNNPredictor(256, 2),
            box_batch_size_per_image=64,
            box_score_thresh=WEAKEST_SCORE,
            box_nms_thresh=0.3,
            box_detections_per_img=_MOST,
            _skip_resize=True,
        )

    def forward(self, batch: Batch) -> Tensor:
        boxes = torch.split(batch["boxes"], batch["counts"].tolist())
        targets = [{"boxes": own, "labels": torch.ones_like(own[:, 0], dtype=torch.int64)} for own in boxes]
        return torch.stack(
            list(self.detector(list(batch["pixels"].permute(0, 3, 1, 2) / 255), targets).values())
        ).sum()

    @torch.no_grad()
    def find(self, photo: Photo) -> Found:
        shrink = first_shrink(photo.width, photo.height)
        pixels = (
            torch.tensor(photo.pixels(shrink), device=next(self.parameters()).device).permute(2, 0, 1) / 255
        )
        self.detector.transform.min_size, self.detector.transform.max_size = (
            (min(pixels.shape[1:]),),
            max(pixels.shape),
        )
        (answer,) = self.detector.eval()([pixels])
        return Found(answer["boxes"].cpu().numpy() * shrink, answer["scores"].cpu().numpy())


def train_rcnn(settings: RcnnSettings, run: Path) -> None:
    data = load_data(FinderSettings(data=settings.data, seed=settings.seed))
    runs.start(
        run, settings, [(frame.path, frame.boxes.tolist()) for frames in data.sets for frame in frames]
    )
    network, patches = (
        Rcnn(pretrained=True).to(device()),
        Patches(data.sets, [], settings.batch_size, drawn=0),
    )

    def make_batch(random: Random) -> Batch:
        drawn = patches.draw(random, settings.batch_size)
        boxes = [visible(patch)[0] for patch in drawn]
        return {
            "pixels": torch.from_numpy(np.stack([patch.pixels for patch in drawn])),
            "boxes": torch.from_numpy(np.concatenate(boxes)).float(),
            "counts": torch.tensor([len(own) for own in boxes]),
        }

    optimiser = torch.optim.AdamW(network.parameters(), settings.learning_rate, fused=True)
    curve = fit(Training(network, [optimiser], make_batch, settings.steps, settings.seed, "rcnn"), run)
    found = [network.find(Photo.open(frame.path)) for frame in data.judged_on]
    min_score = best_threshold(found, [frame.boxes for frame in data.judged_on])
    runs.finish(
        run, network, FinderResult(min_score=min_score, credits=settings.credits, curves={"rcnn": curve})
    )


def load_rcnn(run: Path) -> tuple[Rcnn, float]:
    """The network and its threshold."""
    network = Rcnn(pretrained=False)
    runs.load_weights(run, network)
    return network.to(device()), runs.read_result(run, FinderResult).min_score
