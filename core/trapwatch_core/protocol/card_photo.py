"""A liner's photo at full resolution, as the one file in which it travels."""

import io
import zipfile
from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict, Field

from trapwatch_core.protocol.messages import Box, Pose, UtcTime

_FACTS, _JPEG = "card.json", "photo.jpg"


class CardFacts(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    epoch: str
    liner: int
    time: UtcTime
    width: int = Field(gt=0)
    height: int = Field(gt=0)
    boxes: dict[str, Box]  # by the id that each insect's catch has, or will have
    pose: Pose


@dataclass(frozen=True)
class CardPhoto:
    facts: CardFacts
    jpeg: bytes  # the whole frame, black outside the region

    def to_bytes(self) -> bytes:
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
            archive.writestr(zipfile.ZipInfo(_FACTS), self.facts.model_dump_json())
            archive.writestr(zipfile.ZipInfo(_JPEG), self.jpeg)
        return packed.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "CardPhoto":
        """Raises ValueError."""
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                if any(entry.compress_type != zipfile.ZIP_STORED for entry in archive.infolist()):
                    raise ValueError("a photo's zip must not be compressed")
                return cls(CardFacts.model_validate_json(archive.read(_FACTS)), archive.read(_JPEG))
        except (zipfile.BadZipFile, KeyError, EOFError, RuntimeError) as error:
            raise ValueError(f"not a photo of a card: {error}") from error
