"""What a classifier's graph is fed, in training and on the trap."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from trapwatch_core.arrays import Array, Pixels
from trapwatch_core.errors import PhotoError
from trapwatch_core.vision.crops import to_squares

TOKENS = 96  # longer text is cut
_NO_PHOTO = np.zeros((1, 1, 3), np.uint8)


def input_shapes(side: int, reads_text: bool) -> dict[str, tuple[int, ...]]:
    """Each input's shape, without the batch."""
    extra = {"has_photo": (1,), "tokens": (TOKENS,), "token_mask": (TOKENS,)}
    return {"pixels": (side, side, 3), **(extra if reads_text else {})}


class ClassifierInput:
    def __init__(self, side: int, tokenizer: str | None = None) -> None:
        """`tokenizer` is the text of a Hugging Face tokenizer.json."""
        self.side = side
        self._tokenizer_json = tokenizer

    def __call__(self, crops: Sequence[Pixels | None], texts: Sequence[str] = ()) -> dict[str, Array]:
        """A crop may be None and a text empty, but not both."""
        texts = texts if self._tokenizer_json and texts else [""] * len(crops)
        if any(crop is None and not text.strip() for crop, text in zip(crops, texts, strict=True)):
            raise PhotoError("no photo was given, and no text that this model can read")
        inputs = {"pixels": to_squares([_NO_PHOTO if crop is None else crop for crop in crops], self.side)}
        if self._tokenizer_json is None:
            return inputs
        has_photo = np.array([[crop is not None] for crop in crops], np.float32)
        return {**inputs, "has_photo": has_photo, **self.tokenise(texts)}

    def tokenise(self, texts: Sequence[str]) -> dict[str, Array]:
        """An empty text has an empty mask."""
        tokens, mask = np.zeros((2, len(texts), TOKENS), np.int64)
        for row, text in enumerate(texts):
            if text.strip():
                ids = self._tokenizer.encode(text).ids
                tokens[row, : len(ids)], mask[row, : len(ids)] = ids, 1
        return {"tokens": tokens, "token_mask": mask}

    @cached_property
    def _tokenizer(self) -> Any:
        """Loaded at the first text, so that a trap, which has none, needs no `tokenizers`."""
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(str(self._tokenizer_json))
        tokenizer.no_padding()
        tokenizer.enable_truncation(TOKENS)
        return tokenizer
