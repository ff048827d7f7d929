"""The settings of the trap's classifier."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from trapwatch_train.naming.run import NamingSettings

PLAIN = "plain"


class ClassifierSettings(NamingSettings):
    kind: Literal["classifier"] = "classifier"
    partly_boxed: list[Path] = []
    finder: Path | None = None  # a bundle or a run; None is the starter
    backbone: str = "mobilenetv3_large_100.ra_in1k"
    side: int | None = Field(default=None, ge=16, le=1024, multiple_of=2)
    steps: int | None = Field(default=None, gt=0)
    batch_size: int | None = Field(default=None, gt=1)
    learning_rate: float | None = Field(default=None, gt=0)

    teachers: list[Path] = []  # runs
    lessons: int | None = Field(default=None, gt=0)  # views that the teachers are shown
    unlabelled: list[Path] = []

    @property
    def full_detail(self) -> bool:
        """The plain network is there for speed, so it spares the trap a second decode."""
        return self.backbone != PLAIN
