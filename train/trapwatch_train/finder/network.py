"""The finder's network. `trapwatch_core.vision.heatmap` says what its output means."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from trapwatch_train.layers import Residual, Stem, convolution


class FinderNetwork(nn.Module):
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
        # Each position answers for its four cells, which is far cheaper than layers at stride 4.
        self.head = nn.Linear(48, 2 * 2 * 5)
        nn.init.normal_(self.head.weight, std=0.01)
        self.head.bias.data = torch.tensor([-4.0, 0, 0, 0, 0] * 4)

    def forward(self, pixels: Tensor) -> Tensor:
        fine = self.to_stride_8(pixels)
        middle = self.to_stride_16(fine)
        coarse = self.to_stride_32(middle)
        middle = self.merge_16(middle + functional.interpolate(coarse, scale_factor=2.0))
        fine = self.merge_8(fine + functional.interpolate(middle, scale_factor=2.0))
        batch, _, rows, columns = fine.shape
        cells: Tensor = self.head(fine.permute(0, 2, 3, 1)).reshape(batch, rows, columns, 2, 10)
        return cells.transpose(2, 3).reshape(batch, rows * 2, columns * 2, 5)
