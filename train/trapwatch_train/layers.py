"""Building blocks of the trap's networks.

They are plain convolutions with ReLU on purpose. Those fill the INT8 vector units of a CPU, where
depthwise layers and gates wait on memory, and every activation is positive, so it quantises well.
"""

from torch import Tensor, nn
from torch.nn import functional


def on_int8_grid(exact: Tensor) -> Tensor:
    """A kernel rounded to the 7 bits of an INT8 graph. Gradients pass as if it were not."""
    step = exact.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12) / 64
    return exact + ((exact / step).round() * step - exact).detach()


def convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(outputs, momentum=0.03),
        nn.ReLU(inplace=True),
    )


class Residual(nn.Module):
    def __init__(self, width: int, depth: int = 2) -> None:
        super().__init__()
        self.branch = nn.Sequential(*(convolution(width, width) for _ in range(depth)))

    def forward(self, features: Tensor) -> Tensor:
        return features.add(self.branch(features))


class Stem(nn.Module):
    """Takes uint8 RGB (batch, height, width, 3), and describes each square patch of it."""

    def __init__(self, patch: int, outputs: int) -> None:
        super().__init__()
        self.patch = patch
        self.conv = nn.Conv2d(3 * patch, outputs, (patch, 1), (patch, 1), bias=False)
        self.norm = nn.BatchNorm2d(outputs, momentum=0.03)

    def forward(self, pixels: Tensor) -> Tensor:
        # Reading a patch's row as channels moves no memory, and spares the CPU a 3-channel convolution.
        rows = (
            pixels.float().reshape(pixels.shape[0], pixels.shape[1], -1, 3 * self.patch).permute(0, 3, 1, 2)
        )
        # If these weights are rounded only after training, a bright card drowns a pale insect.
        weight = on_int8_grid(self.conv.weight)
        if self.training:
            return functional.relu(
                self.norm(functional.conv2d(rows / 64 - 2, weight, None, self.conv.stride))
            )
        # The same sum with the scaling folded in, so an exported graph reads the pixels as they are.
        norm = self.norm
        assert norm.running_mean is not None and norm.running_var is not None
        gain = norm.weight / (norm.running_var + norm.eps).sqrt()
        bias = norm.bias - gain * (norm.running_mean + 2 * weight.sum((1, 2, 3)))
        return functional.relu(
            functional.conv2d(rows, weight * gain.view(-1, 1, 1, 1) / 64, bias, self.conv.stride)
        )


def crop_features(outputs: int) -> nn.Sequential:
    """Describes a small crop at a sixteenth of its size."""
    return nn.Sequential(
        Stem(2, 32),
        convolution(32, 48, stride=2),
        convolution(48, 48),
        convolution(48, 80, stride=2),
        convolution(80, 80),
        convolution(80, outputs, stride=2),
    )
