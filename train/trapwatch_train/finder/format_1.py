"""The networks of a finder of format 1, so that its runs and bundles still open."""

from torch import Tensor, nn
from torch.nn import functional

from trapwatch_train.finder.network import CellHead
from trapwatch_train.layers import Residual, Stem, convolution, crop_features


class PlainNetwork(nn.Module):
    """A small feature pyramid. Nothing in it looks at the whole frame, so tiles agree with each other."""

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


class VerifierNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = crop_features(96)
        self.head = nn.Linear(96 * 2 * 2, 5)

    def forward(self, pixels: Tensor) -> Tensor:
        answers: Tensor = self.head(self.features(pixels).permute(0, 2, 3, 1).flatten(1))
        return answers
