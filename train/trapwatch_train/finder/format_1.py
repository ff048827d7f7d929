"""The second network of a finder of format 1, so that its runs and bundles still open."""

from torch import Tensor, nn

from trapwatch_train.layers import crop_features


class VerifierNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = crop_features(96)
        self.head = nn.Linear(96 * 2 * 2, 5)

    def forward(self, pixels: Tensor) -> Tensor:
        answers: Tensor = self.head(self.features(pixels).permute(0, 2, 3, 1).flatten(1))
        return answers
