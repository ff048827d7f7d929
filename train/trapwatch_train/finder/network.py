"""The finders' networks. `trapwatch_core.vision.heatmap` says what their output means."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from trapwatch_train.layers import Residual, Stem, convolution, on_int8_grid
from trapwatch_train.pretrained import timm_backbone

# Of the small pretrained networks it is the fastest in INT8: it has only convolutions and ReLU.
BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
BACKBONE_CREDIT = f"Pretrained weights: timm/{BACKBONE} (Apache-2.0), trained on ImageNet-1k"
_WIDTH = 64


class CellHead(nn.Linear):
    """Each position at stride 8 answers for its four cells, which is far cheaper than layers at stride 4."""

    def __init__(self, width: int) -> None:
        super().__init__(width, 2 * 2 * 5)
        nn.init.normal_(self.weight, std=0.01)
        self.bias.data = torch.tensor([-4.0, 0, 0, 0, 0] * 4)

    def forward(self, input: Tensor) -> Tensor:
        batch, _, rows, columns = input.shape
        cells = super().forward(input.permute(0, 2, 3, 1)).reshape(batch, rows, columns, 2, 10)
        return cells.transpose(2, 3).reshape(batch, rows * 2, columns * 2, 5)


class _FloatConvolution(nn.Conv2d):
    """On a CPU, the gradient of a strided depthwise layer is ten times slower in bfloat16."""

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).to(input.dtype)


class FinderNetwork(nn.Module):
    """MobileNetV4 and a feature pyramid. Nothing looks at the whole frame, so tiles agree with each other."""

    def __init__(self, pretrained: bool = False) -> None:
        super().__init__()
        backbone = timm_backbone(BACKBONE, pretrained)
        self.stem = _frozen_stem(backbone.conv_stem, backbone.bn1, backbone.pretrained_cfg)
        self.to_stride_8 = backbone.blocks[:2]
        self.to_stride_16 = backbone.blocks[2]
        self.to_stride_32 = nn.Sequential(backbone.blocks[3][:4], convolution(128, 96, 1))
        self.merge_16 = convolution(96, _WIDTH)
        self.merge_8 = nn.Sequential(convolution(_WIDTH, _WIDTH), convolution(_WIDTH, _WIDTH))
        self.head = CellHead(_WIDTH)
        # These two changes to the depthwise layers halve the training time on a CPU.
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and layer.groups > 1:
                layer.requires_grad_(layer.kernel_size == (3, 3))
                if layer.stride != (1, 1):
                    layer.__class__ = _FloatConvolution

    def forward(self, pixels: Tensor) -> Tensor:
        # TensorRT takes uint8 only if the cast comes first.
        fine = self.to_stride_8(self.stem(pixels.float().permute(0, 3, 1, 2)).relu_())
        middle = self.to_stride_16(fine)
        coarse = self.to_stride_32(middle)
        middle = self.merge_16(middle + functional.interpolate(coarse, scale_factor=2.0))
        cells: Tensor = self.head(self.merge_8(fine + functional.interpolate(middle, scale_factor=2.0)))
        return cells


class PlainNetwork(nn.Module):
    """A small feature pyramid, a third of the work in INT8. The fast finder has it, and so did format 1."""

    def __init__(self) -> None:
        super().__init__()
        self.to_stride_8 = nn.Sequential(
            Stem(4, 32), convolution(32, 32), convolution(32, 48, stride=2), Residual(48)
        )
        self.to_stride_16 = nn.Sequential(convolution(48, 64, stride=2), Residual(64))
        self.to_stride_32 = nn.Sequential(
            convolution(64, 80, stride=2), Residual(80, 3), convolution(80, 64, 1)
        )
        self.merge_16 = convolution(64, 48)
        self.merge_8 = convolution(48, 48)
        self.head = CellHead(48)

    def forward(self, pixels: Tensor) -> Tensor:
        fine = self.to_stride_8(pixels)
        middle = self.to_stride_16(fine)
        coarse = self.to_stride_32(middle)
        middle = self.merge_16(middle + functional.interpolate(coarse, scale_factor=2.0))
        cells: Tensor = self.head(self.merge_8(fine + functional.interpolate(middle, scale_factor=2.0)))
        return cells


@torch.no_grad()
def _frozen_stem(conv: nn.Conv2d, norm: nn.BatchNorm2d, facts: dict[str, list[float]]) -> nn.Conv2d:
    """The first layer with its norm and the input's scaling folded in, so that it reads pixels as they are.

    Its weights are rounded before training: rounded afterwards, a bright card drowns a pale insect.
    """
    stem = nn.utils.fuse_conv_bn_eval(conv.eval(), norm.eval())
    mean, spread = (255 * torch.tensor(facts[key]).view(1, 3, 1, 1) for key in ("mean", "std"))
    assert stem.bias is not None
    stem.weight.copy_(on_int8_grid(stem.weight / spread))
    stem.bias.sub_((stem.weight * mean).sum((1, 2, 3)))
    return stem.requires_grad_(False)
